"""Narrow the candidates down to the answer: by their coarse copies, then by their vectors.

At each stage a row goes on if its estimate, plus a margin of standard errors, reaches `Shortlist.limit`, the `k`th
best score known so far. Rows with the highest such bounds go first, because they raise the limit most.
"""

from typing import Any

import numpy as np

from adapter.compiler.isa import append
from adapter.compiler.jit import inline, step
from adapter.compiler.simd import F32, I32, LANES, load, prefetch
from adapter.lsh.projection.coarse import read_copy
from adapter.lsh.projection.codes import NIBBLE_ERROR, fetch
from adapter.lsh.search.query import Search, as_estimate
from adapter.lsh.search.work import CAPACITY
from adapter.vectors.exact import offer_scores, rows_ahead, score_rows
from adapter.vectors.select import FIRST, LOWEST, cutoff, key_score, take

_AHEAD = 32  # copies fetched ahead of the one being read


@inline
def is_seen(search: Search, row: Any) -> bool:
    return search.work.shortlist.seen[np.uint32(row >> 3)] >> (row & 7) & 1 == 1


@inline
def mark_seen(search: Search, row: Any) -> None:
    search.work.shortlist.seen[np.uint32(row >> 3)] |= np.uint8(1 << (row & 7))


@step
def rescore(search: Search, q: np.ndarray, rows: np.ndarray) -> None:
    work, k = search.work, search.plan.k
    for row in rows[: rows_ahead(search.store.codec)]:
        fetch(search.store.data, row)
    score_rows(search.store, q, rows, work.shortlist.scores)
    offer_scores(work.shortlist.winners, k, work.shortlist.scores, rows)
    work.shortlist.limit = max(
        work.shortlist.limit, as_estimate(work, key_score(work.shortlist.winners[FIRST + k - 1]))
    )


@step
def settle(search: Search, q: np.ndarray) -> None:
    """Rescore the waiting finalists that may still win."""
    work, fewest = search.work, search.plan.k
    bounds, rows = work.shortlist.finalist_bounds, work.shortlist.rescored
    while True:
        floor = np.float32(work.shortlist.limit)
        level = cutoff(bounds, work.shortlist.n_finalists, floor, fewest, fewest + fewest // 4)
        taken = take(bounds, work.shortlist.n_finalists, level, rows)
        for at in range(taken):
            bounds[rows[at]] = -np.inf
            rows[at] = work.shortlist.finalists[rows[at]]
        rescore(search, q, rows[:taken])
        if not level > floor:
            break
        fewest *= 2
    work.shortlist.n_finalists = 0


@step
def _check_copies(search: Search, rows: np.ndarray, bounds: np.ndarray) -> None:
    """Make finalists of the `rows` whose coarse copies may reach the limit, or whose `bounds` are infinite."""
    work, copies, k = search.work, search.buckets.copies, search.plan.k
    error_gain = np.float32(search.plan.copy_margin * NIBBLE_ERROR * work.query.whole_length)
    gain, weight, slack = (
        np.float32(work.query.whole_scale),
        np.float32(work.query.weight),
        np.float32(work.query.slack),
    )
    limit, n, lead = np.float32(work.shortlist.limit), np.uint32(work.shortlist.n_finalists), min(_AHEAD, len(rows))
    for at in range(-lead, len(rows)):
        if at + lead < len(rows):
            fetch(copies, rows[np.uint32(at + lead)])
            prefetch(copies, (rows[np.uint32(at + lead)], copies.shape[1] - 1))
        if at >= 0:
            product, scale, bias, square = read_copy(copies, rows[at], work.query.halves, work.query.whole_sum)
            score, margin = (
                gain * scale * product + weight * bias + np.float32(work.query.gain) * square,
                error_gain * scale + slack,
            )
            bound = bounds[at] if bounds[at] == np.inf else score + margin
            work.shortlist.finalists[n], work.shortlist.finalist_bounds[n], work.shortlist.finalist_floors[n] = (
                rows[at],
                bound,
                score - margin,
            )
            n = np.uint32(n + (bound >= limit))
    work.shortlist.n_finalists, work.shortlist.limit = (
        n,
        cutoff(work.shortlist.finalist_floors, np.int64(n), limit, k, k + k // 8),
    )


@step
def _refine_best(search: Search, q: np.ndarray, about: int) -> None:
    """Take the best waiting candidates to their coarse copies or, where there are none, to their vectors."""
    work, fresh = search.work, 0
    bounds, rows, floor = work.shortlist.candidate_bounds, work.shortlist.batch, np.float32(work.shortlist.limit)
    level = cutoff(bounds, work.shortlist.n_candidates, floor, about, 2 * about)
    for at in range(take(bounds, work.shortlist.n_candidates, level, rows)):
        place = np.uint32(rows[at])
        row = work.shortlist.candidates[place]
        rows[fresh], work.shortlist.batch_bounds[fresh], bounds[place] = row, bounds[place], -np.inf
        fresh += not is_seen(search, row)
        mark_seen(search, row)
    if len(search.buckets.copies):
        _check_copies(search, rows[:fresh], work.shortlist.batch_bounds)
    else:
        rescore(search, q, rows[:fresh])
    if work.shortlist.n_finalists >= CAPACITY:
        settle(search, q)
    limit, left = np.float32(work.shortlist.limit), 0
    for at in range(0, work.shortlist.n_candidates if level > floor else 0, LANES):
        some, their_rows = load(F32, bounds, at), load(I32, work.shortlist.candidates, at)
        append(bounds, left, some >= limit, some)
        left = append(work.shortlist.candidates, left, some >= limit, their_rows)
    work.shortlist.n_candidates = left


@step
def set_limit(search: Search, q: np.ndarray) -> None:
    """Refine just enough candidates to know a limit."""
    about = search.plan.k + search.plan.k // 4
    while search.work.shortlist.n_candidates and search.work.shortlist.limit == LOWEST:
        _refine_best(search, q, about)
        about *= 2


@step
def refine(search: Search, q: np.ndarray) -> None:
    """Refine all the waiting candidates, best first."""
    about = 3 * search.plan.k // 2
    while search.work.shortlist.n_candidates:
        _refine_best(search, q, about)
        about *= 4
