"""Narrow the rows of the probed buckets down to the answer: sketches, then coarse copies, then vectors.

At each stage a row goes on if its estimate, plus a margin of standard errors, reaches `work.limit`, the `k`th
best score known so far. Rows with the highest such bounds go first, because they raise the limit most.
"""

from typing import Any

import numpy as np

from adapter.kernels.coarse import COPY_BIAS, COPY_ERROR, FACTOR, TILT, copy_product, footer
from adapter.kernels.exact import is_live, offer_scores, score_rows
from adapter.kernels.forest import fetch
from adapter.kernels.frame import HIDDEN_LENGTH
from adapter.kernels.isa import append
from adapter.kernels.jit import inline, step
from adapter.kernels.query import ACROSS, ALONG, BASE, SLACK, Search, as_estimate, measure
from adapter.kernels.select import FIRST, cutoff, key_score, make_key, offer, take
from adapter.kernels.simd import F32, I32, LANES, fma, lane_numbers, load, prefetch, splat
from adapter.kernels.sketch import BIASES, ERROR, FACTORS, HIDDEN, ROWS, hidden_ratio, sum_entries, unpack

CAPACITY = 4096  # candidates, or finalists, that wait at once
_AHEAD = 6  # blocks fetched ahead of the one being scanned
_HIDDEN_ERROR = 1.5  # masked-out dimensions vary together, so their product varies more than chance


@inline
def estimator(search: Search) -> Any:
    """What `estimate` needs of the query, ready to stay in registers."""
    work, dropped = search.work, max(len(search.fit.frame.dropped), 1)
    hidden_error = _HIDDEN_ERROR * work.facts[HIDDEN_LENGTH] * work.gain / np.sqrt(dropped)
    step, start, weight = np.float32(work.table_step), np.float32(work.table_start), np.float32(work.weight)
    return step, start, weight, np.float32(hidden_ratio(work.facts)), np.float32(hidden_error)


@inline
def estimate(search: Search, query: Any, bucket: int, block: int, ahead: int) -> Any:
    """The scores of a block's rows, and their standard errors."""
    step, start, weight, ratio, hidden_error = query
    blocks, measures, fields = search.buckets.blocks, search.work.measures, len(search.work.tables) // 2
    signs = fma(sum_entries(blocks, block, search.work.tables, ahead), step, start)
    factor, tilt = unpack(blocks, block, fields + FACTORS)
    product = fma(
        signs, factor, fma(tilt, measures[np.uint32(bucket), ALONG], measures[np.uint32(bucket), BASE])
    )
    error = factor * (np.float32(ERROR) * measures[np.uint32(bucket), ACROSS])
    if search.fit.frame.hidden:  # expect the masked-out parts to have the same cosine as the kept ones
        hidden, ratios = unpack(blocks, block, fields + HIDDEN)
        growth = fma(ratios, ratio, 1)
        product, error = product * growth, fma(hidden, hidden_error, error * growth * 0.7)
    return fma(load(F32, blocks, (block, fields + BIASES)), weight, product), error


