"""Find the best `k` rows by scoring them all, in parallel over the queries."""

from collections.abc import Iterator

import numpy as np

from adapter.compiler.simd import LANES
from adapter.vectors import exact
from adapter.vectors.blocks import in_blocks, is_brief
from adapter.vectors.metrics import flipped, padding
from adapter.vectors.screen import WORTH_PASSING, screen_span
from adapter.vectors.store import Store, live_rows

ALL_ROWS = np.zeros(0, np.int32)  # `exact.scan` takes an empty list of rows to mean all of them
_LONGEST_RANKING = 128  # for more neighbours than this, selecting from all the scores is quicker
_SCORES = 1 << 23  # held at once, where all are needed
_FEWEST_SCREENED = 64  # queries. With fewer, rounding the rows costs more than the screen saves.


def _all_scores(store: Store, xq: np.ndarray, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """For a few queries at a time: the number of the first, and the scores of `rows` with 16 spare columns."""
    group = max(_SCORES // len(rows), 16)
    for first in range(0, len(xq), group):
        some = xq[first : first + group]
        scores = np.empty((len(some), len(rows) + LANES), np.float32)
        _scan(store, some, scores, np.empty((len(some), 0), np.int64), rows)
        yield first, scores


def _scan(store: Store, xq: np.ndarray, D: np.ndarray, I: np.ndarray, rows: np.ndarray) -> bool:
    n_rows = len(rows) or len(store.data)
    if is_brief(len(xq), n_rows, store.d) or not n_rows:
        return exact.scan_span(store.address, rows, 0, n_rows, xq, D, I)
    if not exact.scorable(xq):
        return False
    # Of the first `n` rows, about `k / n` beat the `k`th best so far, and a few times as many pass the screen.
    first_screened = int(4 * I.shape[1] / WORTH_PASSING) if I.shape[1] and store.d > LANES else n_rows
    next_tries: dict[int, int] = {}  # for each group of queries that the screen has failed, where to try it again

    def block(some: slice, start: int, stop: int) -> None:
        arrays = xq[some], D[some], I[some]
        while start < stop:
            plain_until = next_tries.get(some.start, first_screened) if len(arrays[0]) >= _FEWEST_SCREENED else stop
            if start < plain_until:
                exact.scan_span(store.address, rows, start, start := min(plain_until, stop), *arrays)
            elif (start := screen_span(store, rows, start, stop, *arrays)) < stop:
                next_tries[some.start] = 4 * start

    in_blocks(block, len(xq), n_rows, store.d)
    return True


def search_exactly(store: Store, xq: np.ndarray, D: np.ndarray, I: np.ndarray, rows: np.ndarray | None = None) -> bool:
    """Fill FAISS's `D`, and `I` with the best live rows. `rows`, live and ascending int32, restricts the search.

    Return False if a query cannot be scored.
    """
    k = I.shape[1]
    if k <= _LONGEST_RANKING and (rows is None or len(rows)):
        return _scan(store, xq, D, I, ALL_ROWS if rows is None else rows)
    if not exact.scorable(xq):
        return False
    rows = live_rows(store) if rows is None else rows
    found = min(k, len(rows))
    D[:, found:], I[:, found:] = padding(store.metric), -1
    for first, scores in _all_scores(store, xq, rows) if found else ():
        keys = np.empty((len(scores), 2 * found + found // 8), np.int64)
        exact.best_keys(scores, found, keys)
        columns = np.sort(keys)[:, :found] & 0xFFFFFFFF
        best, some = np.take_along_axis(scores, columns, 1), slice(first, first + len(scores))
        D[some, :found], I[some, :found] = flipped(store.metric, best), rows[columns]
    return True
