"""Find every row that scores above a floor.

A query with few hits is answered as a search for a few more neighbours than that, and one with many by an
exact scan. A sample of the rows tells which.
"""

from collections.abc import Callable, Iterator

import numpy as np

from adapter.lsh.search.work import LONGEST_ANSWER
from adapter.vectors.metrics import flipped
from adapter.vectors.ranges import Hits, exact_hits
from adapter.vectors.store import Store, are_live

_LENGTHS = (48, 256, 768, LONGEST_ANSWER)  # of the answers tried in turn, until a query's hits fit in one
_FULL = 0.75  # an answer with more than this share of hits may have left some out
_ROWS_A_PLACE = 96  # with fewer rows for each place in a longer answer, an exact scan of a batch is quicker
_SAMPLED = 64, 256  # one row in so many is sampled, in a small and in a large index
_PLACES = 1 << 20  # in the answers held at once

# Fills `D` and `I` for some queries, with rows that score above the floor.
Answer = Callable[[np.ndarray, np.ndarray, np.ndarray], object]


def _expected_hits(store: Store, xq: np.ndarray, floor: float, allowed: np.ndarray | None) -> np.ndarray:
    n = len(store.data if allowed is None else allowed)
    step = _SAMPLED[n >= LONGEST_ANSWER * _ROWS_A_PLACE]
    rows = np.arange(0, n, step, dtype=np.int32) if allowed is None else allowed[::step].copy()
    expected = np.zeros(len(xq), np.int64)
    for queries, counts, _, _ in exact_hits(store, xq, floor, rows[are_live(store, rows)]):
        expected[queries] += counts * step
    return expected


def _answers(answer: Answer, store: Store, xq: np.ndarray, queries: np.ndarray, k: int, floor: float) -> Iterator[Hits]:
    """The hits of those `queries` that have room to spare in an answer of length `k`."""
    for first in range(0, len(queries), _PLACES // k):
        some = queries[first : first + _PLACES // k]
        D, I = np.empty((len(some), k), np.float32), np.empty((len(some), k), np.int64)
        answer(xq.take(some, axis=0), D, I)
        scores = flipped(store.metric, D)
        hit = (scores > floor) & (I >= 0)
        finished = ~(hit[:, int(_FULL * k)] | np.isnan(D[:, 0]))
        hit &= finished[:, None]
        yield some[finished], hit.sum(axis=1)[finished], scores[hit], I[hit].astype(np.int32)


def fitted_hits(answer: Answer, store: Store, xq: np.ndarray, floor: float, allowed: np.ndarray | None) -> list[Hits]:
    """The hits that the sketches find, and those of the queries that have too many for them."""
    hits: list[Hits] = []
    n, expected = len(store.data if allowed is None else allowed), _expected_hits(store, xq, floor, allowed)
    pending = np.ones(len(xq), bool)
    for k in _LENGTHS:
        if (k > _LENGTHS[0] and k * _ROWS_A_PLACE > n) or not pending.any():
            break
        for some in _answers(answer, store, xq, (pending & (expected < k)).nonzero()[0], k, floor):
            hits.append(some)
            pending[some[0]] = False
    return hits + exact_hits(store, xq, floor, allowed, left) if len(left := pending.nonzero()[0]) else hits
