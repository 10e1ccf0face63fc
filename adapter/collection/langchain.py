"""A LangChain `VectorStore` over a collection. It needs the `langchain` extra."""

import os
import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.vectorstores import VectorStore
from langchain_core.vectorstores.utils import maximal_marginal_relevance

from adapter.collection.collection import Hit, Record
from adapter.collection.stores import open_for_store, similarity
from adapter.collection.values import as_list

Filter = dict[str, Any] | None


class LSHVectorStore(VectorStore):
    """Keeps documents in an `adapter.Collection`, which is `store.collection`.

    Every search takes `filter`, which is the collection's `where`, and `recall`. Any other keyword is a `TypeError`.

    Args:
        path: The collection's folder. If there is none, one is created that ranks by cosine.
        embedding: The model for documents and queries.
        options: As for `Collection`. Without `d`, a new collection's width is found by embedding one word.
    """

    def __init__(self, path: str | os.PathLike[str], embedding: Embeddings, **options: Any) -> None:
        self._embedding = embedding
        self.collection = open_for_store(path, options, lambda: len(embedding.embed_query("width")))

    @classmethod
    def from_texts(  # type: ignore[override]
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        path: str | os.PathLike[str],
        **options: Any,
    ) -> Self:
        """Open or create the store in `path`, and add the texts to it."""
        store = cls(path, embedding, **options)
        store.add_texts(texts, metadatas, ids=ids)
        return store

    @property
    def embeddings(self) -> Embeddings:
        return self._embedding

    def add_texts(  # type: ignore[override]
        self,
        texts: Iterable[str],
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: Sequence[str | None] | None = None,
        batch_size: int | None = None,
    ) -> list[str]:
        """Store the texts, all or none, and return their ids. A text with no id gets a random one.

        LangChain's `index` passes `batch_size`, with texts that it has already put in batches.
        """
        texts = as_list(texts, "texts")
        given = [None] * len(texts) if ids is None else as_list(ids, "ids", len(texts))
        new_ids = [str(uuid.uuid4()) if id is None else id for id in given]
        self.collection.upsert(new_ids, self._embedding.embed_documents(texts) if texts else [], texts, metadatas)
        return new_ids

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        return [_document(record) for record in self.collection.get(as_list(ids, "ids"))]

    def delete(self, ids: list[str] | None = None, *, filter: Filter = None) -> bool:  # type: ignore[override]
        """Delete the documents that have one of `ids` and match `filter`. With neither, it is a `ValueError`."""
        self.collection.delete(ids, where=filter)
        return True

    def similarity_search_with_score_by_vector(
        self, embedding: list[float], k: int = 4, filter: Filter = None, *, recall: float | None = None
    ) -> list[tuple[Document, float]]:
        """With the collection's scores: by default cosines, so higher is better."""
        [hits] = self.collection.search(embedding, k, where=filter, recall=recall)
        return [(_document(hit), hit.score) for hit in hits]

    def similarity_search_with_score(
        self, query: str, k: int = 4, filter: Filter = None, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        return self.similarity_search_with_score_by_vector(self._embedding.embed_query(query), k, filter, **kwargs)

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, filter: Filter = None, **kwargs: Any
    ) -> list[Document]:
        return [document for document, _ in self.similarity_search_with_score_by_vector(embedding, k, filter, **kwargs)]

    def similarity_search(self, query: str, k: int = 4, filter: Filter = None, **kwargs: Any) -> list[Document]:
        return self.similarity_search_by_vector(self._embedding.embed_query(query), k, filter, **kwargs)

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        return lambda score: min(max(similarity(self.collection, score), 0.0), 1.0)

    def max_marginal_relevance_search_by_vector(  # type: ignore[override]
        self,
        embedding: list[float],
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        filter: Filter = None,
        *,
        recall: float | None = None,
    ) -> list[Document]:
        [hits] = self.collection.search(embedding, max(k, fetch_k), where=filter, recall=recall, vectors=True)
        vectors: Any = [hit.vector for hit in hits]
        places = maximal_marginal_relevance(np.asarray(embedding), vectors, lambda_mult, k)
        return [_document(hits[place]) for place in places]

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, filter: Filter = None, **kwargs: Any
    ) -> list[Document]:
        embedding = self._embedding.embed_query(query)
        return self.max_marginal_relevance_search_by_vector(embedding, k, fetch_k, lambda_mult, filter, **kwargs)


def _document(found: Hit | Record) -> Document:
    return Document(found.document or "", id=found.id, metadata=found.metadata)
