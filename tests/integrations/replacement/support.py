"""What the tests of `replace_faiss` share."""

import faiss

from adapter.integrations.replacement.base import Replaced
from tests.index.support import D, vectors

KINDS = ["Flat", "IVF8,Flat", "HNSW8", "IDMap,Flat", "IDMap2,Flat", "IDMap2,HNSW8", "IDMap,IVF8,Flat"]


def made(kind, metric):
    """An empty index that is ready for vectors."""
    (index := faiss.index_factory(D, kind, metric)).train(vectors(400))
    return index


def is_replaced(index):
    return isinstance(index, Replaced)


def has_tables(index):
    return is_replaced(index) and index._follower._state.tables.nbytes > 0
