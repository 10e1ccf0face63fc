"""Scan the sketches in buckets, and make candidates of the rows that may be among the best."""

from typing import Any

import numpy as np

from adapter.compiler.isa import append
from adapter.compiler.jit import inline, step
from adapter.compiler.simd import (
    F32,
    I32,
    LANES,
    bits,
    fma,
    lane_numbers,
    load,
    lowest_bit,
    prefetch,
    read,
    save,
    splat,
    where,
)
from adapter.lsh.projection.codes import fetch
from adapter.lsh.search.estimate import MARGIN, estimate, estimator, measure
from adapter.lsh.search.query import Search
from adapter.lsh.search.shortlist import is_seen, refine
from adapter.lsh.search.work import AGENDA, AHEAD, CAPACITY
from adapter.lsh.sketches.sketch import BIASES, ROWS, sum_entries
from adapter.vectors.select import FIRST, cutoff, key_score, make_key, offer
from adapter.vectors.store import is_live

_BLOCK, _MEASURE, _LEFT = range(3)  # the rows of `Scanning.agenda`


@inline
def _propose(search: Search, n: int, wanted: Any, bounds: Any, block: int) -> int:
    work = search.work
    append(work.shortlist.candidate_bounds, n, wanted, bounds)
    end = append(
        work.shortlist.candidates,
        n,
        wanted,
        load(I32, search.buckets.blocks, (block, len(work.lookup.tables) // 2 + ROWS)),
    )
    if not len(search.store.live):
        return end
    for at in range(n, end):  # at once, so that a removed row's sketch affects nothing
        work.shortlist.candidates[n], work.shortlist.candidate_bounds[n] = (
            work.shortlist.candidates[at],
            work.shortlist.candidate_bounds[at],
        )
        n += is_live(search.store, work.shortlist.candidates[n])
    return n


@inline
def _last_leader(search: Search, n_blocks: int) -> Any:
    """The estimate that a row of the agenda needs in order to lead."""
    work, depth = search.work, search.plan.depth
    last = key_score(work.scanning.leaders[FIRST + depth - 1])
    if search.plan.stop == -np.inf:
        return np.float32(np.inf)  # no doubt will be measured
    if work.probing.n_probed < depth // 2 and not len(
        search.store.live
    ):  # early on, most would only push each other out
        return cutoff(work.scanning.estimates, LANES * n_blocks, last, depth + 1, depth + depth // 2)
    return last


@inline
def _update_leaders(search: Search, at: int, last: float) -> None:
    work, depth, rows_at = search.work, search.plan.depth, len(search.work.lookup.tables) // 2 + ROWS
    better = bits(load(F32, work.scanning.estimates, LANES * at) >= last)
    while better:
        lane, better = lowest_bit(better), better & better - 1
        row = read(np.int32, search.buckets.blocks, (work.scanning.agenda[_BLOCK, at], rows_at + 4 * lane))
        if is_live(search.store, row) and not is_seen(search, row):
            prefetch(search.buckets.homes, (row, 0))
            offer(work.scanning.leaders, depth, make_key(work.scanning.estimates[LANES * at + lane], row))


@step
def _scan_agenda(search: Search, q: np.ndarray, n_blocks: int) -> None:
    """Several short loops, because a processor overlaps their turns far better than those of one long loop."""
    work, blocks, agenda = search.work, search.buckets.blocks, search.work.scanning.agenda
    estimates, bounds = work.scanning.estimates, work.scanning.bounds
    for at in range(n_blocks):
        save(
            estimates,
            LANES * at,
            sum_entries(blocks, agenda[_BLOCK, at], work.lookup.tables, agenda[_BLOCK, at + AHEAD]),
        )
    query = estimator(search)
    for at in range(n_blocks):
        measures = work.scanning.measures[np.uint32(agenda[_MEASURE, at])]
        scores, errors = estimate(search, query, measures, agenda[_BLOCK, at], load(F32, estimates, LANES * at))
        scores = where(lane_numbers() < agenda[_LEFT, at], scores, -np.inf)
        save(estimates, LANES * at, scores)
        save(bounds, LANES * at, fma(errors, measures[MARGIN], scores))
    limit, last = np.float32(work.shortlist.limit), _last_leader(search, n_blocks)
    hits, leading, n_hits, n_leading, n = agenda[_MEASURE], agenda[_LEFT], 0, 0, work.shortlist.n_candidates
    for at in range(n_blocks):
        hits[n_hits] = leading[n_leading] = at
        n_hits += bits(load(F32, bounds, LANES * at) >= limit) != 0
        n_leading += bits(load(F32, estimates, LANES * at) >= last) != 0
    for at in hits[:n_hits]:  # most blocks' row numbers are never read
        prefetch(blocks, (agenda[_BLOCK, np.uint32(at)], len(work.lookup.tables) // 2 + ROWS))
    for at in leading[:n_leading]:
        _update_leaders(search, np.uint32(at), last)
    for at in hits[:n_hits]:
        some = load(F32, bounds, LANES * at)
        n = _propose(search, n, some >= limit, some, agenda[_BLOCK, np.uint32(at)])
    work.shortlist.n_candidates = n
    if n >= CAPACITY:
        refine(search, q)


@inline
def _list_ahead(search: Search, turn: int, start: int, left: int, n_blocks: int) -> None:
    """After the agenda's blocks, list those that will come next, so that they are fetched in time."""
    work, end = search.work, n_blocks + AHEAD
    while True:
        save(work.scanning.agenda, (_BLOCK, n_blocks), lane_numbers() + start)
        n_blocks, turn = n_blocks + max(-(-left // LANES), 0), turn + 1
        if n_blocks >= end or turn >= work.probing.n_queued:
            return
        bucket = np.uint32(work.probing.queue[turn])
        start, left = search.buckets.starts[bucket], search.buckets.counts[bucket]
        prefetch(search.fit.forest.mean_facts, (bucket, 0))


@step
def scan(search: Search, q: np.ndarray, end: int) -> None:
    """Scan the buckets in the queue, from the first not probed up to `end`."""
    work, buckets, n_blocks, n_measures = search.work, search.buckets, 0, 0
    for turn in range(work.probing.n_probed, end):
        bucket = np.uint32(work.probing.queue[turn])
        start = buckets.starts[bucket]
        left: int = np.int64(buckets.counts[bucket])
        work.scanning.n_scanned += left
        while True:  # list up to 16 blocks at a stroke
            measure(search, bucket, work.scanning.measures[n_measures])
            save(work.scanning.agenda, (_BLOCK, n_blocks), lane_numbers() + start)
            save(work.scanning.agenda, (_MEASURE, n_blocks), splat(I32, n_measures))
            save(work.scanning.agenda, (_LEFT, n_blocks), left - (lane_numbers() << 4))
            n_blocks, n_measures = n_blocks + min(-(-left // LANES), LANES), n_measures + (left > 0)
            start, left = start + LANES, left - LANES * LANES
            if n_blocks >= AGENDA or (left <= 0 and turn == end - 1):
                _list_ahead(search, turn, start, left, n_blocks)
                _scan_agenda(search, q, n_blocks)
                n_blocks = n_measures = 0
            if left <= 0:
                break
    work.probing.n_probed = end


@inline
def fetch_bucket(search: Search, bucket: int) -> None:
    start = search.buckets.starts[bucket]
    for block in range(start, start + min(-(-search.buckets.counts[bucket] // LANES), AHEAD)):
        fetch(search.buckets.blocks, block)


@step
def propose_twins(search: Search, bucket: int, word: int) -> None:
    """Make sure that a row equal to the query is rescored. Its bias word is the query's, to the bit."""
    work, buckets = search.work, search.buckets
    for slot in range(0, buckets.counts[bucket], LANES):
        block = buckets.starts[bucket] + slot // LANES
        twins = load(I32, buckets.blocks, (block, len(work.lookup.tables) // 2 + BIASES)) == word
        if work.shortlist.n_candidates < CAPACITY:
            twins = twins & (lane_numbers() < buckets.counts[bucket] - slot)
            work.shortlist.n_candidates = _propose(
                search, work.shortlist.n_candidates, twins, splat(F32, np.inf), block
            )
