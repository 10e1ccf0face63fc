import asyncio

import pytest

pytest.importorskip("langchain_core")

from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.indexing import InMemoryRecordManager, index
from langchain_core.vectorstores import InMemoryVectorStore

from adapter.collection.langchain import LSHVectorStore
from tests.collection.support import named, rows_of, run_recipe
from tests.index.support import L2, vectors

X, TEXTS, QUERIES = vectors(410), named(range(400)), named(range(400, 410))
METADATA = [{"tenant": row % 100} for row in range(400)]


class LookUp(Embeddings):
    """Vectors of several lengths, so that a cosine is not an inner product."""

    def embed_query(self, text):
        row = int(text.partition(" ")[2] or 0)
        return (X[row] * (1 + row % 3)).tolist()

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]


@pytest.fixture
def store(path):
    return LSHVectorStore.from_texts(TEXTS, LookUp(), METADATA, ids=TEXTS, path=path)


@pytest.mark.parametrize("search_type", ["similarity", "mmr"])
def test_a_retriever_finds_what_langchains_own_store_does_with_a_narrow_filter_too(store, path, search_type):
    exact, again = InMemoryVectorStore.from_texts(TEXTS, LookUp(), METADATA, ids=TEXTS), LSHVectorStore(path, LookUp())
    for where, passes in (None, None), ({"tenant": 7}, lambda document: document.metadata["tenant"] == 7):
        ours = again.as_retriever(search_type=search_type, search_kwargs={"filter": where})
        theirs = exact.as_retriever(search_type=search_type, search_kwargs={"filter": passes})
        for text in QUERIES:
            assert ours.invoke(text) == asyncio.run(ours.ainvoke(text)) == theirs.invoke(text)
            assert len(ours.invoke(text)) == 4
    assert store.search(TEXTS[0], search_type, filter={"tenant": "nobody"}) == []


def test_scores_are_cosines_and_relevance_falls_from_one_to_no_less_than_zero(store, tmp_path):
    scores = [score for _, score in store.similarity_search_with_score(TEXTS[1], 400)]
    assert scores == pytest.approx(sorted(X[:400] @ X[1], reverse=True), abs=1e-5) and scores[-1] < 0
    by_distance = LSHVectorStore.from_texts(TEXTS, LookUp(), path=tmp_path / "l2", metric=L2)
    for each in store, by_distance:
        relevance = [score for _, score in each.similarity_search_with_relevance_scores(TEXTS[1], 400)]
        assert relevance == sorted(relevance, reverse=True) and relevance[0] == pytest.approx(1) and relevance[-1] >= 0
    assert rows_of(store.search(TEXTS[1], "similarity_score_threshold", score_threshold=0.999)) == [1]


def test_delete_takes_ids_or_a_filter_and_never_nothing(store):
    store.delete(filter={"tenant": {"$gte": 2}})
    store.delete(TEXTS[:2])
    with pytest.raises(ValueError, match="delete needs"):
        store.delete()
    assert rows_of(store.get_by_ids(TEXTS)) == [100, 101, 200, 201, 300, 301]


def test_an_unknown_argument_is_an_error(store):
    for search_type in "similarity", "mmr", "similarity_score_threshold":
        with pytest.raises(TypeError, match="where"):
            store.search(TEXTS[0], search_type, where={"tenant": 7})
        with pytest.raises(TypeError, match="where"):
            asyncio.run(store.asearch(TEXTS[0], search_type, where={"tenant": 7}))
    with pytest.raises(TypeError, match="namespace"):
        store.delete(TEXTS, namespace="other")
    with pytest.raises(TypeError, match="metadata"):
        store.add_texts(TEXTS[:1], metadata=[{"tenant": 7}])
    assert len(store.collection) == 400


def test_langchains_indexing_adds_and_cleans_up(path):
    store, manager = LSHVectorStore(path, LookUp()), InMemoryRecordManager("notes")
    for texts in TEXTS[:5], TEXTS[3:7]:
        index([Document(text) for text in texts], manager, store, cleanup="full", key_encoder="sha256")
    assert [record.document for record in store.collection.get()] == TEXTS[3:7]


def test_the_manuals_recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_recipe("LangChain", texts=TEXTS, embeddings=LookUp())
    for found in names["found"], names["retriever"].invoke(TEXTS[7]):
        assert sorted(document.page_content for document in found) == sorted(TEXTS[7::100])
    assert len(names["store"].collection) == 396
