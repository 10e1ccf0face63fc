"""Exact scores. Every score that a user sees is computed here.

A pair's terms are added in 16 lanes and the lanes by halving, whatever else is scored beside it, so a score
does not depend on the batch. Scores here are greater-is-better, as `metrics.py` explains.
"""

from typing import Any

import numpy as np

from adapter.compiler.isa import AVX512
from adapter.compiler.jit import inline, kernel, step
from adapter.compiler.record import FloatRows, Ints, LongRows, view
from adapter.compiler.simd import (
    F32,
    F32X4,
    F32X8,
    LANES,
    LINE,
    bits,
    lane_numbers,
    line_aligned,
    load,
    load_first,
    load_some,
    lowest_bit,
    prefetch,
    product,
    save,
    splat,
    totals,
)
from adapter.limits import MAX_LENGTH
from adapter.vectors.codecs import Codec, for_codec, load_values, value_size
from adapter.vectors.metrics import Metric, add_terms, for_metric, is_distance
from adapter.vectors.select import FIRST, LOWEST, SPARE, clear, cutoff, key_row, key_score, make_key, offer, take
from adapter.vectors.store import Store, decode, is_live

MAX_SQUARED_LENGTH = MAX_LENGTH**2
MAX_STORED_SQUARED_LENGTH = 1.5 * MAX_SQUARED_LENGTH  # a codec's rounding can lengthen a vector
_BLOCK = 128  # rows scored before their scores are ranked
_QUERY_BYTES = 1 << 18  # queries that stay in the second-level cache while the rows stream past


@inline
def _terms(sums: Any, q: Any, x: Any, metric: Metric) -> Any:
    """Add the terms of some of a query's dimensions to the sums of four rows."""
    a, b = add_terms(metric, sums[0], q, x[0]), add_terms(metric, sums[1], q, x[1])
    return a, b, add_terms(metric, sums[2], q, x[2]), add_terms(metric, sums[3], q, x[3])


@inline
def _four_values(store: Store, rows: Any, column: int, count: int, codec: Codec) -> Any:
    a, b = load_values(codec, store, rows[0], column, count), load_values(codec, store, rows[1], column, count)
    return (a, b, load_values(codec, store, rows[2], column, count), load_values(codec, store, rows[3], column, count))


@inline
def four_from(rows: np.ndarray, at: int, n: int) -> Any:
    """`rows[at : at + 4]`, the last repeated past `n`."""
    u32, last = np.uint32, n - 1  # an unsigned index saves the check for a negative one
    a, b = rows[u32(min(at, last))], rows[u32(min(at + 1, last))]
    return a, b, rows[u32(min(at + 2, last))], rows[u32(min(at + 3, last))]


@inline
def rows_ahead(codec: Codec) -> int:
    """How many rows ahead `score_rows` prefetches. That is the same number of bytes with any codec."""
    return 16 // value_size(codec)


@inline
def _score_rows(store: Store, q: np.ndarray, rows: np.ndarray, out: np.ndarray, metric: Metric, codec: Codec) -> None:
    n, d, size, zero = len(rows), store.d, value_size(codec), splat(F32, 0)
    for at in range(0, n, 4):
        these, sums = four_from(rows, at, n), (zero, zero, zero, zero)
        ahead = four_from(rows, at + rows_ahead(codec), n)
        for column in range(0, d - LANES + 1, LANES):
            if column * size % LINE == 0:
                prefetch(store.data, (ahead[0], column * size))
                prefetch(store.data, (ahead[1], column * size))
                prefetch(store.data, (ahead[2], column * size))
                prefetch(store.data, (ahead[3], column * size))
            sums = _terms(sums, load(F32, q, column), _four_values(store, these, column, LANES, codec), metric)
        left = d % LANES
        if left:
            last = load_first(F32, q, d - left, left)
            sums = _terms(sums, last, _four_values(store, these, d - left, left, codec), metric)
        save(out, at, totals(sums) * (-1 if is_distance(metric) else 1))


