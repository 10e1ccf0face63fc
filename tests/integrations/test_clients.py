"""Run each recipe in the docs with the real client, once as written and once with a FAISS flat index."""

import re

import faiss
import numpy as np
import pytest

import adapter
from tests.index.support import HASHED, ROOT, D, in_child, vectors

VECTORS, TEXTS = vectors(HASHED), [f"text {row}" for row in range(HASHED)]
QUERIES = np.vstack([VECTORS[:1], vectors(30, seed=1)])
RECIPES = dict(
    re.findall(
        r"### (.*?)\n.*?```python\n(.*?)```",
        (ROOT / "docs" / "faiss.md").read_text().partition("## Recipes")[2],
        re.DOTALL,
    )
)


def langchain_embeddings():
    from langchain_core.embeddings import Embeddings

    class LookUp(Embeddings):
        def embed_query(self, text):
            return VECTORS[int(text.split()[1])].tolist()

        def embed_documents(self, texts):
            return [self.embed_query(text) for text in texts]

    return LookUp()


def ask_llama_index(names, q):
    return names["store"].query(names["VectorStoreQuery"](q.tolist(), similarity_top_k=4)).ids


def ask_sentence_transformers(names, q):
    hits = names["semantic_search_faiss"](q[None], corpus_index=names["store"], top_k=4, rescore=False)[0][0]
    return [hit["corpus_id"] for hit in hits]


# For each recipe: the client's module, how to search its store, and where the store keeps its index.
CLIENTS = {
    "LangChain": (
        "langchain_community",
        lambda names, q: [found.page_content for found in names["store"].similarity_search_by_vector(q, k=4)],
        lambda store: store.index,
    ),
    "LlamaIndex": ("llama_index.vector_stores.faiss", ask_llama_index, lambda store: store.client),
    "LlamaIndex, with deletion": ("llama_index.vector_stores.faiss", ask_llama_index, lambda store: store.client.index),
    "Hugging Face datasets": (
        "datasets",
        lambda names, q: names["store"].get_nearest_examples("vector", q, k=4).examples["text"],
        lambda store: store.get_index("vector").faiss_index,
    ),
    "sentence-transformers": ("sentence_transformers", ask_sentence_transformers, lambda store: store),
}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(client, code):
    """The store that the code leaves, and its answers."""
    names = {"d": D, "texts": TEXTS, "vectors": VECTORS, "query": QUERIES[0], "faiss": faiss}
    if client == "LangChain":
        names["embeddings"] = langchain_embeddings()
    exec(code, names)
    return names["store"], [CLIENTS[client][1](names, q) for q in QUERIES]


def load_again(client, expected):
    lines = RECIPES[client].splitlines()
    loading = lines[-2:] if "datasets" in client else lines[-1:]
    setup = RECIPES[client].partition("\nstore = ")[0].splitlines()
    assert run(client, "\n".join(setup + loading))[1] == expected


@pytest.mark.parametrize("client", RECIPES)
def test_a_recipe_gives_the_documents_of_a_flat_index_also_in_a_new_process(client):
    pytest.importorskip(CLIENTS[client][0])
    with_flat = re.sub(r"adapter\.(?=IndexHyper|write_|read_)", "faiss.", RECIPES[client])
    with_flat = with_flat.replace("HyperplaneLSH(d)", "FlatIP(d)").replace("HyperplaneLSH", "Flat")
    truth = run(client, with_flat)[1]
    store, answers = run(client, RECIPES[client])
    index, deletes = CLIENTS[client][2](store), "delete" in RECIPES[client]
    assert (index.ntotal, index._state.tables.nbytes == 0) == (HASHED - deletes, False)
    assert (answers[0][0] in (0, "0", "text 0")) != deletes
    assert sum(ours == theirs for ours, theirs in zip(answers, truth, strict=True)) >= len(QUERIES) - 1
    in_child(load_again, client, answers, method="spawn")


def test_langchain_converts_merges_pickles_and_diversifies_as_with_a_flat_index():
    FAISS = pytest.importorskip("langchain_community.vectorstores").FAISS
    embeddings, answers = langchain_embeddings(), []
    for convert in lambda index: index, lambda index: adapter.from_faiss(index, recall=1):
        store, other = (FAISS.from_texts(some, embeddings, ids=some) for some in (TEXTS[:2200], TEXTS[2200:]))
        store.index, other.index = convert(store.index), convert(other.index)
        store.delete(TEXTS[:100:3])
        store.merge_from(other)
        store = FAISS.deserialize_from_bytes(
            store.serialize_to_bytes(), embeddings, allow_dangerous_deserialization=True
        )
        answers.append([[found.id for found in store.max_marginal_relevance_search(text)] for text in TEXTS[::99]])
    assert answers[0] == answers[1]
    assert isinstance(store.index, adapter.IndexHyperplaneLSH)


def test_langchain_merges_a_store_with_a_flat_index_into_one_with_ours():
    FAISS = pytest.importorskip("langchain_community.vectorstores").FAISS
    store = run("LangChain", RECIPES["LangChain"].replace("add_texts(texts)", "add_texts(texts[:50])"))[0]
    store.merge_from(FAISS.from_texts(TEXTS[50:99], store.embeddings))
    assert [store.similarity_search(text, k=1)[0].page_content for text in TEXTS[1:99]] == TEXTS[1:99]


def nearest_node(store, vector):
    from llama_index.core.vector_stores import VectorStoreQuery

    return store.query(VectorStoreQuery(vector.tolist(), similarity_top_k=1)).ids[0]


def test_llama_index_finds_the_right_nodes_after_deleting_adding_and_replacing():
    pytest.importorskip("llama_index.vector_stores.faiss")
    from llama_index.core.schema import TextNode

    store = run("LlamaIndex, with deletion", RECIPES["LlamaIndex, with deletion"])[0]
    store.add(
        [TextNode(id_="new", embedding=QUERIES[1].tolist()), TextNode(id_=TEXTS[5], embedding=QUERIES[2].tolist())]
    )
    assert [nearest_node(store, q) for q in (VECTORS[-1], QUERIES[1], QUERIES[2])] == [TEXTS[-1], "new", TEXTS[5]]
    store.delete_nodes(["new"])
    assert (nearest_node(store, VECTORS[-1]), store.client.ntotal) == (TEXTS[-1], HASHED - 1)


@pytest.mark.parametrize("id_map", [faiss.IndexIDMap, faiss.IndexIDMap2])
def test_a_filled_llama_index_store_is_converted_and_loads_again(id_map):
    Store = pytest.importorskip("llama_index.vector_stores.faiss").FaissMapVectorStore
    from llama_index.core.schema import TextNode

    store = Store(id_map(faiss.IndexFlatIP(D)))
    store.add([TextNode(id_=TEXTS[row], embedding=VECTORS[row].tolist()) for row in range(50)])
    store.delete_nodes(TEXTS[:1])
    adapter.patch_faiss()
    store._faiss_index = adapter.from_faiss(store.client)
    store.delete_nodes(TEXTS[1:2])
    store.persist("store/vectors.index")
    store = Store.from_persist_path("store/vectors.index")
    assert isinstance(store.client.index, adapter.IndexHyperplaneLSH)
    assert (store.client.ntotal, [nearest_node(store, vector) for vector in VECTORS[2:50]]) == (48, TEXTS[2:50])
