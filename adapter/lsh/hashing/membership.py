"""A Bloom filter of the stored vectors, which shows at once that most queries are not among them.

A query that equals a row must find it, so it looks in the bucket where it would be filed as a row. Behind a mask that
takes a second projection, which the filter spares other queries. An index that needs no filter has an empty one.
"""

import numpy as np

from adapter.compiler.jit import inline, kernel
from adapter.compiler.record import Bytes, Ints, view
from adapter.compiler.simd import LANES, product, reinterpret
from adapter.lsh.projection.points import Projection, has_query_basis
from adapter.vectors.store import Store, decode

_BYTES_A_ROW = 4  # so about one query in 32 passes by chance
_MOST_BYTES = 1 << 27  # so that a hash times the number of bits fits int64
_MULTIPLIER = 0x61C88647  # from the golden ratio: it mixes every bit of a word into the high ones


def filter_size(projection: Projection, fitted_rows: int) -> int:
    return min(_BYTES_A_ROW * fitted_rows, _MOST_BYTES) if has_query_basis(projection) else 0


@inline
def _bit(members: np.ndarray, projection: Projection, x: np.ndarray) -> int:
    word = np.int64(reinterpret(np.uint32, np.float32(product(projection.axis, x))))
    return (word * _MULTIPLIER & 0xFFFFFFFF) * 8 * len(members) >> 32


@kernel
def _set_bits(members: Bytes, projection_address: int, store_address: int, rows: Ints) -> None:
    projection, store = view(Projection, projection_address), view(Store, store_address)
    x = np.empty(store.d + LANES, np.float32)
    for row in rows:
        decode(store, row, x)
        bit = _bit(members, projection, x)
        members[bit >> 3] |= 1 << (bit & 7)


def with_members(members: np.ndarray, projection: Projection, store: Store, rows: np.ndarray) -> np.ndarray:
    """A filter that also holds these int32 `rows`."""
    if len(members := members.copy()):
        _set_bits(members, projection.address, store.address, rows)
    return members


@inline
def may_be_member(members: np.ndarray, projection: Projection, q: np.ndarray) -> bool:
    bit = _bit(members, projection, q)
    return members[bit >> 3] >> (bit & 7) & 1 == 1