@inline
def _score_by(store: Store, q: np.ndarray, rows: np.ndarray, out: np.ndarray, metric: Metric) -> None:
    for_codec(store.codec, _score_rows, (store, q, rows, out, metric))


@step
def score_rows(store: Store, q: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """Score one query against the listed rows. `out` needs three spare places."""
    for_metric(store.metric, _score_by, (store, q, rows, out))


# A batch is scored in *tiles* of four rows by a few queries, whose sums stay in registers. Only AVX-512 has room
# for 16 whole sums. Elsewhere a tile has eight, and takes half of their lanes at a time.
_TILE_QUERIES, _TILE_VECTOR = (4, F32) if AVX512 else (2, F32X8)


@inline
def _tile_sums(buffer: np.ndarray, first: int, lane: int, metric: Metric) -> Any:
    zero, kind = splat(_TILE_VECTOR, 0), _TILE_VECTOR
    a = b = c = d = (zero, zero, zero, zero)
    for at in range(lane, buffer.shape[1] - LANES, LANES):
        x = load(kind, buffer, (0, at)), load(kind, buffer, (1, at))
        y = load(kind, buffer, (2, at)), load(kind, buffer, (3, at))
        a = _terms(a, load(kind, buffer, (first, at)), x + y, metric)
        b = _terms(b, load(kind, buffer, (first + 1, at)), x + y, metric)
        if AVX512:
            c = _terms(c, load(kind, buffer, (first + 2, at)), x + y, metric)
            d = _terms(d, load(kind, buffer, (first + 3, at)), x + y, metric)
    return a, b, c, d


@inline
def _added(a: Any, b: Any) -> Any:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]


