"""Embedded vector stores behind one interface: ours, directly and through two frameworks, Chroma and LanceDB."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

import adapter

K = 10
BATCH = 5000  # records a call, for those that cannot take all at once. Chroma refuses a few hundred more


class Records(NamedTuple):
    ids: list[str]
    vectors: np.ndarray
    documents: list[str]
    metadata: list[dict[str, Any]]

    def part(self, start: int, count: int) -> "Records":
        return Records(*(column[start : start + count] for column in self))  # type: ignore[arg-type]

    def batches(self) -> Iterator["Records"]:
        return (self.part(start, BATCH) for start in range(0, len(self.ids), BATCH))


class Span(NamedTuple):
    """A filter: `low <= metadata[key] < end`."""

    key: str
    low: int
    end: int

    @property
    def where(self) -> dict[str, Any]:
        if self.end == self.low + 1:
            return {self.key: self.low}
        return {"$and": [{self.key: {"$gte": self.low}}, {self.key: {"$lt": self.end}}]}


class Store(ABC):
    """The constructor opens a folder, which may be empty. Scores are inner products."""

    title: ClassVar[str]
    module: ClassVar[str]  # to import before anything is timed
    package: ClassVar[str]
    efforts: ClassVar[tuple[Any, ...]] = ("defaults",)  # from the quickest to the most thorough

    @abstractmethod
    def __init__(self, folder: Path, d: int) -> None: ...

    @abstractmethod
    def upsert(self, records: Records) -> None: ...

    @abstractmethod
    def search(self, query: np.ndarray, span: Span | None) -> list[str]:
        """The ids of the `K` best. Their documents and metadata are fetched too."""

    def load(self, records: Records) -> None:
        for batch in records.batches():
            self.upsert(batch)

    def set_effort(self, effort: Any) -> None:
        self.effort = effort


class Ours(Store):
    title, module, package = "Collection", "adapter", "numba"

    def __init__(self, folder: Path, d: int) -> None:
        self.notes = adapter.Collection(folder, d)

    def upsert(self, records: Records) -> None:
        self.notes.upsert(*records)

    def search(self, query: np.ndarray, span: Span | None) -> list[str]:
        return [hit.id for hit in self.notes.search(query, K, where=span.where if span else None)[0]]


class ThroughLangChain(Store):
    """It is its own embedding model, which hands over the vectors as lists, as real ones do."""

    title, module, package = "Through LangChain", "adapter.collection.langchain", "langchain-core"

    def __init__(self, folder: Path, d: int) -> None:
        from adapter.collection.langchain import LSHVectorStore

        self.store = LSHVectorStore(folder, self, d=d, metric=adapter.METRIC_INNER_PRODUCT)  # type: ignore[arg-type]

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return self.vectors.tolist()

    def upsert(self, records: Records) -> None:
        self.vectors = records.vectors
        self.store.add_texts(records.documents, records.metadata, ids=records.ids)

    def search(self, query: np.ndarray, span: Span | None) -> list[str]:
        found = self.store.similarity_search_by_vector(query.tolist(), K, span.where if span else None)
        return [str(document.id) for document in found]


class ThroughLlamaIndex(Store):
    title, module, package = "Through LlamaIndex", "adapter.collection.llama_index", "llama-index-core"

    def __init__(self, folder: Path, d: int) -> None:
        from adapter.collection.llama_index import LSHVectorStore

        self.store = LSHVectorStore(folder, d=d, metric=adapter.METRIC_INNER_PRODUCT)

    def upsert(self, records: Records) -> None:
        from llama_index.core.schema import TextNode

        self.store.add(
            [
                TextNode(id_=id, embedding=vector.tolist(), text=text, metadata=metadata)
                for id, vector, text, metadata in zip(*records, strict=True)
            ]
        )

    def search(self, query: np.ndarray, span: Span | None) -> list[str]:
        from llama_index.core.vector_stores import MetadataFilters, VectorStoreQuery

        bounds = [(span.key, ">=", span.low), (span.key, "<", span.end)] if span else []
        filters = MetadataFilters.from_dicts([{"key": key, "operator": op, "value": to} for key, op, to in bounds])
        return self.store.query(VectorStoreQuery(query.tolist(), K, filters=filters)).ids or []


class Chroma(Store):
    title, module, package = "Chroma", "chromadb", "chromadb"
    efforts = 10, 20, 30, 50, 100, 200, 400  # ef_search

    def __init__(self, folder: Path, d: int) -> None:
        self.folder = folder
        self._open()

    def _open(self) -> None:
        import chromadb

        self.client: Any = chromadb.PersistentClient(self.folder, chromadb.Settings(anonymized_telemetry=False))
        self.notes = self.client.get_or_create_collection(
            "notes", configuration={"hnsw": {"space": "ip"}}, embedding_function=None
        )

    def set_effort(self, effort: int) -> None:
        self.notes.modify(configuration={"hnsw": {"ef_search": effort}})
        self.client.close()  # an index that is loaded keeps its old setting
        self._open()

    def upsert(self, records: Records) -> None:
        self.notes.upsert(records.ids, records.vectors, records.metadata, records.documents)

    def search(self, query: np.ndarray, span: Span | None) -> list[str]:
        return self.notes.query(query[None], n_results=K, where=span.where if span else None)["ids"][0]


class LanceDB(Store):
    """With IVF-RaBitQ, which was quicker to search than IVF-SQ and HNSW-SQ, and an index on each filtered column."""

    title, module, package = "LanceDB", "lancedb", "lancedb"
    efforts = (0.25, 0), (0.5, 0), (0.75, 0), (0.5, 2), (0.75, 2), (1, 4)  # search_effort, refine_factor

    def __init__(self, folder: Path, d: int) -> None:
        import lancedb

        self.db, self.effort = lancedb.connect(folder), (None, 0)
        self.table: Any = self.db.open_table("notes") if self.db.list_tables().tables else None

    @staticmethod
    def _arrow(records: Records) -> Any:
        import pyarrow as pa

        vectors = pa.FixedSizeListArray.from_arrays(records.vectors.ravel(), records.vectors.shape[1])
        columns = {key: [values[key] for values in records.metadata] for key in records.metadata[0]}
        return pa.table({"id": records.ids, "vector": vectors, "document": records.documents, **columns})

    def load(self, records: Records) -> None:
        from lancedb.index import Bitmap, BTree, IvfRq

        self.table = self.db.create_table("notes", self._arrow(records))
        for column, config in {"vector": IvfRq("dot"), "id": BTree(), "tenant": Bitmap(), "time": BTree()}.items():
            self.table.create_index(column, config=config)

    def upsert(self, records: Records) -> None:
        merge = self.table.merge_insert("id").when_matched_update_all().when_not_matched_insert_all()
        merge.execute(self._arrow(records))

    def search(self, query: np.ndarray, span: Span | None) -> list[str]:
        effort, refine = self.effort
        search = self.table.search(query).distance_type("dot").limit(K).search_effort(effort)
        if refine:
            search = search.refine_factor(refine)
        if span:
            test = f"= {span.low}" if span.end == span.low + 1 else f"BETWEEN {span.low} AND {span.end - 1}"
            search = search.where(f"`{span.key}` {test}", prefilter=True)
        found = search.select(["id", "document", "tenant", "time", "language", "_distance"]).to_list()
        return [record["id"] for record in found]


STORES: dict[str, type[Store]] = {
    "ours": Ours,
    "langchain": ThroughLangChain,
    "llama-index": ThroughLlamaIndex,
    "chroma": Chroma,
    "lancedb": LanceDB,
}
