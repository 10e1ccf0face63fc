"""Find every row that scores above a floor, by searches for a few more neighbours than there are hits.

A query is searched for ever longer answers until one has room to spare. One with too many hits is scanned exactly.
"""

from collections.abc import Callable, Iterator

import numpy as np

from adapter.lsh.search.answering import GIVEN_UP
from adapter.lsh.search.shortlist import LONGEST_ANSWER
from adapter.vectors.metrics import flipped
from adapter.vectors.ranges import Hits, exact_hits
from adapter.vectors.store import Store, are_live

_LENGTHS = (16, 48, 128, 384, 1024, LONGEST_ANSWER)  # of the answers
_FULL = 0.75  # an answer with more than this share of hits may have left some out
_SAMPLED = 256  # one row in so many is scored, to tell how long an answer a query with many hits needs
_PLACES = 1 << 20  # in the answers held at once

Answer = Callable[[np.ndarray, np.ndarray, np.ndarray], object]  # fills `D` and `I` for some queries
Answerer = Callable[[int, float], Answer | None]  # for a length and a floor; None if an exact scan is quicker


def _expected_hits(
    store: Store, xq: np.ndarray, floor: float, allowed: np.ndarray | None, queries: np.ndarray
) -> np.ndarray:
    rows = np.arange(0, len(store.data), _SAMPLED, dtype=np.int32) if allowed is None else allowed[::_SAMPLED].copy()
    expected = np.zeros(len(xq), np.int64)
    for some, counts, _, _ in exact_hits(store, xq, floor, rows[are_live(store, rows)], queries):
        expected[some] += counts * _SAMPLED
    return expected


def _answers(
    answer: Answer, store: Store, xq: np.ndarray, queries: np.ndarray, k: int, floor: float
) -> Iterator[tuple[Hits, np.ndarray]]:
    """The hits of those `queries` that have room to spare in an answer of length `k`, and the queries given up."""
    for first in range(0, len(queries), _PLACES // k):
        some = queries[first : first + _PLACES // k]
        D, I = np.zeros((len(some), k), np.float32), np.empty((len(some), k), np.int64)
        answer(xq.take(some, axis=0), D, I)
        scores, given_up = flipped(store.metric, D), I[:, -1] == GIVEN_UP
        hit = (scores > floor) & (I >= 0)
        finished = ~(hit[:, int(_FULL * k)] | given_up)
        hit &= finished[:, None]
        yield (some[finished], hit.sum(axis=1)[finished], scores[hit], I[hit].astype(np.int32)), some[given_up]


def fitted_hits(
    answerer: Answerer, store: Store, xq: np.ndarray, floor: float, allowed: np.ndarray | None
) -> list[Hits]:
    hits: list[Hits] = []
    pending, expected = np.ones(len(xq), bool), np.zeros(len(xq))
    for k in _LENGTHS:
        # With few hits, most lie at the floor itself, and the margins were not measured on such answers.
        if (answer := answerer(k, floor if k > _LENGTHS[0] else -np.inf)) is None:
            break
        if k == _LENGTHS[3]:
            expected = np.maximum(expected, _expected_hits(store, xq, floor, allowed, pending.nonzero()[0]))
        for some, given_up in _answers(answer, store, xq, (pending & (expected < k)).nonzero()[0], k, floor):
            hits.append(some)
            pending[some[0]], expected[given_up] = False, np.inf
        if not pending.any():
            return hits
    return hits + exact_hits(store, xq, floor, allowed, pending.nonzero()[0])