@inline
def _tile(buffer: np.ndarray, first: int, metric: Metric) -> Any:
    """The sums of the four rows `buffer[:4]` with the queries from `buffer[first]` on, query by query."""
    a, b, c, d = _tile_sums(buffer, first, 0, metric)
    if AVX512:
        return totals(a + b + c + d)
    high = _tile_sums(buffer, first, LANES // 2, metric)
    return totals(_added(a, high[0]) + _added(b, high[1]))


@step
def _score_block(store: Store, xq: np.ndarray, buffer: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """Score a few rows against many queries, which are also in `buffer[4:]`. `out[-1]` is scratch."""
    if len(xq) < (3 if store.d > LANES else 4):  # too few queries to repay the copying of the rows
        for query in range(len(xq)):
            score_rows(store, xq[query], rows, out[query])
        return
    lines = -(-store.data.shape[1] // LINE)
    share = -(-lines * _TILE_QUERIES // len(xq))  # lines of the next rows to fetch during each tile
    for at in range(0, len(rows), 4):
        these, ahead, line = four_from(rows, at, len(rows)), four_from(rows, at + 4, len(rows)), 0
        for place in range(4):
            decode(store, these[place], buffer[place])
        for first in range(0, len(xq), _TILE_QUERIES):
            for _ in range(min(share, lines - line)):
                for place in range(4):
                    prefetch(store.data, (ahead[place], line * LINE))
                line += 1
            sums = for_metric(store.metric, _tile, (buffer, 4 + first))
            save(out, (len(out) - 1, 0), sums * -1 if is_distance(store.metric) else sums)
            for query in range(_TILE_QUERIES):
                save(out, (first + query, at), load(F32X4, out, (len(out) - 1, 4 * query)))


@kernel
def scorable(x: FloatRows) -> bool:
    """Whether no row holds NaN or infinity or is too long."""
    fine = True
    for row in range(len(x)):
        fine &= is_scorable(x[row])
    return fine


@inline
def is_scorable(x: np.ndarray) -> bool:
    return product(x, x) <= MAX_SQUARED_LENGTH


@inline
def report(store: Store, ranking: np.ndarray, scores: np.ndarray, rows: np.ndarray) -> None:
    """Write a ranking as one row of FAISS's `D` and one of row numbers."""
    for place in range(len(rows)):
        key = ranking[FIRST + place]
        scores[place] = np.float32(0) - key_score(key) if is_distance(store.metric) else key_score(key)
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
def next_live(store: Store, only: np.ndarray, at: int, end: int, rows: np.ndarray) -> tuple[int, int]:
    """Fill `rows` with live rows from `at` to `end`, of `only` if it has any. Return their count and the next `at`."""
    count = 0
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


@inline
def resume(store: Store, ranking: np.ndarray, scores: np.ndarray, rows: np.ndarray) -> None:
    """The inverse of `report`, into a ranking that has been cleared."""
    for place in range(len(rows)):
        if rows[place] >= 0:
            score = -scores[place] if is_distance(store.metric) else scores[place]
            ranking[FIRST + place] = make_key(score, rows[place])


@kernel
def scan(address: int, only: Ints, xq: FloatRows, D: FloatRows, I: LongRows) -> bool:
    """Search the live rows (of `only`, if it has any) exactly. Return False if a query cannot be scored.

    If `I` has no columns, `D` gets every row's greater-is-better score instead.
    """
    return scan_span(address, only, np.int64(0), len(only) or len(view(Store, address).data), xq, D, I)


@kernel
def scan_span(address: int, only: Ints, start: int, stop: int, xq: FloatRows, D: FloatRows, I: LongRows) -> bool:
    """The part of a `scan` from its `start`th row to its `stop`th. `D` and `I` hold the results up to `start`."""
    if not scorable(xq):
        return False
    store, k = view(Store, address), I.shape[1]
    # `buffer` holds aligned float32 copies of four rows and then of a group of queries. Each has a spare cache
    # line, because rows of exactly 4 KiB would all compete for the same places in the cache.
    width = -(-store.d // LANES) * LANES + LANES
    most = max(4, min(256, _QUERY_BYTES // (4 * width), _QUERY_BYTES // (8 * k + 8)))
    n_groups = max(-(-len(xq) // most), 1)
    group = min(len(xq), -(-len(xq) // (4 * n_groups)) * 4)  # even groups, since each reads all the rows
    buffer_rows = group + 8 if group >= 3 else 0
    memory = np.zeros(buffer_rows * width + LANES, np.float32)
    buffer = line_aligned(memory)[: buffer_rows * width].reshape(buffer_rows, width)
    scores = np.empty((group + 4, _BLOCK + LANES), np.float32)
    rankings = np.empty((group, k + SPARE), np.int64)
    rows = np.empty(_BLOCK, np.int32)
    for first in range(0, len(xq), max(group, 1)):
        some = xq[first : first + group]
        for query in range(len(some)):
            clear(rankings[query], k)
            if start:
                resume(store, rankings[query], D[first + query], I[first + query])
            for column in range(0, store.d if buffer_rows else 0, LANES):
                save(buffer, (4 + query, column), load_some(F32, some, (query, column), store.d - column))
        count, at, done = _BLOCK, start, start
        while count == _BLOCK:
            count, at = next_live(store, only, at, stop, rows)
            _score_block(store, some, buffer, rows[:count], scores)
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
def normalise(x: FloatRows, out: FloatRows) -> None:
    """Scale each row to unit length. Zero rows stay zero, and rows that cannot be scored stay so."""
    for row in range(len(x)):
        source, target = x[row], out[row]
        squared = product(source, source)
        if squared < 1e-30:  # float32 has lost the small squares
            squared = 0.0
            for value in source:
                squared += np.float64(value) ** 2
        scale = 1 / np.sqrt(squared) if 0 < squared <= MAX_SQUARED_LENGTH else 1.0
        _copy(source, target, scale)


@kernel
def best_keys(scores: FloatRows, k: int, keys: LongRows) -> None:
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
