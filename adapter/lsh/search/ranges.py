"""Find every row that scores above a floor, by searches for a few more neighbours than there are hits.

A query is searched for ever longer answers until one has room to spare. One with too many hits is scanned exactly.
"""

from collections.abc import Callable

import numpy as np

from adapter.lsh.search.hits import DONE, keep_hits
from adapter.lsh.search.shortlist import LONGEST_ANSWER
from adapter.vectors.metrics import flipped
from adapter.vectors.ranges import Hits, exact_hits
from adapter.vectors.store import Store, are_live

_LENGTHS = (16, 48, 128, 384, 1024, LONGEST_ANSWER)  # of the answers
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


def _hits(
    answer: Answer, store: Store, xq: np.ndarray, some: np.ndarray, k: int, floor: float, needed: np.ndarray
) -> Hits:
    """The hits of those queries among `some` that have room to spare in an answer of length `k`."""
    D, I = np.empty((len(some), k), np.float32), np.empty((len(some), k), np.int64)
    answer(xq.take(some, axis=0), D, I)
    counts, scores, rows = np.empty(len(some), np.int64), np.empty(D.size, np.float32), np.empty(D.size, np.int32)
    total = keep_hits(some, D, I, flipped(store.metric, 1.0), floor, needed, counts, scores, rows)
    return some, counts, scores[:total].copy(), rows[:total].copy()


def fitted_hits(
    answerer: Answerer, store: Store, xq: np.ndarray, floor: float, allowed: np.ndarray | None
) -> list[Hits]:
    hits: list[Hits] = []
    pending, needed = np.arange(len(xq)), np.zeros(len(xq), np.float32)  # the length of answer that is expected to do
    for k in _LENGTHS:
        # With few hits, most lie at the floor itself, and the margins were not measured on such answers.
        if (answer := answerer(k, floor if k > _LENGTHS[0] else -np.inf)) is None:
            break
        if k == _LENGTHS[3]:
            needed += _expected_hits(store, xq, floor, allowed, pending)
        # The sample is rough, and after the longest answer comes a scan of every row.
        queries = pending[needed[pending] < (k if k < LONGEST_ANSWER else 2 * k)] if hits else pending
        for first in range(0, len(queries), _PLACES // k):
            hits.append(_hits(answer, store, xq, queries[first : first + _PLACES // k], k, floor, needed))
        if not len(pending := (needed != DONE).nonzero()[0]):
            return hits
    return hits + exact_hits(store, xq, floor, allowed, pending)
