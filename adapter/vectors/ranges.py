"""Find every row that scores above a floor, by scoring them all. Scores here are greater-is-better."""

from collections.abc import Iterator

import numpy as np

from adapter.compiler.simd import LANES
from adapter.vectors.blocks import in_blocks, is_brief
from adapter.vectors.exact import scan
from adapter.vectors.hits import list_above, place_hits
from adapter.vectors.metrics import Metric, flipped, is_distance
from adapter.vectors.store import Store, live_rows

# Some queries, how many hits each has, and the scores and int32 rows of those hits, query by query.
Hits = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]

_SCORES = 1 << 18  # computed at once, so that they stay in the cache


def _scored(store: Store, xq: np.ndarray, queries: np.ndarray, floor: float, rows: np.ndarray) -> Iterator[Hits]:
    n, x, no_ranking = len(queries), xq.take(queries, axis=0), np.empty((len(queries), 0), np.int64)
    step = max(min(_SCORES // n, len(rows)), 1)
    scores = np.empty((n, step), np.float32)
    D, I = np.empty(n * step + LANES, np.float32), np.empty(n * step + LANES, np.int32)
    for first in range(0, len(rows), step):
        scan(store.address, these := rows[first : first + step], x, scores, no_ranking)
        if total := list_above(scores, floor, these, counts := np.empty(n, np.int64), D, I):
            yield queries, counts, D[:total].copy(), I[:total].copy()


def exact_hits(
    store: Store, xq: np.ndarray, floor: float, rows: np.ndarray | None = None, queries: np.ndarray | None = None
) -> list[Hits]:
    """The hits of `xq[queries]` among the live `rows`. The defaults are all the queries and all live rows."""
    rows, queries = live_rows(store) if rows is None else rows, np.arange(len(xq)) if queries is None else queries
    if not len(queries):
        return []
    if len(queries) == 1 and is_brief(1, len(rows), store.d):
        return list(_scored(store, xq, queries, floor, rows))
    hits: list[Hits] = []

    def block(some: slice, start: int, stop: int) -> None:
        hits.extend([*_scored(store, xq, queries[some], floor, rows[start:stop])])

    in_blocks(block, len(queries), len(rows), store.d)
    return hits


def gathered(hits: list[Hits], n: int, metric: Metric) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """FAISS's `lims` and `D` for `n` queries, and the row of each hit."""
    lims = np.zeros(n + 1, np.int64)
    if len(hits) == n == 1:  # a single query is the usual call, and needs no sorting
        D, I, lims[1] = hits[0][2], hits[0][3].astype(np.int64), len(hits[0][2])
        return lims.view(np.uint64), flipped(metric, D), I
    for queries, counts, _, _ in hits:
        lims[1:][queries] += counts
    ends = np.add.accumulate(lims, out=lims).copy()
    D, I = np.empty(lims[-1], np.float32), np.empty(lims[-1], np.int64)
    for some in hits:
        place_hits(*some, ends, D, I)
    return lims.view(np.uint64), np.subtract(0, D, out=D) if is_distance(metric) else D, I
