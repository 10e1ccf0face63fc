"""A LlamaIndex vector store over a collection. It needs the `llama-index` extra."""

import asyncio
import os
from collections.abc import Sequence
from typing import Any

from llama_index.core.bridge.pydantic import PrivateAttr
from llama_index.core.indices.query.embedding_utils import get_top_k_mmr_embeddings
from llama_index.core.schema import BaseNode, TextNode
from llama_index.core.vector_stores.types import (
    BasePydanticVectorStore,
    FilterCondition,
    FilterOperator,
    MetadataFilter,
    MetadataFilters,
    VectorStoreQuery,
    VectorStoreQueryMode,
    VectorStoreQueryResult,
)
from llama_index.core.vector_stores.utils import metadata_dict_to_node, node_to_metadata_dict

from adapter.collection.collection import Collection, Hit, Record
from adapter.collection.stores import open_for_store, similarity

_NODE, _SOURCE = "_node", "_ref_doc_id"  # keys of our own. The first holds a dictionary, which is not indexed
_OPERATORS = {
    FilterOperator.EQ: "$eq",
    FilterOperator.NE: "$ne",
    FilterOperator.GT: "$gt",
    FilterOperator.GTE: "$gte",
    FilterOperator.LT: "$lt",
    FilterOperator.LTE: "$lte",
    FilterOperator.IN: "$in",
    FilterOperator.NIN: "$nin",
    FilterOperator.CONTAINS: "$contains",
}
_OF_MEMBERS = {FilterOperator.ANY: "$or", FilterOperator.ALL: "$and"}


class LSHVectorStore(BasePydanticVectorStore):
    """Keeps nodes, with their text, in an `adapter.Collection`, which is `store.client`.

    Args:
        path: The collection's folder. If there is none, one is created that ranks by cosine, and `d` is needed.
        options: As for `Collection`.
    """

    stores_text: bool = True
    path: str
    _collection: Collection = PrivateAttr()

    def __init__(self, path: str | os.PathLike[str], **options: Any) -> None:
        collection = open_for_store(path, options, lambda: None)
        super().__init__(path=str(collection.path))  # type: ignore[call-arg]
        self._collection = collection

    @classmethod
    def class_name(cls) -> str:
        return "LSHVectorStore"

    @property
    def client(self) -> Collection:
        return self._collection

    def add(self, nodes: Sequence[BaseNode]) -> list[str]:  # type: ignore[override]
        """Store the nodes, all or none, each in place of any with its id."""
        ids, vectors = [node.node_id for node in nodes], [node.get_embedding() for node in nodes]
        self._collection.upsert(ids, vectors, [node.get_content() for node in nodes], map(_metadata, nodes))
        return ids

    def get_nodes(self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None) -> list[BaseNode]:
        return [_node(record) for record in self._collection.get(node_ids, where=_where(filters))]

    def delete(self, ref_doc_id: str) -> None:  # type: ignore[override]
        """Delete the nodes that came from a document."""
        self._collection.delete(where={_SOURCE: {"$eq": ref_doc_id}})

    def delete_nodes(  # type: ignore[override]
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None
    ) -> None:
        """Delete the nodes that have one of the ids and match the filters. With neither, it is a `ValueError`."""
        self._collection.delete(node_ids, where=_where(filters))

    def clear(self) -> None:
        self._collection.clear()

    def query(  # type: ignore[override]
        self,
        query: VectorStoreQuery,
        *,
        recall: float | None = None,
        mmr_threshold: float | None = None,
        mmr_prefetch_factor: float = 4,
    ) -> VectorStoreQueryResult:
        """The default mode or MMR, which chooses among `mmr_prefetch_factor` times as many nodes as it returns."""
        if query.mode not in (VectorStoreQueryMode.DEFAULT, VectorStoreQueryMode.MMR):
            raise ValueError(f"the query mode must be 'default' or 'mmr', got {query.mode!r}")
        if query.query_embedding is None:
            raise ValueError("the query has no embedding")
        k, is_mmr, where = query.similarity_top_k, query.mode == VectorStoreQueryMode.MMR, _where(query.filters)
        if query.doc_ids is not None:
            where = {_SOURCE: {"$in": query.doc_ids}} | ({"$and": [where]} if where else {})
        [hits] = self._collection.search(
            query.query_embedding,
            max(k, int(k * mmr_prefetch_factor)) if is_mmr else k,
            where=where,
            ids=query.node_ids or None,  # `as_retriever` passes an empty list to every store that keeps text
            recall=recall,
            vectors=is_mmr,
        )
        scores = [similarity(self._collection, hit.score) for hit in hits]
        if is_mmr:
            vectors: Any = [hit.vector for hit in hits]
            threshold = query.mmr_threshold if mmr_threshold is None else mmr_threshold
            scores, places = get_top_k_mmr_embeddings(query.query_embedding, vectors, None, k, mmr_threshold=threshold)
            hits, scores = [hits[place] for place in places], [float(score) for score in scores]
        return VectorStoreQueryResult([_node(hit) for hit in hits], scores, [hit.id for hit in hits])

    # The inherited versions of these hold up the event loop, and some drop arguments that they do not know.

    async def async_add(self, *args: Any, **kwargs: Any) -> list[str]:
        return await asyncio.to_thread(self.add, *args, **kwargs)

    async def aget_nodes(self, *args: Any, **kwargs: Any) -> list[BaseNode]:
        return await asyncio.to_thread(self.get_nodes, *args, **kwargs)

    async def adelete(self, *args: Any, **kwargs: Any) -> None:
        await asyncio.to_thread(self.delete, *args, **kwargs)

    async def adelete_nodes(self, *args: Any, **kwargs: Any) -> None:
        await asyncio.to_thread(self.delete_nodes, *args, **kwargs)

    async def aclear(self) -> None:
        await asyncio.to_thread(self.clear)

    async def aquery(self, *args: Any, **kwargs: Any) -> VectorStoreQueryResult:
        return await asyncio.to_thread(self.query, *args, **kwargs)