@inline
def _propose(search: Search, n: int, wanted: Any, bounds: Any, block: int) -> int:
    work, rows = search.work, load(I32, search.buckets.blocks, (block, len(search.work.tables) // 2 + ROWS))
    append(work.candidate_bounds, n, wanted, bounds)
    return append(work.candidates, n, wanted, rows)


@step
def scan(search: Search, q: np.ndarray, queue: np.ndarray) -> None:
    """Make candidates of the rows in measured buckets that may reach the limit."""
    work, starts, counts = search.work, search.buckets.starts, search.buckets.counts
    query, margin, limit, n = (
        estimator(search),
        np.float32(work.margin),
        np.float32(work.limit),
        work.n_candidates,
    )
    following = ahead = ahead_end = 0  # a second walk over the blocks, `_AHEAD` in front
    lead = _AHEAD
    for bucket in queue:
        slack, left = work.measures[bucket, SLACK], counts[bucket]
        for block in range(starts[bucket], starts[bucket] + -(-left // LANES)):
            while True:
                ahead += 1
                if ahead >= ahead_end and following < len(queue):
                    ahead = starts[queue[following]]
                    ahead_end, following = ahead + -(-counts[queue[following]] // LANES), following + 1
                if lead == 0:
                    break
                fetch(search.buckets.blocks, ahead)
                lead -= 1
            score, error = estimate(search, query, bucket, block, min(ahead, ahead_end - 1))
            bounds = fma(error, margin, score + slack)
            n = _propose(search, n, (bounds >= limit) & (lane_numbers() < left), bounds, block)
            left -= LANES
            if n >= CAPACITY:
                work.n_candidates = n
                refine(search, q)
                limit, n = np.float32(work.limit), 0
    work.n_candidates = n


@step
def propose_twins(search: Search, bucket: int) -> None:
    """Make sure that a row equal to the query is rescored. Its bias is the query's, to the bit."""
    work, buckets = search.work, search.buckets
    for first in range(0, buckets.counts[bucket], LANES):
        block = buckets.starts[bucket] + first // LANES
        twins = load(F32, buckets.blocks, (block, len(work.tables) // 2 + BIASES)) == work.own_bias
        if work.n_candidates < CAPACITY - LANES:
            twins = twins & (lane_numbers() < buckets.counts[bucket] - first)
            work.n_candidates = _propose(search, work.n_candidates, twins, splat(F32, np.inf), block)


@inline
def mark_seen(search: Search, row: Any) -> bool:
    """Note that `row` was a candidate, and return whether it is the first time."""
    seen, byte, bit = search.work.seen, np.uint32(row >> 3), np.uint8(1 << (row & 7))
    before = seen[byte]
    seen[byte] = before | bit
    return before & bit == 0


@inline
def _lead(search: Search, score: float, row: int) -> None:
    work = search.work
    offer(work.leaders, search.plan.depth, make_key(score, row))
    work.limit = max(work.limit, key_score(work.leaders[FIRST + search.plan.k - 1]))


@step
def rescore(search: Search, q: np.ndarray, rows: np.ndarray) -> None:
    work = search.work
    score_rows(search.store, q, rows, work.scores)
    offer_scores(work.winners, search.plan.k, work.scores, rows)


@step
def _check_copies(search: Search, q: np.ndarray, places: np.ndarray) -> None:
    """Make finalists of the candidates at `places` whose coarse copies may reach the limit."""
    work, homes, copies = search.work, search.buckets.homes, search.buckets.copies
    if work.n_finalists + len(places) > CAPACITY:
        settle(search, q)
    for at in range(-_FETCHED, len(places)):
        if at + _FETCHED < len(places):
            row = work.candidates[places[at + _FETCHED]]
            fetch(copies, row)
            prefetch(copies, (row, copies.shape[1] - 1))
            prefetch(homes, (row, 0))
        if at < 0:
            continue
        row, certain = work.candidates[places[at]], work.candidate_bounds[places[at]] == np.inf
        measure(search, homes[row, 0])
        measures = work.measures[homes[row, 0]]
        score = (
            measures[BASE]
            + work.weight * footer(copies, row, COPY_BIAS)
            + measures[ALONG] * footer(copies, row, TILT)
        )
        score += (
            work.scale * footer(copies, row, FACTOR) * copy_product(copies, row, work.halves, work.halves_sum)
        )
        error = footer(copies, row, COPY_ERROR) * measures[ACROSS]
        bound = np.inf if certain else score + search.plan.copy_margin * error + measures[SLACK]
        work.finalists[work.n_finalists], work.finalist_bounds[work.n_finalists] = row, bound
        work.n_finalists += bound >= work.limit
        # The best of many estimates errs high, so the limit comes from lowered ones.
        _lead(search, score - 0.5 * error - measures[SLACK], row)


_FETCHED = 12


@step
def refine(search: Search, q: np.ndarray) -> None:
    """Take the waiting candidates to their coarse copies or, where there are none, to their vectors."""
    work, fewest = search.work, search.plan.depth
    bounds, places = work.candidate_bounds, work.batch
    while True:
        floor = np.float32(work.limit)
        level = cutoff(bounds, work.n_candidates, floor, fewest, 2 * fewest)
        taken, fresh = take(bounds, work.n_candidates, level, places), 0
        for at in range(taken):
            place = places[at]
            row = work.candidates[place]
            if mark_seen(search, row) & is_live(search.store, row):
                places[fresh], fresh = place, fresh + 1
            else:
                bounds[place] = -np.inf
        if len(search.buckets.copies):
            _check_copies(search, q, places[:fresh])
        else:
            for at in range(fresh):
                work.rescored[at] = work.candidates[places[at]]
            rescore(search, q, work.rescored[:fresh])
            for at in range(fresh):
                _lead(search, as_estimate(work, work.scores[at]), work.rescored[at])
        if level == floor:
            break
        for at in range(fresh):
            bounds[places[at]] = -np.inf
        fewest *= 2
    work.n_candidates = 0


@step
def settle(search: Search, q: np.ndarray) -> None:
    """Rescore the waiting finalists that may still win."""
    work, fewest = search.work, search.plan.k
    bounds, rows = work.finalist_bounds, work.rescored
    while True:
        work.limit = max(work.limit, as_estimate(work, key_score(work.winners[FIRST + search.plan.k - 1])))
        floor = np.float32(work.limit)
        level = cutoff(bounds, work.n_finalists, floor, fewest, fewest + fewest // 4)
        taken = take(bounds, work.n_finalists, level, rows)
        for at in range(taken):
            bounds[rows[at]] = -np.inf
            rows[at] = work.finalists[rows[at]]
        for at in range(min(taken, 4)):
            fetch(search.store.data, rows[at])
        rescore(search, q, rows[:taken])
        if level == floor:
            break
        fewest *= 2
    work.n_finalists = 0
