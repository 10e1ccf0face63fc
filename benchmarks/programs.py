"""Programs that use FAISS, mostly through a library, and know nothing of this project.

Each fills an index with `xb`, saves it in `folder` and loads it again. It returns a function that gives the rows
nearest to one of `xq`, by its number. A text is a row's number, and embedding it is a look-up, which takes no time.
"""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import faiss
import numpy as np

K = 10
Ask = Callable[[int], Any]


def _texts(start: int, stop: int) -> list[str]:
    return [*map(str, range(start, stop))]


def _look_up(xb: np.ndarray, xq: np.ndarray) -> Callable[..., np.ndarray]:
    """An embedding model, to which the queries are the rows after the last."""
    rows = np.vstack([xb, xq])
    return lambda texts, **_: rows[[*map(int, texts)]]


def bare(kind: str, xb: np.ndarray, xq: np.ndarray, folder: Path) -> Ask:
    index = faiss.index_factory(xb.shape[1], kind)
    index.add(xb)
    faiss.write_index(index, str(folder / "index"))
    index = faiss.read_index(str(folder / "index"))
    return lambda query: index.search(xq[query : query + 1], K)[1][0]


def langchain(xb: np.ndarray, xq: np.ndarray, folder: Path) -> Ask:
    from langchain_community.vectorstores import FAISS
    from langchain_core.documents import Document
    from langchain_core.embeddings import Embeddings

    embed = _look_up(xb, xq)

    class LookUp(Embeddings):
        def embed_documents(self, texts: list[str]) -> Any:
            return embed(texts)

        def embed_query(self, text: str) -> Any:
            return embed([text])[0]

    documents = [*map(Document, _texts(0, len(xb)))]
    store = FAISS.from_documents(documents[: len(xb) // 2], LookUp())
    store.merge_from(FAISS.from_documents(documents[len(xb) // 2 :], LookUp()))
    store.save_local(str(folder))
    store = FAISS.load_local(str(folder), LookUp(), allow_dangerous_deserialization=True)
    return lambda query: [found.page_content for found in store.similarity_search(str(len(xb) + query), K)]


def llama_index(xb: np.ndarray, xq: np.ndarray, folder: Path) -> Ask:
    from llama_index.core.schema import TextNode
    from llama_index.core.vector_stores import VectorStoreQuery
    from llama_index.vector_stores.faiss import FaissVectorStore

    store = FaissVectorStore(faiss.IndexFlatIP(xb.shape[1]))
    store.add([TextNode(embedding=vector.tolist()) for vector in xb])
    store.persist(str(folder / "index"))
    store = FaissVectorStore.from_persist_path(str(folder / "index"))
    return lambda query: store.query(VectorStoreQuery(xq[query].tolist(), similarity_top_k=K)).ids


def datasets(xb: np.ndarray, xq: np.ndarray, folder: Path) -> Ask:
    from datasets import Dataset

    dataset = Dataset.from_dict({"text": _texts(0, len(xb)), "vector": xb})
    dataset.add_faiss_index("vector")
    dataset.save_faiss_index("vector", folder / "index")
    dataset = Dataset.from_dict({"text": _texts(0, len(xb))})
    dataset.load_faiss_index("vector", folder / "index")
    return lambda query: dataset.get_nearest_examples("vector", xq[query], K).examples["text"]


def hard_negatives(xb: np.ndarray, xq: np.ndarray, folder: Path) -> Ask:
    """This one searches while it mines, for the queries and for a fifth of the rows, and saves nothing."""
    import torch
    from datasets import Dataset
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.util import mine_hard_negatives

    model: Any = SentenceTransformer(modules=[torch.nn.Linear(1, 1)], device="cpu")
    model.encode_query = model.encode_document = _look_up(xb, xq)
    model.get_embedding_dimension = lambda: xb.shape[1]
    anchors = _texts(len(xb) - len(xb) // 5, len(xb) + len(xq))
    pairs = Dataset.from_dict({"anchor": anchors, "positive": ["0"] * len(anchors)})
    options = {"num_negatives": K, "output_format": "n-tuple", "use_faiss": True, "verbose": False}
    mined = mine_hard_negatives(pairs, model, corpus=_texts(0, len(xb)), **options)
    negatives = {anchor: rest for anchor, _, *rest in zip(*mined.to_dict().values(), strict=True)}
    return lambda query: negatives[str(len(xb) + query)]


def txtai(xb: np.ndarray, xq: np.ndarray, folder: Path) -> Ask:
    """For more than 5,000 rows, txtai makes an IVF index."""
    from txtai import Embeddings

    embeddings = Embeddings(method="external", transform=_look_up(xb, xq))
    embeddings.index(_texts(0, len(xb)))
    embeddings.ann.save(str(folder / "index"))  # the look-up cannot be saved, so the index is saved alone
    embeddings.ann.load(str(folder / "index"))
    return lambda query: [row for row, _ in embeddings.search(str(len(xb) + query), K)]


def mem0(xb: np.ndarray, xq: np.ndarray, folder: Path) -> Ask:
    """It also deletes three rows, each by refilling the index and saving it."""
    os.environ.update(MEM0_TELEMETRY="False", MEM0_DIR=str(folder))
    from mem0.vector_stores.faiss import FAISS

    opened = partial(FAISS, "memories", str(folder), embedding_model_dims=xb.shape[1])
    store = opened()
    store.insert(np.vstack([xb, xq[:3]]), ids=_texts(0, len(xb) + 3))
    for text in _texts(len(xb), len(xb) + 3):
        store.delete(text)
    store = opened()
    return lambda query: [found.id for found in store.search("", xq[query], K)]


# By name: the module that each needs, and the program.
PROGRAMS: dict[str, tuple[str, Callable[[np.ndarray, np.ndarray, Path], Ask]]] = {
    "flat": ("faiss", partial(bare, "Flat")),
    "hnsw": ("faiss", partial(bare, "HNSW32")),
    "langchain": ("langchain_community", langchain),
    "llama-index": ("llama_index", llama_index),
    "datasets": ("datasets", datasets),
    "hard-negatives": ("sentence_transformers", hard_negatives),
    "txtai": ("txtai", txtai),
    "mem0": ("mem0", mem0),
}
