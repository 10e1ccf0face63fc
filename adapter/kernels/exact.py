"""Exact scores. Every score that a user sees is computed here.

A pair's terms are added in 16 lanes and the lanes by halving, whatever else is scored beside it, so a score
does not depend on the batch. Scores here are greater-is-better: an L2 distance is negated.
"""

from typing import Any

import numpy as np

from adapter.kernels.isa import AVX512, widen_halves
from adapter.kernels.jit import inline, kernel, step
from adapter.kernels.record import ByteRows, Bytes, Record, view
from adapter.kernels.select import FIRST, LOWEST, SPARE, clear, cutoff, key_row, key_score, make_key, offer, take
from adapter.kernels.simd import (
    F32,
    F32X4,
    F32X8,
    I8X16,
    LANES,
    LINE,
    U16X16,
    bits,
    convert,
    fma,
    lane_numbers,
    load,
    load_first,
    lowest_bit,
    prefetch,
    read,
    save,
    splat,
    total,
    totals,
)
from adapter.validation import MAX_LENGTH

MAX_SQUARED_LENGTH = MAX_LENGTH**2
_BLOCK = 128  # rows scored before their scores are ranked
_QUERY_BYTES = 1 << 18  # queries that stay in the second-level cache while the rows stream past


class Store(Record):
    """The stored vectors. A row of `data` is `d` float32, or `d` float16 or int8 and then a float32 scale."""

    data: ByteRows
    d: int
    itemsize: int
    l2: int
    live: Bytes  # a bit for each row, 0 if removed or filtered out; rows past its end are live


@inline
def is_live(store: Store, row: int) -> bool:
    return row >> 3 >= len(store.live) or store.live[row >> 3] >> (row & 7) & 1 == 1


@inline
def load_some(cls: Any, array: np.ndarray, index: Any, count: int) -> Any:
    return load(cls, array, index) if count >= LANES else load_first(cls, array, index, count)


@inline
def _values(store: Store, row: int, column: int, count: int, itemsize: int) -> Any:
    """Up to 16 values of a stored row."""
    data = store.data
    if itemsize == 4:
        return load_some(F32, data, (row, 4 * column), count)
    scale = read(np.float32, data, (row, data.shape[1] - 4))
    if itemsize == 2:
        return widen_halves(load_some(U16X16, data, (row, 2 * column), count)) * scale
    return convert(F32, load_some(I8X16, data, (row, column), count)) * scale


@step
def decode(store: Store, row: int, out: np.ndarray) -> None:
    """Write a row as float32, with zeros up to the next multiple of 16."""
    for column in range(0, store.d, LANES):
        save(out, column, _values(store, row, column, store.d - column, store.itemsize))


@inline
def _term(sums: Any, q: Any, x: Any, l2: bool) -> Any:
    return fma(q - x, q - x, sums) if l2 else fma(q, x, sums)


@inline
def _terms(sums: Any, q: Any, x: Any, l2: bool) -> Any:
    """One step of one query against four rows."""
    a, b = _term(sums[0], q, x[0], l2), _term(sums[1], q, x[1], l2)
    return a, b, _term(sums[2], q, x[2], l2), _term(sums[3], q, x[3], l2)


@inline
def _four_values(store: Store, rows: Any, column: int, count: int, itemsize: int) -> Any:
    a, b = _values(store, rows[0], column, count, itemsize), _values(store, rows[1], column, count, itemsize)
    return (a, b, _values(store, rows[2], column, count, itemsize), _values(store, rows[3], column, count, itemsize))


@inline
def four_from(rows: np.ndarray, at: int, n: int) -> Any:
    """`rows[at : at + 4]`, the last repeated past `n`."""
    return rows[min(at, n - 1)], rows[min(at + 1, n - 1)], rows[min(at + 2, n - 1)], rows[min(at + 3, n - 1)]


@inline
def rows_ahead(itemsize: int) -> int:
    """How far ahead `score_rows` fetches: the same bytes in any format."""
    return 16 // itemsize


@inline
def _score_rows(store: Store, q: np.ndarray, rows: np.ndarray, out: np.ndarray, itemsize: int, l2: bool) -> None:
    n, d, zero = len(rows), store.d, splat(F32, 0)
    for at in range(0, n, 4):
        these, sums = four_from(rows, at, n), (zero, zero, zero, zero)
        ahead = four_from(rows, at + rows_ahead(itemsize), n)
        for column in range(0, d - LANES + 1, LANES):
            if column * itemsize % LINE == 0:
                prefetch(store.data, (ahead[0], column * itemsize))
                prefetch(store.data, (ahead[1], column * itemsize))
                prefetch(store.data, (ahead[2], column * itemsize))
                prefetch(store.data, (ahead[3], column * itemsize))
            sums = _terms(sums, load(F32, q, column), _four_values(store, these, column, LANES, itemsize), l2)
        left = d % LANES
        if left:
            last = load_first(F32, q, d - left, left)
            sums = _terms(sums, last, _four_values(store, these, d - left, left, itemsize), l2)
        save(out, at, totals(sums) * (-1 if l2 else 1))


