"""What a query shows of itself, from which its margin and its misses are predicted.

Some signals are known once the first buckets are chosen. The others come from the *leaders*, the rows with the highest
estimates so far. The strongest is that of capture and recapture: a leader that only one table has met shows that a
table can miss a good row, and so that all of them can. The margin has no say in who leads, so a search shows the same
signals as its rehearsal did.
"""

from typing import Any

import numpy as np

from adapter.arrays import zeroed
from adapter.compiler.isa import append
from adapter.compiler.jit import inline, step
from adapter.compiler.record import Floats, Ints, Record
from adapter.compiler.simd import F32, I32, LANES, load, prefetch, rough_log
from adapter.lsh.hashing.centroids import CENTROID_ERROR, CENTROID_NORMS, RADII, centroid_field, width_of
from adapter.lsh.projection.query import Query
from adapter.lsh.search.ranking import Ranking
from adapter.lsh.search.scan import MOST_AT_ONCE, Scan, block_of, turn_of
from adapter.lsh.sketches.buckets import Buckets
from adapter.vectors.select import LOWEST, cutoff, take

(
    ONE,
    CENTRE_WEIGHT,  # how much of the query lies along the centre
    LOG_NORM,  # of the rest of it
    HIDDEN_SHARE,
    CLOSENESS,  # its greatest cosine with the centroid of one of the first buckets
    HIDDEN_CLOSENESS,  # the hidden parts of close vectors are close too, which the sketches cannot see
    LOG_PROBES,  # over those of the first round
    LOG_PROBES_SQUARED,
    LOG_MET_ONCE,  # the share of the leaders that the next table has not met
    LOG_MET_LATE,  # the share of the leaders that were met in the last round
    LOG_DROP,  # how far the priorities have fallen below those of the leaders' buckets
    LEADERS_CLOSENESS,  # the query's greatest cosine with the centroid of a leader's bucket
) = range(N_SIGNALS := 12)
N_FIRST_SIGNALS = LOG_PROBES  # those that need no leaders
MOST_LEADERS = 1024


class Signals(Record):
    values: Floats  # one whole vector
    estimates: Floats  # for each leader, its estimate,
    blocks: Ints  # its block,
    turns: Ints  # and 16 times the place in the queue of that block's bucket, plus its lane
    places: Ints
    wanted: int = 0  # the number of leaders to keep
    n_leaders: int = 0
    level: float = 0.0  # the estimate that a row needs in order to lead
    spread: float = 0.0  # what a standard deviation adds to the score of a bucket's farthest row
    is_tight: int = 0  # whether the first buckets' radii are mostly the rounding of their centroids
    n_met_once: int = 0


def new_signals() -> Signals:
    leaders = dict.fromkeys(["estimates", "blocks", "turns"], 4 * MOST_LEADERS + 2 * LANES)
    return zeroed(Signals, values=LANES, places=MOST_AT_ONCE + 2 * LANES, **leaders)


@inline
def _cosine(query: Query, along: float) -> float:
    return min(max(along / max(query.whole_norm, 1e-30), -1), 1)


@step
def first_signals(signals: Signals, ranking: Ranking, centroids: np.ndarray, query: Query, wanted: int) -> None:
    """Start afresh, once the first buckets are queued behind the overflow."""
    values, along, radii, norms = signals.values, np.float32(LOWEST), 0.0, 0.0
    for turn in range(1, ranking.n_queued):
        along = max(along, ranking.queue_alongs[turn])
        radii += max(centroid_field(centroids, ranking.queue[turn], RADII), 0)
        norms += centroid_field(centroids, ranking.queue[turn], CENTROID_NORMS)
    values[ONE], values[CENTRE_WEIGHT], values[LOG_NORM] = 1, query.weight, rough_log(query.whole_norm + 0.01)
    values[HIDDEN_SHARE], values[CLOSENESS] = _cosine(query, query.hidden_norm), _cosine(query, along)
    values[HIDDEN_CLOSENESS] = values[HIDDEN_SHARE] * values[CLOSENESS] * abs(values[CLOSENESS])
    signals.spread = radii / (ranking.n_queued - 1) * query.whole_norm / np.sqrt(width_of(centroids)) + 1e-37
    signals.is_tight = radii < 2 * CENTROID_ERROR * norms
    signals.wanted, signals.n_leaders, signals.level = wanted, 0, LOWEST


@inline
def _keep(out: np.ndarray, cls: Any, at: int, kept: int, flags: Any) -> int:
    return append(out, kept, flags, load(cls, out, at))


@step
def _trim(signals: Signals) -> None:
    """Keep about as many leaders as are wanted."""
    level = cutoff(signals.estimates, signals.n_leaders, signals.level, signals.wanted, signals.wanted * 3 // 2)
    kept = 0
    for at in range(0, signals.n_leaders, LANES):
        flags = load(F32, signals.estimates, at) >= level
        _keep(signals.turns, I32, at, kept, flags)
        _keep(signals.blocks, I32, at, kept, flags)
        kept = _keep(signals.estimates, F32, at, kept, flags)
    signals.n_leaders, signals.level = min(kept, 2 * signals.wanted), level  # any number of rows may tie


@step
def add_leaders(signals: Signals, scan: Scan, buckets: Buckets, n_hits: int) -> None:
    """Take in the best rows of a scan's hits. Those in the overflow say nothing about the tables."""
    wanted, first, n = signals.wanted, 0, signals.n_leaders
    while first < n_hits and turn_of(scan, first) == 0:
        first += 1
    estimates, count = scan.estimates[LANES * first :], LANES * (n_hits - first)
    signals.level = level = cutoff(estimates, count, signals.level, wanted, wanted * 3 // 2)
    for place in signals.places[: min(take(estimates, count, level, signals.places), 2 * wanted)]:
        hit = first + (place >> 4)
        signals.estimates[n], signals.turns[n] = estimates[np.uint32(place)], turn_of(scan, hit) << 4 | place & 15
        prefetch(buckets.rows, (block_of(scan, hit), LANES))
        signals.blocks[n], n = block_of(scan, hit), n + 1
    signals.n_leaders = n
    if n > wanted * 3 // 2:
        _trim(signals)


@step
def later_signals(signals: Signals, ranking: Ranking, buckets: Buckets, query: Query, probes: float) -> None:
    """Read the leaders, after `probes` times the first round's buckets. Missing ones count as met once and late."""
    f32, missing = np.float32, max(signals.wanted - signals.n_leaders, 0)
    level, last_level = f32(ranking.level), f32(ranking.last_level)
    once, late, drop, along = missing, missing, 0.0, f32(LOWEST)
    for at in range(signals.n_leaders):
        next_bucket = buckets.rows[np.uint32(signals.blocks[at]), LANES + (signals.turns[at] & 15)]
        turn, other = np.uint32(signals.turns[at] >> 4), ranking.queued[np.uint32(next_bucket)]
        priority, along = max(ranking.queue_priorities[turn], other), max(along, ranking.queue_alongs[turn])
        once, late, drop = once + (other < LOWEST), late + (priority < last_level), drop + max(priority - level, f32(0))
    values, count = signals.values, signals.n_leaders + missing
    values[LOG_PROBES] = rough_log(probes)
    values[LOG_PROBES_SQUARED] = values[LOG_PROBES] ** 2 / 4
    values[LOG_MET_ONCE], values[LOG_MET_LATE] = rough_log((once + 1) / count), rough_log((late + 1) / count)
    values[LOG_DROP], values[LEADERS_CLOSENESS] = (
        rough_log(min(drop / count / signals.spread, 1e3) + 0.1),
        _cosine(query, along),
    )
    signals.n_met_once = once
