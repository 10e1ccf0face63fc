import asyncio
import pickle

import pytest

pytest.importorskip("llama_index.core")

from llama_index.core import Document, MockEmbedding, QueryBundle, StorageContext, VectorStoreIndex
from llama_index.core.schema import (
    ImageNode,
    IndexNode,
    MediaResource,
    Node,
    NodeRelationship,
    RelatedNodeInfo,
    TextNode,
)
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters, SimpleVectorStore, VectorStoreQuery

from adapter.collection.llama_index import LSHVectorStore
from tests.collection.support import named, run_recipe
from tests.index.support import L2, D, vectors

X, MODEL = vectors(60), MockEmbedding(embed_dim=D)
NODES = [
    TextNode(
        id_=f"id {row}",
        text=f"text {row}",
        embedding=(X[row] * (1 + row % 3)).tolist(),
        metadata={"year": 2000 + row % 10, "tags": [f"a{row % 2}", f"b{row % 3}"]} if row % 7 else {},
        relationships={NodeRelationship.SOURCE: RelatedNodeInfo(node_id=f"source {row // 10}")},
    )
    for row in range(60)
]


def filters(*tests, condition="and"):
    parts = [MetadataFilter(key=key, operator=operator, value=value) for key, operator, value in tests]
    return MetadataFilters(filters=parts, condition=condition)


def ask(store, k=60, **arguments):
    return store.query(VectorStoreQuery(X[1].tolist(), k, **arguments))


def stored_ids(store):
    return [node.node_id for node in store.get_nodes()]


@pytest.fixture
def store(path):
    (store := LSHVectorStore(path, d=D)).add(NODES)
    return store


@pytest.fixture
def exact():
    (store := SimpleVectorStore()).add(NODES)
    return store


BOTH = ("year", ">=", 2005), ("tags", "contains", "b1")


@pytest.mark.parametrize(
    "chosen",
    [
        None,
        filters(),
        *(filters(("year", operator, 2004)) for operator in ("==", "!=", ">", ">=", "<", "<=")),
        *(filters(("year", operator, [2001, 2004])) for operator in ("in", "nin")),
        *(filters(("tags", operator, ["a0", "b1"])) for operator in ("any", "all")),
        *(filters(*BOTH, condition=condition) for condition in ("and", "or", "not")),
    ],
)
def test_a_query_finds_what_llama_indexs_own_store_does(store, exact, chosen):
    ours, theirs = ask(store, filters=chosen), ask(exact, filters=chosen)
    assert ours.ids == theirs.ids != [] and ours.similarities == pytest.approx(theirs.similarities, abs=1e-5)


def test_nested_filters_and_lists_of_ids_all_restrict(store):
    nested = MetadataFilters(filters=[filters(*BOTH, condition="or"), filters(("year", "!=", 2009))])
    assert sorted(ask(store, filters=nested, doc_ids=["source 0"], node_ids=named(range(2, 60))).ids) == named(
        [4, 5, 6, 8]
    )
    assert ask(store, doc_ids=[]).ids == ask(store, doc_ids=[], mode="mmr").ids == []


def test_mmr_chooses_as_llama_indexs_own_store_does(store, exact):
    query = VectorStoreQuery(X[1].tolist(), 5, mode="mmr")
    ours, theirs = store.query(query, mmr_threshold=0.3, mmr_prefetch_factor=12), exact.query(query, mmr_threshold=0.3)
    assert ours.ids == theirs.ids != ask(store, 5).ids
    assert ask(store, 5, mode="mmr", mmr_threshold=1).ids == ask(store, 5).ids


def test_distances_become_similarities(path):
    (store := LSHVectorStore(path, d=D, metric=L2, normalize=True)).add(NODES)
    scores = ask(store).similarities
    assert scores == sorted(scores, reverse=True) and scores[0] == pytest.approx(1)


def test_nodes_of_each_kind_come_back_whole(path):
    nodes = [
        NODES[1].model_copy(update={"metadata": {"doc_id": "mine", "deep": {"a": [1]}}}),
        ImageNode(text="caption", image_url="photo.jpg", embedding=NODES[0].embedding),
        IndexNode(text="summary", index_id="other", embedding=NODES[0].embedding),
        Node(text_resource=MediaResource(text="words"), embedding=NODES[0].embedding),
    ]
    (store := LSHVectorStore(path, d=D)).add(nodes)
    assert store.get_nodes() == [node.model_copy(update={"embedding": None}) for node in nodes]
    assert ask(store, filters=filters(("doc_id", "==", "mine"))).ids == ["id 1"]
    store.add([Document(id_="whole", text="words", embedding=NODES[0].embedding)])
    assert store.get_nodes(["whole"])[0].get_content() == "words"
    store.client.upsert("plain", X[0], "text", {"a": 1})
    assert store.get_nodes(["plain"]) == [TextNode(id_="plain", text="text", metadata={"a": 1})]


def test_deletion_takes_a_source_ids_or_filters_and_never_nothing(store):
    for source in range(1, 6):
        asyncio.run(store.adelete(f"source {source}"))
    store.delete_nodes([])
    store.delete_nodes(named([0, 1]))
    asyncio.run(store.adelete_nodes(filters=filters(("year", ">", 2003))))
    for nothing in None, filters():
        with pytest.raises(ValueError, match="delete needs"):
            store.delete_nodes(filters=nothing)
    assert stored_ids(store) == named([2, 3, 7])
    asyncio.run(store.aclear())
    assert asyncio.run(store.aget_nodes()) == []


def test_what_the_store_cannot_do_is_an_error(store):
    with pytest.raises(ValueError, match="TEXT_MATCH"):
        ask(store, filters=filters(("tags", "text_match", "a")))
    with pytest.raises(ValueError, match="query mode"):
        ask(store, mode="hybrid")
    with pytest.raises(TypeError, match="where"):
        asyncio.run(store.aquery(VectorStoreQuery(X[0].tolist()), where={"year": 2000}))
    with pytest.raises(TypeError, match="namespace"):
        asyncio.run(store.adelete("source 0", namespace="other"))
    assert len(store.client) == 60


def test_an_index_inserts_retrieves_deletes_and_opens_again(path):
    context = StorageContext.from_defaults(vector_store=LSHVectorStore(path, d=D))
    VectorStoreIndex(NODES, storage_context=context, embed_model=MODEL, use_async=True)
    index = VectorStoreIndex.from_vector_store(LSHVectorStore(path), MODEL, transformations=[lambda nodes, **_: nodes])
    index.insert(Document(text="new", id_="new"))
    index.delete_ref_doc("source 0")
    retriever, query = (
        index.as_retriever(filters=filters(("year", "==", 2001))),
        QueryBundle("", embedding=NODES[11].embedding),
    )
    found = retriever.retrieve(query)
    assert (found[0].text, found[0].score, found[1].metadata["year"]) == ("text 11", pytest.approx(1), 2001)
    assert asyncio.run(retriever.aretrieve(query)) == found and len(index.vector_store.client) == 51


def test_a_pickle_opens_the_same_folder(store):
    assert stored_ids(pickle.loads(pickle.dumps(store))) == named(range(60))


def test_the_manuals_recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_recipe("LlamaIndex", texts=(texts := named(range(400))), embed_model=MODEL, d=D)
    assert sorted(node.text for node in names["found"]) == sorted(texts[7::100]) and len(names["store"].client) == 399