@inline
def _score_in_format(store: Store, q: np.ndarray, rows: np.ndarray, out: np.ndarray, l2: bool) -> None:
    if store.itemsize == 4:  # constants give each case a loop of its own
        _score_rows(store, q, rows, out, 4, l2)
    elif store.itemsize == 2:
        _score_rows(store, q, rows, out, 2, l2)
    else:
        _score_rows(store, q, rows, out, 1, l2)


@step
def score_rows(store: Store, q: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """Score one query against the listed rows. `out` needs three spare places."""
    if store.l2:
        _score_in_format(store, q, rows, out, True)
    else:
        _score_in_format(store, q, rows, out, False)


# Only AVX-512's registers hold 16 whole sums. Elsewhere a tile has eight, and takes half their lanes at a time.
_TILE_QUERIES, _TILE_VECTOR = (4, F32) if AVX512 else (2, F32X8)


@inline
def _tile_sums(staged: np.ndarray, first: int, lane: int, l2: bool) -> Any:
    zero, kind = splat(_TILE_VECTOR, 0), _TILE_VECTOR
    a = b = c = d = (zero, zero, zero, zero)
    for at in range(lane, staged.shape[1] - LANES, LANES):
        x = load(kind, staged, (0, at)), load(kind, staged, (1, at))
        y = load(kind, staged, (2, at)), load(kind, staged, (3, at))
        a = _terms(a, load(kind, staged, (first, at)), x + y, l2)
        b = _terms(b, load(kind, staged, (first + 1, at)), x + y, l2)
        if AVX512:
            c = _terms(c, load(kind, staged, (first + 2, at)), x + y, l2)
            d = _terms(d, load(kind, staged, (first + 3, at)), x + y, l2)
    return a, b, c, d


@inline
def _added(a: Any, b: Any) -> Any:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]


