"""One query's working state, and how it is set up."""

from typing import NamedTuple

import numpy as np

from adapter.compiler.jit import inline, step
from adapter.compiler.record import Record
from adapter.compiler.simd import F32, I32, LANES, LINE, U8, fma, load_some, save, splat, total
from adapter.lsh.hashing.fit import Fit
from adapter.lsh.hashing.forest import hash_point
from adapter.lsh.projection.coarse import split_bytes
from adapter.lsh.projection.frame import LENGTH, SCALE, SQUARE, encode, fold_query
from adapter.lsh.search.work import Work
from adapter.lsh.sketches.buckets import Buckets
from adapter.lsh.sketches.sketch import bias_word, build_tables
from adapter.vectors.select import LOWEST, clear
from adapter.vectors.store import Store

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
    return max((score + work.query.exact_start) * work.query.exact_gain - work.query.slack, LOWEST)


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
    frame, facts = fit.frame, work.query.facts
    scale, byte_sum, length = encode(frame, q, 1.0, work.query.spare, work.query.whole, work.query.point, facts)
    hash_point(
        fit.forest, work.query.point, facts, work.query.spare[2, : frame.width], work.hashed.shifted, work.hashed.own
    )
    work.lookup.own_word = bias_word(fit.forest, work.hashed.own[0], facts)
    work.lookup.overflow_word = bias_word(fit.forest, len(fit.sizes), facts)
    centre, along = _product(frame.centre, frame.axis), _product(q, frame.axis)
    distance = -2.0 * facts[SQUARE]
    work.query.exact_start, weight = distance if frame.l2 else -along * centre, centre
    if centre and abs(along - centre) > 0.3 * length:  # take out as much of the centre as the query holds
        weight = along
        scale, byte_sum, length = encode(
            frame, q, along / centre, work.query.spare, work.query.whole, work.query.point, facts
        )
    weight -= centre * frame.l2
    reach = length + abs(weight) + fit.mean_length * frame.l2
    rounding = reach * centre + distance
    if not 0 < reach < np.inf:
        return False
    fold_query(frame, work.query.spare, length, work.query.point, facts)
    work.query.gain, work.query.weight, work.query.slack = 1 / reach, weight / reach, 1e-6 * rounding / reach
    work.query.exact_gain = work.query.gain / 2 if frame.l2 else work.query.gain
    work.query.whole_scale, work.query.whole_sum, work.query.whole_length = scale / reach, byte_sum, length / reach
    step, start = build_tables(work.query.point, work.lookup.sums, work.lookup.tables)
    work.lookup.table_step, work.lookup.table_start = step * facts[SCALE] / reach, start * facts[SCALE] / reach
    work.query.length, work.lookup.table_error = facts[LENGTH] / reach, work.lookup.table_step**2 * frame.width / 16
    split_bytes(work.query.whole, frame.size // 2, work.query.halves)
    for at in range(0, len(work.probing.turns), LANES):
        save(work.probing.turns, at, splat(I32, UNQUEUED))
    for at in range(0, len(search.buckets.homes) // 8 + 1, LINE):
        save(work.shortlist.seen, at, splat(U8, 0))
    clear(work.scanning.leaders, plan.depth)
    clear(work.shortlist.winners, plan.k)
    work.probing.n_queued = work.probing.n_probed = work.scanning.n_scanned = 0
    work.shortlist.n_candidates = work.shortlist.n_finalists = 0
    work.shortlist.limit = as_estimate(work, plan.floor)
    return True
