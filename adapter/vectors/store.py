"""The stored vectors. A *row* is a vector's place in the store, and it is *live* unless it has been removed.

A store never changes: each function here returns a new one, which may share memory with the old.
"""

import numpy as np

from adapter.arrays import extended, zeros
from adapter.compiler.jit import inline, kernel, step
from adapter.compiler.record import ByteRows, Bytes, FloatRows, Ints, Record
from adapter.compiler.simd import LANES, save
from adapter.vectors.codecs import Codec, decode_rows, first_grids, for_codec, load_values, row_size
from adapter.vectors.metrics import Metric

ALL_LIVE = np.zeros(0, np.uint8)


class Store(Record):
    data: ByteRows  # a row of bytes for each vector, laid out by the codec
    d: int
    codec: Codec
    grids: FloatRows  # what the codec has learnt from the rows
    metric: Metric
    live: Bytes  # a bit for each row, 0 if it is removed or filtered out; rows past its end are live
    n_live: int


@inline
def is_live(store: Store, row: int) -> bool:
    return row >> 3 >= len(store.live) or store.live[row >> 3] >> (row & 7) & 1 == 1


@inline
def _decode(store: Store, row: int, out: np.ndarray, codec: Codec) -> None:
    d = store.d
    for column in range(0, d - LANES + 1, LANES):
        save(out, column, load_values(codec, store, row, column, LANES))
    left = d % LANES
    if left:
        save(out, d - left, load_values(codec, store, row, d - left, left))


@step
def decode(store: Store, row: int, out: np.ndarray) -> None:
    """Write a row as float32, with zeros up to the next multiple of 16."""
    for_codec(store.codec, _decode, (store, row, out))


def store_of(data: np.ndarray, d: int, codec: Codec, metric: Metric, grids: np.ndarray | None = None) -> Store:
    """A store of these encoded rows, all live."""
    return Store(data, d, codec, first_grids(codec, d) if grids is None else grids, metric, ALL_LIVE, len(data))


def empty_store(d: int, codec: Codec, metric: Metric) -> Store:
    return store_of(zeros((0, row_size(codec, d)), np.uint8), d, codec, metric)


def as_store(x: np.ndarray, metric: Metric) -> Store:
    """A store that shares the memory of C-contiguous float32 vectors."""
    return store_of(x.view(np.uint8), x.shape[1], Codec.float32, metric)


def with_data(store: Store, data: np.ndarray) -> Store:
    """`store` with other memory, which starts with the same rows. Any further rows are live."""
    n_live = store.n_live + len(data) - len(store.data)
    return Store(data, store.d, store.codec, store.grids, store.metric, store.live, n_live)


def with_live(store: Store, live: np.ndarray, n_live: int) -> Store:
    """The same vectors, with other rows live."""
    return Store(store.data, store.d, store.codec, store.grids, store.metric, live, n_live)


def reserved(store: Store, count: int) -> Store:
    """The same rows, in memory that takes `count` more without being copied."""
    n = len(store.data)
    return with_data(store, extended(extended(store.data, n + count), n))


def compacted(store: Store, rows: np.ndarray) -> Store:
    """A store with a copy of `rows` alone. With no rows, it keeps nothing that was learnt from the old ones."""
    data = zeros((len(rows), store.data.shape[1]), np.uint8)
    np.take(store.data, rows, axis=0, out=data, mode="clip")
    return store_of(data, store.d, store.codec, store.metric, store.grids if len(rows) else None)


def without(store: Store, rows: np.ndarray) -> Store:
    """The same vectors, with the distinct live `rows` marked as removed."""
    live = np.full(-(-len(store.data) // 8), 0xFF, np.uint8)
    live[: len(store.live)] = store.live
    np.bitwise_and.at(live, rows >> 3, ~(1 << (rows & 7)).astype(np.uint8))
    return with_live(store, live, store.n_live - len(rows))


@kernel
def _set_bits(rows: Ints, bitmap: Bytes) -> None:
    for row in rows:
        bitmap[np.uint32(row >> 3)] |= 1 << (row & 7)


def restricted(store: Store, rows: np.ndarray) -> Store:
    """The same vectors with only `rows` live, for a filtered search."""
    _set_bits(rows, live := np.zeros(-(-len(store.data) // 8), np.uint8))
    return with_live(store, live, len(rows))


def vectors(store: Store, rows: np.ndarray) -> np.ndarray:
    """A float32 copy of `rows`, as the kernels see them."""
    return decode_rows(store.codec, store.grids, store.data.take(rows, axis=0))


def live_flags(store: Store) -> np.ndarray:
    """For each row, whether it is live."""
    flags = np.ones(len(store.data), bool)
    flags[: 8 * len(store.live)] = np.unpackbits(store.live, bitorder="little")[: len(flags)]
    return flags


def are_live(store: Store, rows: np.ndarray) -> np.ndarray:
    """For each of `rows`, whether it is live."""
    if not len(store.live):
        return np.ones(len(rows), bool)
    return (rows >= 8 * len(store.live)) | (store.live.take(rows >> 3, mode="clip") >> (rows & 7) & 1 == 1)


def live_rows(store: Store) -> np.ndarray:
    """The live rows, as ascending int32."""
    if not len(store.live):
        return np.arange(len(store.data), dtype=np.int32)
    return np.flatnonzero(live_flags(store)).astype(np.int32)
