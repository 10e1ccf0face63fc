"""Narrow the candidates down to the answer: by their coarse copies, then by their vectors.

At each stage a row goes on if its estimate, plus a margin of standard errors, reaches `work.limit`, the `k`th
best score known so far. Rows with the highest such bounds go first, because they raise the limit most.
"""

from typing import Any

import numpy as np

from adapter.kernels.coarse import read_copy
from adapter.kernels.codes import NIBBLE_ERROR, fetch
from adapter.kernels.exact import offer_scores, rows_ahead, score_rows
from adapter.kernels.isa import append
from adapter.kernels.jit import inline, step
from adapter.kernels.query import Search, as_estimate
from adapter.kernels.select import FIRST, LOWEST, cutoff, key_score, take
from adapter.kernels.simd import F32, I32, LANES, load, prefetch

CAPACITY = 4096  # when this many candidates, or finalists, are waiting, they are dealt with
_AHEAD = 32  # copies fetched ahead of the one being read


@inline
def is_seen(search: Search, row: Any) -> bool:
    return search.work.seen[np.uint32(row >> 3)] >> (row & 7) & 1 == 1


@inline
def mark_seen(search: Search, row: Any) -> None:
    search.work.seen[np.uint32(row >> 3)] |= np.uint8(1 << (row & 7))


@step
def rescore(search: Search, q: np.ndarray, rows: np.ndarray) -> None:
    work, k = search.work, search.plan.k
    for row in rows[: rows_ahead(search.store.itemsize)]:
        fetch(search.store.data, row)
    score_rows(search.store, q, rows, work.scores)
    offer_scores(work.winners, k, work.scores, rows)
    work.limit = max(work.limit, as_estimate(work, key_score(work.winners[FIRST + k - 1])))


@step
def settle(search: Search, q: np.ndarray) -> None:
    """Rescore the waiting finalists that may still win."""
    work, fewest = search.work, search.plan.k
    bounds, rows = work.finalist_bounds, work.rescored
    while True:
        floor = np.float32(work.limit)
        level = cutoff(bounds, work.n_finalists, floor, fewest, fewest + fewest // 4)
        taken = take(bounds, work.n_finalists, level, rows)
        for at in range(taken):
            bounds[rows[at]] = -np.inf
            rows[at] = work.finalists[rows[at]]
        rescore(search, q, rows[:taken])
        if not level > floor:
            break
        fewest *= 2
    work.n_finalists = 0


@step
def _check_copies(search: Search, rows: np.ndarray, bounds: np.ndarray) -> None:
    """Make finalists of the `rows` whose coarse copies may reach the limit, or whose `bounds` are infinite."""
    work, copies, k = search.work, search.buckets.copies, search.plan.k
    error_gain = np.float32(search.plan.copy_margin * NIBBLE_ERROR * work.whole_length)
    gain, weight, slack = np.float32(work.whole_scale), np.float32(work.weight), np.float32(work.slack)
    limit, n, lead = np.float32(work.limit), np.uint32(work.n_finalists), min(_AHEAD, len(rows))
    for at in range(-lead, len(rows)):
        if at + lead < len(rows):
            fetch(copies, rows[np.uint32(at + lead)])
            prefetch(copies, (rows[np.uint32(at + lead)], copies.shape[1] - 1))
        if at >= 0:
            product, scale, bias, square = read_copy(copies, rows[at], work.halves, work.whole_sum)
            score, margin = (
                gain * scale * product + weight * bias + np.float32(work.gain) * square,
                error_gain * scale + slack,
            )
            bound = bounds[at] if bounds[at] == np.inf else score + margin
            work.finalists[n], work.finalist_bounds[n], work.finalist_floors[n] = (rows[at], bound, score - margin)
            n = np.uint32(n + (bound >= limit))
    work.n_finalists, work.limit = n, cutoff(work.finalist_floors, np.int64(n), limit, k, k + k // 8)


@step
def _refine_best(search: Search, q: np.ndarray, about: int) -> None:
    """Take the best waiting candidates to their coarse copies or, where there are none, to their vectors."""
    work, fresh = search.work, 0
    bounds, rows, floor = work.candidate_bounds, work.batch, np.float32(work.limit)
    level = cutoff(bounds, work.n_candidates, floor, about, 2 * about)
    for at in range(take(bounds, work.n_candidates, level, rows)):
        place = np.uint32(rows[at])
        row = work.candidates[place]
        rows[fresh], work.batch_bounds[fresh], bounds[place] = row, bounds[place], -np.inf
        fresh += not is_seen(search, row)
        mark_seen(search, row)
    if len(search.buckets.copies):
        _check_copies(search, rows[:fresh], work.batch_bounds)
    else:
        rescore(search, q, rows[:fresh])
    if work.n_finalists >= CAPACITY:
        settle(search, q)
    limit, left = np.float32(work.limit), 0
    for at in range(0, work.n_candidates if level > floor else 0, LANES):
        some, their_rows = load(F32, bounds, at), load(I32, work.candidates, at)
        append(bounds, left, some >= limit, some)
        left = append(work.candidates, left, some >= limit, their_rows)
    work.n_candidates = left


@step
def set_limit(search: Search, q: np.ndarray) -> None:
    """Refine just enough candidates to know a limit."""
    about = search.plan.k + search.plan.k // 4
    while search.work.n_candidates and search.work.limit == LOWEST:
        _refine_best(search, q, about)
        about *= 2


@step
def refine(search: Search, q: np.ndarray) -> None:
    """Refine all the waiting candidates, best first."""
    about = 3 * search.plan.k // 2
    while search.work.n_candidates:
        _refine_best(search, q, about)
        about *= 4
