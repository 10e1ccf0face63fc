"""Find every row that scores above a floor. Scores here are greater-is-better: an L2 distance is negated.

A query with few hits is answered as a search for a few more neighbours than that, and one with many by an
exact scan. A sample of the rows tells which.
"""

from collections.abc import Iterator

import numpy as np

from adapter.kernels.exact import Store, scan
from adapter.kernels.hits import list_above, place_hits
from adapter.kernels.query import Plan
from adapter.kernels.simd import LANES
from adapter.tables.fitted import FittedTables
from adapter.tables.recipe import Effort
from adapter.tables.scratch import LONGEST_ANSWER
from adapter.tables.store import THREAD_WORTHY, are_live
from adapter.threads import in_parts

# Some queries, how many hits each has, and the scores and int32 rows of those hits, query by query.
Hits = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]

_LENGTHS = (48, 256, 768, LONGEST_ANSWER)  # of the answers tried in turn, until a query's hits fit in one
_FULL = 0.75  # an answer with more than this share of hits may have left some out
_ROWS_A_PLACE = 96  # with fewer rows for each place in a longer answer, an exact scan of a batch is quicker
_SAMPLED = 64, 256  # one row in so many is sampled, in a small and in a large index
_PLACES = 1 << 20  # in the answers held at once
_SCORES = 1 << 18  # computed at once, so that they stay in the cache
_QUERIES = 256  # scored in one pass over the rows


def _scored(store: Store, xq: np.ndarray, queries: np.ndarray, floor: float, rows: np.ndarray) -> Iterator[Hits]:
    n, x, no_ranking = len(queries), xq.take(queries, axis=0), np.empty((len(queries), 0), np.int64)
    step = max(min(_SCORES // n, len(rows)), 1)
    scores = np.empty((n, step), np.float32)
    D, I = np.empty(n * step + LANES, np.float32), np.empty(n * step + LANES, np.int32)
    for first in range(0, len(rows), step):
        scan(store.address, these := rows[first : first + step], x, scores, no_ranking)
        if total := list_above(scores, floor, these, counts := np.empty(n, np.int64), D, I):
            yield queries, counts, D[:total].copy(), I[:total].copy()


def exact_hits(store: Store, xq: np.ndarray, queries: np.ndarray, floor: float, rows: np.ndarray) -> list[Hits]:
    """The hits of `xq[queries]` among `rows`, which are live."""
    if len(queries) == 1:
        return list(_scored(store, xq, queries, floor, rows))
    hits: list[Hits] = []
    fewest = max(THREAD_WORTHY // (len(rows) * store.d + 1), _QUERIES // 4)
    in_parts(lambda s: hits.extend([*_scored(store, xq, queries[s], floor, rows)]), len(queries), fewest, _QUERIES)
    return hits


def _expected_hits(store: Store, xq: np.ndarray, floor: float, allowed: np.ndarray | None) -> np.ndarray:
    n = len(store.data if allowed is None else allowed)
    step = _SAMPLED[n >= LONGEST_ANSWER * _ROWS_A_PLACE]
    rows = np.arange(0, n, step, dtype=np.int32) if allowed is None else allowed[::step].copy()
    expected = np.zeros(len(xq), np.int64)
    for queries, counts, _, _ in exact_hits(store, xq, np.arange(len(xq)), floor, rows[are_live(store, rows)]):
        expected[queries] += counts * step
    return expected


def _answers(tables: FittedTables, store: Store, xq: np.ndarray, queries: np.ndarray, plan: Plan) -> Iterator[Hits]:
    """The hits of those `queries` that have room to spare in an answer of the plan's length."""
    k, floor = plan.k, plan.floor
    for first in range(0, len(queries), _PLACES // k):
        some = queries[first : first + _PLACES // k]
        D, I = np.empty((len(some), k), np.float32), np.empty((len(some), k), np.int64)
        tables.follow(plan, store, xq.take(some, axis=0), D, I)
        scores = -D if store.l2 else D
        hit = (scores > floor) & (I >= 0)
        finished = ~(hit[:, int(_FULL * k)] | np.isnan(D[:, 0]))
        hit &= finished[:, None]
        yield some[finished], hit.sum(axis=1)[finished], scores[hit], I[hit].astype(np.int32)


def fitted_hits(
    tables: FittedTables, store: Store, xq: np.ndarray, floor: float, effort: Effort, allowed: np.ndarray | None
) -> tuple[list[Hits], np.ndarray]:
    """The hits that the sketches find, and the queries that have too many. Only `allowed` rows are live."""
    hits: list[Hits] = []
    n, expected = len(store.data if allowed is None else allowed), _expected_hits(store, xq, floor, allowed)
    pending = np.ones(len(xq), bool)
    for k in _LENGTHS:
        if (k > _LENGTHS[0] and k * _ROWS_A_PLACE > n) or not pending.any():
            break
        plan = tables.plan(k, effort, floor)
        for some in _answers(tables, store, xq, (pending & (expected < k)).nonzero()[0], plan):
            hits.append(some)
            pending[some[0]] = False
    return hits, pending.nonzero()[0]


def gathered(hits: list[Hits], n: int, l2: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """FAISS's `lims` for `n` queries, and its scores and the rows in that order."""
    lims = np.zeros(n + 1, np.int64)
    if len(hits) == n == 1:  # the usual call, in few steps
        D, I, lims[1] = hits[0][2], hits[0][3].astype(np.int64), len(hits[0][2])
        return lims.view(np.uint64), 0 - D if l2 else D, I
    for queries, counts, _, _ in hits:
        lims[1:][queries] += counts
    ends = np.add.accumulate(lims, out=lims).copy()
    D, I = np.empty(lims[-1], np.float32), np.empty(lims[-1], np.int64)
    for some in hits:
        place_hits(*some, ends, D, I)
    return lims.view(np.uint64), np.subtract(0, D, out=D) if l2 else D, I