def _metadata(node: BaseNode) -> dict[str, Any]:
    values = node_to_metadata_dict(node, remove_text=isinstance(node, TextNode))
    values[_NODE] = {key: values.pop(key) for key in ("_node_content", "_node_type")}
    # LlamaIndex writes the source document's id over these, and a filter on the user's own value would then miss.
    values |= {key: node.metadata[key] for key in ("doc_id", "document_id", "ref_doc_id") if key in node.metadata}
    return values | {_SOURCE: node.ref_doc_id}


def _node(found: Hit | Record) -> BaseNode:
    if _NODE not in found.metadata:  # stored through the collection itself
        return TextNode(id_=found.id, text=found.document or "", metadata=found.metadata)
    node = metadata_dict_to_node(found.metadata[_NODE])
    if isinstance(node, TextNode):
        node.set_content(found.document or "")
    return node


def _where(filters: MetadataFilters | None) -> dict[str, Any] | None:
    """As in LlamaIndex's own store, an empty list of filters is no filter."""
    if filters is None or not filters.filters:
        return None
    return _translated(filters)


def _translated(filter: MetadataFilter | MetadataFilters) -> dict[str, Any]:
    if isinstance(filter, MetadataFilters):
        parts = [_translated(part) for part in filter.filters]
        if filter.condition == FilterCondition.NOT:
            return {"$not": {"$or": parts}}
        return {"$or" if filter.condition == FilterCondition.OR else "$and": parts}
    if filter.operator in _OF_MEMBERS:
        members = filter.value if isinstance(filter.value, list) else [filter.value]
        return {_OF_MEMBERS[filter.operator]: [{filter.key: {"$contains": member}} for member in members]}
    if filter.operator not in _OPERATORS:
        known = ", ".join(operator.name for operator in _OPERATORS | _OF_MEMBERS)
        raise ValueError(f"the filter on {filter.key!r} has the operator {filter.operator.name}: use {known}")
    return {filter.key: {_OPERATORS[filter.operator]: filter.value}}
