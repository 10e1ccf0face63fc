"""One query's working state, and how it is set up."""

from typing import NamedTuple

import numpy as np

from adapter.kernels.buckets import Buckets, Fit
from adapter.kernels.coarse import split_bytes
from adapter.kernels.exact import Store, load_some
from adapter.kernels.forest import hash_point
from adapter.kernels.frame import LENGTH, SCALE, SQUARE, encode, fold_query
from adapter.kernels.jit import inline, step
from adapter.kernels.record import Bytes, FloatRows, Floats, Int8Rows, Int8s, IntRows, Ints, Longs, Record
from adapter.kernels.select import LOWEST, clear
from adapter.kernels.simd import F32, I32, LANES, LINE, U8, fma, save, splat, total
from adapter.kernels.sketch import bias_word, build_tables

UNQUEUED = np.iinfo(np.int32).max


class Plan(Record):
    """How hard to search."""

    k: int
    depth: int  # how many of the best rows met so far are tracked
    probes: int  # a fixed number of buckets, or 0
    stop: float  # after those, stop when the doubt falls below this; -inf scans a whole table
    closeness: float  # that of a typical stored row
    near_margin: float  # standard errors allowed a sketch's estimate, for a query like the stored rows
    far_margin: float  # ... for a query unlike them
    copy_margin: float  # ... a coarse copy's estimate
    floor: float  # only rows with a greater-is-better score above this are wanted
    wariness: float = 0.0  # more doubt for a query unlike the stored rows


class Work(Record):
    """Scratch space for one query at a time.

    Estimates are in the units of `frame.py`, times `gain`, which brings them near the length of a stored row.
    """

    spare: FloatRows
    whole: Int8s
    halves: Int8Rows
    point: Int8s
    shifted: Int8s
    facts: Floats
    sums: Ints
    tables: Bytes
    own: Ints  # the query's bucket in each table
    products: Floats  # for each bucket, the query's unscaled product with its mean
    priorities: Floats  # ... -inf once it is queued
    turns: Ints  # ... its place in the queue
    queue: Ints  # buckets in the order they are probed
    places: Ints
    keys: Ints
    measures: FloatRows  # for each bucket being scanned, the terms that its rows' estimates share
    agenda: IntRows  # for each block being scanned: the block, its row of `measures`, and the rows from there on
    estimates: Floats  # ... its rows' estimates
    bounds: Floats  # ... and those plus the margin
    candidate_bounds: Floats  # rows that their sketches could not rule out
    candidates: Ints
    finalist_bounds: Floats  # rows that their coarse copies could not rule out
    finalist_floors: Floats  # the least that those may score
    finalists: Ints
    batch: Ints
    batch_bounds: Floats
    rescored: Ints
    scores: Floats
    seen: Bytes  # a bit for each row that has been refined
    leaders: Longs  # a ranking by the sketches' estimates
    winners: Longs  # a ranking by exact score
    n_queued: int = 0
    n_probed: int = 0
    n_scanned: int = 0  # rows, once for each table that they were met in
    n_candidates: int = 0
    n_finalists: int = 0
    own_word: int = 0  # the bias word that the query would have as a stored row,
    overflow_word: int = 0  # ... and as one in the overflow
    gain: float = 0.0
    exact_gain: float = 0.0  # with `exact_start`, turns an exact score into the units of an estimate
    exact_start: float = 0.0
    slack: float = 0.0  # for rounding in exact scores
    weight: float = 0.0  # of a row's bias
    whole_scale: float = 0.0
    whole_sum: float = 0.0
    whole_length: float = 0.0
    length: float = 0.0  # of the point
    table_error: float = 0.0  # the variance from rounding the tables' entries, and the tilt
    table_step: float = 0.0
    table_start: float = 0.0
    best_cosine: float = 0.0  # with a bucket's mean
    closeness: float = 0.0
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
        return LOWEST
    return max((score + work.exact_start) * work.exact_gain - work.slack, LOWEST)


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
    scale, byte_sum, length = encode(frame, q, 1.0, work.spare, work.whole, work.point, facts)
    hash_point(fit.forest, work.point, facts, work.spare[2, : frame.width], work.shifted, work.own)
    work.own_word = bias_word(fit.forest, work.own[0], facts)
    work.overflow_word = bias_word(fit.forest, len(fit.sizes), facts)
    centre, along = _product(frame.centre, frame.axis), _product(q, frame.axis)
    distance = -2.0 * facts[SQUARE]
    work.exact_start, weight = distance if frame.l2 else -along * centre, centre
    if centre and abs(along - centre) > 0.3 * length:  # take out as much of the centre as the query holds
        weight = along
        scale, byte_sum, length = encode(frame, q, along / centre, work.spare, work.whole, work.point, facts)
    weight -= centre * frame.l2
    reach = length + abs(weight) + fit.mean_length * frame.l2
    rounding = reach * centre + distance
    if not 0 < reach < np.inf:
        return False
    fold_query(frame, work.spare, length, work.point, facts)
    work.gain, work.weight, work.slack = 1 / reach, weight / reach, 1e-6 * rounding / reach
    work.exact_gain = work.gain / 2 if frame.l2 else work.gain
    work.whole_scale, work.whole_sum, work.whole_length = scale / reach, byte_sum, length / reach
    step, start = build_tables(work.point, work.sums, work.tables)
    work.table_step, work.table_start = step * facts[SCALE] / reach, start * facts[SCALE] / reach
    work.length, work.table_error = facts[LENGTH] / reach, work.table_step**2 * frame.width / 16
    split_bytes(work.whole, frame.size // 2, work.halves)
    for at in range(0, len(work.turns), LANES):
        save(work.turns, at, splat(I32, UNQUEUED))
    for at in range(0, len(search.buckets.homes) // 8 + 1, LINE):
        save(work.seen, at, splat(U8, 0))
    clear(work.leaders, plan.depth)
    clear(work.winners, plan.k)
    work.n_queued = work.n_probed = work.n_scanned = work.n_candidates = work.n_finalists = 0
    work.limit = as_estimate(work, plan.floor)
    return True
