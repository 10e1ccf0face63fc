"""Keep the vectors, in the chosen precision, and search them exactly."""

from collections.abc import Iterator

import numpy as np

from adapter.kernels import exact
from adapter.kernels.exact import Store
from adapter.kernels.select import LOWEST
from adapter.kernels.simd import LANES
from adapter.tables.arrays import extended, zeros
from adapter.threads import in_parts

ITEM_SIZES = {"float32": 4, "float16": 2, "int8": 1}
ALL_LIVE = np.zeros(0, np.uint8)
ALL_ROWS = np.zeros(0, np.int32)
_LONGEST_RANKING = 128  # for more neighbours than this, selecting from all the scores is quicker
_PART_BYTES = 1 << 20  # of vectors converted at once, so that temporaries stay in the cache
_SCORES = 1 << 23  # held at once, where all are needed
THREAD_WORTHY = 1 << 23  # multiplications


def row_size(d: int, itemsize: int) -> int:
    return d * itemsize + (4 if itemsize < 4 else 0)


def empty_store(d: int, storage: str, l2: bool) -> Store:
    itemsize = ITEM_SIZES[storage]
    return Store(zeros((0, row_size(d, itemsize)), np.uint8), d, itemsize, int(l2), ALL_LIVE)


def changed(store: Store, data: np.ndarray, live: np.ndarray) -> Store:
    return Store(data, store.d, store.itemsize, store.l2, live)


def _pack(x: np.ndarray, itemsize: int, out: np.ndarray) -> None:
    if itemsize == 4:
        out.view(np.float32)[:] = x
        return
    peaks = np.maximum(x.max(axis=1), -x.min(axis=1))[:, None]
    if itemsize == 2:  # a power of two, and only where float16's own range would lose the row
        exponents = np.frexp(peaks)[1]
        scales = np.ldexp(np.float32(1), np.where((exponents > -8) & (exponents < 16), 0, exponents.clip(-126)))
        out[:, :-4] = (x / scales).astype(np.float16).view(np.uint8)
    else:
        scales = np.maximum(peaks / np.float32(127), np.finfo(np.float32).tiny)
        out[:, :-4] = np.rint(x / scales).astype(np.int8).view(np.uint8)
    out[:, -4:] = scales.view(np.uint8)


def appended(store: Store, x: np.ndarray) -> Store:
    data = extended(store.data, len(store.data) + len(x))
    new, part = data[len(store.data) :], _PART_BYTES // (4 * store.d)
    in_parts(lambda some: _pack(x[some], store.itemsize, new[some]), len(x), part, part)
    return changed(store, data, store.live)


def compacted(store: Store, rows: np.ndarray) -> Store:
    """A store of `rows` alone."""
    data = zeros((len(rows), store.data.shape[1]), np.uint8)
    return changed(store, np.take(store.data, rows, axis=0, out=data, mode="clip"), ALL_LIVE)


def vectors(store: Store, rows: np.ndarray) -> np.ndarray:
    """A float32 copy of `rows`, as the kernels see them."""
    data = store.data.take(rows, axis=0)
    if store.itemsize == 4:
        return data.view(np.float32)
    values = np.ascontiguousarray(data[:, :-4]).view(np.float16 if store.itemsize == 2 else np.int8)
    return values * np.ascontiguousarray(data[:, -4:]).view(np.float32)


def live_flags(store: Store) -> np.ndarray:
    """For each row, whether it is live."""
    flags = np.ones(len(store.data), bool)
    flags[: 8 * len(store.live)] = np.unpackbits(store.live, bitorder="little")[: len(flags)]
    return flags


def are_live(store: Store, rows: np.ndarray) -> np.ndarray:
    if not len(store.live):
        return np.ones(len(rows), bool)
    return (rows >= 8 * len(store.live)) | (store.live.take(rows >> 3, mode="clip") >> (rows & 7) & 1 == 1)


def live_rows(store: Store) -> np.ndarray:
    if not len(store.live):
        return np.arange(len(store.data), dtype=np.int32)
    return np.flatnonzero(live_flags(store)).astype(np.int32)


def without(store: Store, rows: np.ndarray) -> Store:
    """The same vectors, with `rows` no longer live."""
    live = np.full(-(-len(store.data) // 8), 0xFF, np.uint8)
    live[: len(store.live)] = store.live
    np.bitwise_and.at(live, rows >> 3, ~(1 << (rows & 7)).astype(np.uint8))
    return changed(store, store.data, live)


def padding(store: Store) -> np.float32:
    """FAISS's score for a missing neighbour."""
    return -LOWEST if store.l2 else LOWEST


def _all_scores(store: Store, xq: np.ndarray, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """The greater-is-better scores of `rows`, and 16 spare places, a few queries at a time from the one given."""
    group = max(_SCORES // len(rows), 16)
    for first in range(0, len(xq), group):
        some = xq[first : first + group]
        scores = np.empty((len(some), len(rows) + LANES), np.float32)
        _scan(store, some, scores, np.empty((len(some), 0), np.int64), rows)
        yield first, scores


def _scan(store: Store, xq: np.ndarray, D: np.ndarray, I: np.ndarray, rows: np.ndarray) -> bool:
    cost = (len(rows) or len(store.data)) * store.d + 1024
    if len(xq) * cost < 2 * THREAD_WORTHY or len(xq) == 1:
        return exact.scan(store.address, rows, xq, D, I)
    scorable: list[bool] = []
    part = max(THREAD_WORTHY // cost, min(-(-len(xq) // 2), 128))  # a part reads all the rows
    in_parts(lambda s: scorable.append(exact.scan(store.address, rows, xq[s], D[s], I[s])), len(xq), part, 8 * part)
    return all(scorable)


def search_exactly(store: Store, xq: np.ndarray, D: np.ndarray, I: np.ndarray, rows: np.ndarray = ALL_ROWS) -> bool:
    """Fill `D` and `I` with the best live rows, of `rows` (ascending) if there are any.

    Return False if a query cannot be scored.
    """
    k = I.shape[1]
    if k <= _LONGEST_RANKING:
        return _scan(store, xq, D, I, rows)
    if not exact.scorable(xq):
        return False
    rows = rows if len(rows) else live_rows(store)
    found = min(k, len(rows))
    D[:, found:], I[:, found:] = padding(store), -1
    for first, scores in _all_scores(store, xq, rows) if found else ():
        keys = np.empty((len(scores), 2 * found + found // 8), np.int64)
        exact.best_keys(scores, found, keys)
        columns = np.sort(keys)[:, :found] & 0xFFFFFFFF
        best, some = np.take_along_axis(scores, columns, 1), slice(first, first + len(scores))
        D[some, :found], I[some, :found] = 0 - best if store.l2 else best, rows[columns]
    return True
