"""One query's working state, and how it is set up."""

from typing import NamedTuple

import numpy as np

from adapter.kernels.buckets import Buckets, Fit
from adapter.kernels.coarse import FOOTER, split_point
from adapter.kernels.exact import Store, load_some
from adapter.kernels.forest import hash_point
from adapter.kernels.frame import BIAS, HIDDEN_LENGTH, LENGTH, SCALE, SUM, dot, encode
from adapter.kernels.jit import inline, step
from adapter.kernels.record import Bytes, FloatRows, Floats, Int8Rows, Int8s, Ints, Longs, Record
from adapter.kernels.select import LOWEST, clear
from adapter.kernels.simd import F32, I32, LANES, LINE, U8, fma, save, splat, total
from adapter.kernels.sketch import build_tables

UNSEEN = np.iinfo(np.int32).max  # a bucket's turn before its mean is measured
MEASURED = UNSEEN - 1  # ... and from then until it is probed
BASE, ALONG, ACROSS, SLACK = range(4)  # columns of `Work.measures`
# Rounding the query and a row to int8 can move a score by this share of their lengths' product, even
# when they are nearly equal.
_ROUNDING = 2e-4


class Plan(Record):
    """How hard to search."""

    k: int
    depth: int  # how many of the best rows met so far are tracked
    probes: int  # a fixed number of buckets, or 0
    stop: float  # with no fixed number, stop when the doubt falls below this; -inf scans a whole table
    closeness: float  # that of a typical stored row
    near_margin: float  # standard errors allowed a sketch's estimate, for a query like the stored rows
    far_margin: float  # ... for a query unlike them
    copy_margin: float  # ... a coarse copy's estimate
    floor: float  # only rows with a greater-is-better score above this are wanted


class Work(Record):
    """Scratch space for one query at a time.

    Estimates are in the units of `frame.py`, times `gain`, which brings them near the length of a stored row.
    """

    spare: Floats
    point: Int8s
    shifted: Int8s
    halves: Int8Rows
    facts: Floats
    sums: Ints
    tables: Bytes
    own: Ints  # the query's bucket in each table
    turns: Ints  # for each bucket, how many were probed before it
    measures: FloatRows  # for each measured bucket: the query's product with the mean, and its parts
    guesses: Floats  # for each bucket not yet measured, its priority from its sketch
    priorities: Floats  # of the measured buckets
    measured: Ints
    queue: Ints  # buckets in the order probed
    places: Ints
    candidate_bounds: Floats  # rows that their sketches could not rule out
    candidates: Ints
    finalist_bounds: Floats  # rows that their coarse copies could not rule out
    finalists: Ints
    batch: Ints
    rescored: Ints
    scores: Floats
    seen: Bytes  # a bit for each row that was a candidate
    leaders: Longs  # a ranking by estimate
    winners: Longs  # a ranking by exact score
    n_measured: int = 0
    n_probed: int = 0
    n_candidates: int = 0
    n_finalists: int = 0
    gain: float = 0.0
    exact_gain: float = 0.0  # with `exact_start`, turns an exact score into the units of an estimate
    exact_start: float = 0.0
    scale: float = 0.0  # of the point's bytes
    length: float = 0.0
    weight: float = 0.0  # of a row's bias
    own_bias: float = 0.0  # the bias that the query would have as a stored row
    table_step: float = 0.0
    table_start: float = 0.0
    halves_sum: float = 0.0
    slack: float = 0.0  # for rounding in exact scores
    spread: float = 0.0  # turns a bucket's radius into the spread of its rows' scores
    closeness: float = 0.0  # the best cosine with a bucket's mean
    margin: float = 0.0
    limit: float = 0.0  # a row that cannot reach this is not wanted


class Search(NamedTuple):
    store: Store
    fit: Fit
    buckets: Buckets
    plan: Plan
    work: Work


@inline
def as_estimate(work: Work, score: float) -> float:
    """An exact score in the units of an estimate, rounded down."""
    if score <= LOWEST:
        return LOWEST  # type: ignore[return-value]
    return max((score + work.exact_start) * work.exact_gain - work.slack, LOWEST)  # type: ignore[type-var]


@inline
def _product(a: np.ndarray, b: np.ndarray) -> float:
    sums = splat(F32, 0)
    for at in range(0, len(a), LANES):
        sums = fma(load_some(F32, a, at, len(a) - at), load_some(F32, b, at, len(a) - at), sums)
    return np.float64(total(sums))


@step
def begin(search: Search, q: np.ndarray) -> bool:
    """Hash the query and build its tables. Return False if every row has the same score."""
    fit, plan, work = search.fit, search.plan, search.work
    frame, facts = fit.frame, work.facts
    encode(frame, q, 1.0, work.spare, work.point, facts)
    hash_point(fit.forest, work.point, facts, work.spare[: frame.width], work.shifted, work.own)
    work.own_bias = facts[BIAS]
    length = np.hypot(np.float64(facts[LENGTH]), np.float64(facts[HIDDEN_LENGTH]))
    if frame.l2:
        weight, reach = 1.0, length + fit.mean_length
        work.exact_start, rounding = -2.0 * facts[BIAS], length * length
    else:
        weight = centre = _product(frame.centre, frame.axis)
        along = _product(q, frame.axis)
        if abs(along - centre) > 0.3 * length:  # take out as much of the centre as the query holds
            weight = along
            encode(frame, q, along / centre, work.spare, work.point, facts)
            length = np.hypot(np.float64(facts[LENGTH]), np.float64(facts[HIDDEN_LENGTH]))
        reach = length + abs(weight)
        work.exact_start, rounding = -along * centre, reach * centre
    if reach == 0:
        return False
    work.gain = 1 / reach
    work.exact_gain = work.gain / 2 if frame.l2 else work.gain
    work.scale, work.length, work.weight = facts[SCALE] / reach, length / reach, weight / reach
    work.slack = 1e-6 * rounding / reach
    step, start = build_tables(work.point, work.sums, work.tables)
    work.table_step, work.table_start = step * work.scale, start * work.scale
    if len(search.buckets.copies):
        work.halves_sum = split_point(work.point, search.buckets.copies.shape[1] - FOOTER, work.halves)
    for at in range(0, len(work.turns), LANES):
        save(work.turns, at, splat(I32, UNSEEN))
    for at in range(0, len(search.buckets.homes) // 8 + 1, LINE):
        save(work.seen, at, splat(U8, 0))
    clear(work.leaders, plan.depth)
    clear(work.winners, plan.k)
    work.n_measured = work.n_probed = work.n_candidates = work.n_finalists = 0
    work.margin, work.limit = plan.far_margin, as_estimate(work, plan.floor)
    return True


@inline
def measure(search: Search, bucket: int) -> None:
    """Multiply the query by a bucket's mean, unless that is done."""
    work, forest = search.work, search.fit.forest
    if work.turns[bucket] == UNSEEN:
        work.turns[bucket] = MEASURED
        length = forest.mean_facts[bucket, LENGTH]
        base = (
            work.scale
            * forest.mean_facts[bucket, SCALE]
            * dot(forest.means, bucket, work.point, work.facts[SUM])
        )
        along = base / length if length else 0.0
        # The tables' own rounding adds up to a quarter of a step to each dimension.
        across = np.sqrt(max(work.length**2 - along**2, 0) + work.table_step**2 * len(work.tables) / 256)
        row = work.measures[bucket]
        row[BASE], row[ALONG], row[ACROSS], row[SLACK] = base, along, across, _ROUNDING * length * work.length
