"""Vectors with string ids, documents and metadata, for services: SQLite holds them, and our index searches them.

The stores for LangChain and LlamaIndex are not imported here, since each needs its extra.
"""

from adapter.collection.collection import Collection, Hit, Record

__all__ = ["Collection", "Hit", "Record"]
