"""Rehearse queries whose exact answers are known, and note what it would have taken to find each neighbour.

One rehearsal probes through every round. From its notes, any setting can be replayed without searching again.
"""

import numpy as np

from adapter.compiler.jit import inline, kernel, step
from adapter.compiler.record import FloatCubes, FloatRows, Floats, LongCubes, LongRows
from adapter.compiler.simd import F32, LANES, load, save, splat
from adapter.lsh.projection.query import as_estimate
from adapter.lsh.projection.refine_codes import CODE_SCALE, footer
from adapter.lsh.search.cost import probing_work, refining_work
from adapter.lsh.search.plan import GROWTH, groups_for
from adapter.lsh.search.ranking import rank_bucket
from adapter.lsh.search.shortlist import code_allowance, mark_seen
from adapter.lsh.search.signals import later_signals
from adapter.lsh.search.state import Search, view_search
from adapter.lsh.search.steps import begin, choose_buckets, choose_first_buckets, raise_limit, scan_queue
from adapter.lsh.sketches.estimate import bucket_terms, estimates_and_bounds, query_terms, shared_terms
from adapter.lsh.sketches.sketch import sum_entries
from adapter.vectors.select import LOWEST, count_from

_BUCKET, _GROUP, _PLACE = range(3)  # where a sketch is: its place is 16 times its block, plus its lane
PROBING_WORK, REFINING_WORK, COUNTS = range(3)  # what is noted of each round, beside the signals


@step
def _estimate(search: Search, bucket: int, along: float, place: int) -> tuple[float, float]:
    """A sketch's estimate, and its bound with a margin of one standard error."""
    scratch, blocks, centroids = search.scratch, search.stages.buckets.blocks, search.stages.hasher.centroids
    estimator, query, terms = scratch.estimator, scratch.query, scratch.scan.terms[0]
    estimator.margin = 1.0
    bucket_terms(shared_terms(estimator, query), centroids, bucket, along, terms)
    entries = sum_entries(blocks, (place >> 4, place >> 4), estimator.luts, (0, 0))[0]
    estimates, bounds = estimates_and_bounds(blocks, place >> 4, entries, query_terms(estimator, query), terms)
    save(scratch.scan.estimates, 0, estimates)
    save(scratch.scan.bounds, 0, bounds)
    return np.float64(scratch.scan.estimates[place & 15]), np.float64(scratch.scan.bounds[place & 15])


@step
def _note_margins(search: Search, last_score: float, sketches: np.ndarray, margins: np.ndarray) -> None:
    query, buckets = search.scratch.query, search.stages.buckets
    for at in range(len(sketches)):
        bucket, place, limit = sketches[at, _BUCKET], sketches[at, _PLACE], as_estimate(query, last_score)
        if len(buckets.codes):  # a search's limit is the least that the last row's refine code allows it to score
            scale = footer(buckets.codes, buckets.rows[place >> 4, place & 15], CODE_SCALE)
            limit -= code_allowance(search.scratch.shortlist, query) * scale
        along = rank_bucket(search.scratch.ranking, search.stages.hasher, search.scratch.query, bucket)[0]
        estimate, bound = _estimate(search, bucket, along, place)
        margins[at] = (limit - estimate) / (bound - estimate) if limit > estimate else 0


@step
def _note_groups(search: Search, sketches: np.ndarray, probes: np.ndarray) -> None:
    """Note, negated, the probes at which each sketch's group is opened. No group must be open yet."""
    priorities, n = search.scratch.ranking.group_priorities, LANES * len(search.stages.hasher.group_centroids)
    for at in range(len(sketches)):
        rank = count_from(priorities, n, priorities[min(sketches[at, _GROUP], n - 1)])
        probes[at] = -max((rank - groups_for(0)) / (groups_for(1) - groups_for(0)), 1)


@step
def _note_met(search: Search, first_turn: int, sketches: np.ndarray, probes: np.ndarray, round_probes: float) -> None:
    """Note the probes that it took to meet the sketches in the buckets queued from `first_turn` on."""
    ranking = search.scratch.ranking
    priorities, count = ranking.queue_priorities[first_turn:], ranking.n_queued - first_turn
    save(priorities, count, splat(F32, -np.inf))
    for at in range(len(sketches)):
        priority = ranking.queued[sketches[at, _BUCKET]]
        if probes[at] < 0 and priority >= LOWEST:
            needed = max(first_turn - 1 + count_from(priorities, count, priority), -probes[at])
            probes[at] = min(needed, round_probes) if first_turn else 1


@inline
def _all_met(probes: np.ndarray, k: int) -> bool:
    tables, met = len(probes) // k, 0
    for neighbour in range(k):
        found = False
        for table in range(tables):
            found |= probes[tables * neighbour + table] > 0
        met += found
    return met == k


@step
def _rehearse_one(
    search: Search, q: np.ndarray, sketches: np.ndarray, signals: np.ndarray, rounds: np.ndarray, probes: np.ndarray
) -> None:
    plan, scratch, first_turn, counts = search.plan, search.scratch, 0, True
    round_probes = plan.first_probes
    _note_groups(search, sketches, probes)
    choose_first_buckets(search, round_probes)
    for round_ in range(len(rounds)):
        if round_:
            first_turn, round_probes = scratch.ranking.n_queued, GROWTH * round_probes
            choose_buckets(search, round_probes)
        scan_queue(search, q, True, round_probes)
        later_signals(
            scratch.signals, scratch.ranking, search.stages.buckets, scratch.query, round_probes / plan.first_probes
        )
        raise_limit(search, q)
        _note_met(search, first_turn, sketches, probes, round_probes)
        save(signals, (round_, 0), load(F32, scratch.signals.values, 0))
        rounds[round_, PROBING_WORK], rounds[round_, REFINING_WORK] = probing_work(search), refining_work(search)
        rounds[round_, COUNTS] = counts
        # Which rounds count must not depend on the answer, or later rounds would show only the unlucky queries.
        counts &= scratch.signals.n_met_once > 0 or len(probes) == plan.k
        if not counts and _all_met(probes, plan.k):
            return


@kernel
def rehearse_queries(
    addresses: tuple[int, int, int, int],
    xq: FloatRows,
    equal: LongRows,
    last_scores: Floats,
    sketches: LongCubes,
    signals: FloatCubes,
    rounds: FloatCubes,
    probes: FloatRows,
    margins: FloatRows,
) -> None:
    search = view_search(addresses[0], addresses[1], addresses[2], addresses[3])
    for at in range(len(xq)):
        if begin(search, xq[at], np.float64(LOWEST), False):
            shortlist, n = search.scratch.shortlist, 0
            for row in equal[at]:
                shortlist.batch[n], n = row, n + (row >= 0)
            mark_seen(shortlist, n)
            _note_margins(search, last_scores[at], sketches[at], margins[at])
            _rehearse_one(search, xq[at], sketches[at], signals[at], rounds[at], probes[at])