@inline
def _tile(staged: np.ndarray, first: int, l2: bool) -> Any:
    """The sums of the queries from `staged[first]` with the four rows `staged[:4]`, query by query."""
    a, b, c, d = _tile_sums(staged, first, 0, l2)
    if AVX512:
        return totals(a + b + c + d)
    high = _tile_sums(staged, first, LANES // 2, l2)
    return totals(_added(a, high[0]) + _added(b, high[1]))


@step
def _score_block(store: Store, xq: np.ndarray, staged: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """Score a few rows against many queries, which are also in `staged[4:]`. `out[-1]` is scratch."""
    if len(xq) < 3:
        for query in range(len(xq)):
            score_rows(store, xq[query], rows, out[query])
        return
    lines = -(-store.data.shape[1] // LINE)
    share = -(-lines * _TILE_QUERIES // len(xq))  # lines of the next rows to fetch during each tile
    for at in range(0, len(rows), 4):
        these, ahead, line = four_from(rows, at, len(rows)), four_from(rows, at + 4, len(rows)), 0
        for place in range(4):
            decode(store, these[place], staged[place])
        for first in range(0, len(xq), _TILE_QUERIES):
            for _ in range(min(share, lines - line)):
                for place in range(4):
                    prefetch(store.data, (ahead[place], line * LINE))
                line += 1
            save(
                out,
                (len(out) - 1, 0),
                _tile(staged, 4 + first, True) * -1 if store.l2 else _tile(staged, 4 + first, False),
            )
            for query in range(_TILE_QUERIES):
                save(out, (first + query, at), load(F32X4, out, (len(out) - 1, 4 * query)))


@kernel
def scorable(x: np.ndarray) -> bool:
    """Whether no row holds NaN or infinity or is too long."""
    fine = True
    for row in range(len(x)):
        fine &= squared_length(x[row]) <= MAX_SQUARED_LENGTH
    return fine


@inline
def squared_length(x: np.ndarray) -> float:
    sums = splat(F32, 0)
    for column in range(0, len(x), LANES):
        some = load_some(F32, x, column, len(x) - column)
        sums = fma(some, some, sums)
    return total(sums)


@inline
def report(store: Store, ranking: np.ndarray, scores: np.ndarray, rows: np.ndarray) -> None:
    """Write a ranking as one row of FAISS's `D` and one of row numbers."""
    for place in range(len(rows)):
        key = ranking[FIRST + place]
        scores[place] = np.float32(0) - key_score(key) if store.l2 else key_score(key)
        rows[place] = key_row(key)


@step
def offer_scores(ranking: np.ndarray, k: int, scores: np.ndarray, rows: np.ndarray) -> None:
    """Offer each of `rows` with its score. `scores` needs 15 spare places."""
    for at in range(0, len(rows), LANES):
        better = bits(load(F32, scores, at) >= key_score(ranking[FIRST + k - 1]))
        better &= (1 << min(len(rows) - at, LANES)) - 1
        while better:
            place = at + lowest_bit(better)
            offer(ranking, k, make_key(scores[place], rows[place]))
            better &= better - 1


@inline
def _next_live(store: Store, only: np.ndarray, at: int, rows: np.ndarray) -> tuple[int, int]:
    """Fill `rows` with live rows from the `at`th on, of `only` if it has any. Return their count and the next `at`."""
    count, end = 0, len(only) or len(store.data)
    if not (len(only) or len(store.live)):
        for place in range(0, len(rows), LANES):
            save(rows, place, lane_numbers() + (at + place))
        return min(len(rows), end - at), at + len(rows)
    while at < end and count < len(rows):
        rows[count] = only[at] if len(only) else at
        count += is_live(store, rows[count])
        at += 1
    return count, at


@step
def _copy(source: np.ndarray, target: np.ndarray, scale: float) -> None:
    for place in range(len(target)):
        target[place] = source[place] * scale


@kernel
def scan(address: int, only: np.ndarray, xq: np.ndarray, D: np.ndarray, I: np.ndarray) -> bool:
    """Search the live rows (of `only`, if it has any) exactly. Return False if a query cannot be scored.

    If `I` has no columns, `D` gets every row's greater-is-better score instead.
    """
    if not scorable(xq):
        return False
    store, k = view(Store, address), I.shape[1]
    width = -(-store.d // LANES) * LANES + LANES  # a spare line, or rows of 4 KiB would share their cache sets
    group = min(len(xq), max(4, min(256, _QUERY_BYTES // (4 * width), _QUERY_BYTES // (8 * k + 8))))
    staged_rows = group + 8 if group >= 3 else 0
    memory = np.zeros(staged_rows * width + LANES, np.float32)
    skip = -np.int64(memory.ctypes.data) % LINE // 4
    staged = memory[skip : skip + staged_rows * width].reshape(staged_rows, width)
    scores = np.empty((group + 4, _BLOCK + LANES), np.float32)
    rankings = np.empty((group, k + SPARE), np.int64)
    rows = np.empty(_BLOCK, np.int32)
    for first in range(0, len(xq), max(group, 1)):
        some = xq[first : first + group]
        for query in range(len(some)):
            clear(rankings[query], k)
            for column in range(0, store.d if staged_rows else 0, LANES):
                save(staged, (4 + query, column), load_some(F32, some, (query, column), store.d - column))
        count, at, done = _BLOCK, 0, 0
        while count == _BLOCK:
            count, at = _next_live(store, only, at, rows)
            _score_block(store, some, staged, rows[:count], scores)
            for query in range(len(some)):
                if k:
                    offer_scores(rankings[query], k, scores[query], rows[:count])
                else:
                    _copy(scores[query], D[first + query, done : done + count], np.float32(1))
            done += count
        for query in range(len(some)):
            report(store, rankings[query], D[first + query], I[first + query])
    return True


@kernel
def normalise(x: np.ndarray, out: np.ndarray) -> None:
    """Scale each row to unit length. Zero rows stay zero, and rows that cannot be scored stay so."""
    for row in range(len(x)):
        source, target = x[row], out[row]
        squared = np.float64(squared_length(source))
        if squared < 1e-30:  # float32 has lost the small squares
            squared = 0.0
            for value in source:
                squared += np.float64(value) ** 2
        scale = 1 / np.sqrt(squared) if 0 < squared <= MAX_SQUARED_LENGTH else 1.0
        _copy(source, target, scale)


@kernel
def best_keys(scores: np.ndarray, k: int, keys: np.ndarray) -> None:
    """For each row of `scores`, keys that include its best `k`, negated so that NumPy sorts the best first.

    A key's row is its score's column. Each row of `scores` ends in 16 spare places.
    """
    n, most = scores.shape[1] - LANES, keys.shape[1]
    places = np.empty(n + LANES, np.int32)
    for query in range(len(scores)):
        level, count, ties = cutoff(scores[query], n, LOWEST, k, most - k), 0, 0
        for column in places[: take(scores[query], n, level, places)]:
            ties += scores[query, column] == level
            if scores[query, column] > level or ties <= k:
                keys[query, count], count = ~make_key(scores[query, column], column), count + 1
        keys[query, count:] = np.iinfo(np.int64).max
