"""The default tables: planes fitted to the data, buckets of sketches, and a search calibrated on the rows."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from adapter.arrays import extended, zeros
from adapter.compiler.simd import LANES
from adapter.lsh.flat import NoTables
from adapter.lsh.hashing.centroids import RADII, field_view
from adapter.lsh.hashing.fitting import fit_hasher
from adapter.lsh.hashing.membership import filter_size, with_members
from adapter.lsh.hashing.rows import find_buckets
from adapter.lsh.hashing.saved import load_hasher
from adapter.lsh.projection.fitting import fit_projection, mostly_hidden, with_usual_sizes
from adapter.lsh.projection.rows import NO_CODES, code_size, project_rows
from adapter.lsh.projection.saved import load_projection
from adapter.lsh.protocol import NO_FILTER, Effort, Filter, TableOptions
from adapter.lsh.recall.calibration import Calibration, calibrate, load_calibration
from adapter.lsh.recall.planning import make_plan
from adapter.lsh.recall.queries import Queries, held_rows, rehearsal_queries
from adapter.lsh.search.answering import search_tables
from adapter.lsh.search.batches import THREAD_WORTHY, run_batch
from adapter.lsh.search.plan import Plan
from adapter.lsh.search.ranges import Answer, fitted_hits
from adapter.lsh.search.state import Scratch, Stages, take_scratch
from adapter.lsh.sketches.adding import empty_buckets, with_rows
from adapter.lsh.sketches.buckets import COUNT, rows_in
from adapter.lsh.sketches.saved import load_buckets, save_buckets
from adapter.parts import Parts, require
from adapter.vectors.ranges import Hits
from adapter.vectors.search import search_exactly
from adapter.vectors.store import Store, live_flags, live_rows

FEWEST_ROWS = 2048  # fewer are searched exactly
MOST_UNHASHED = 63  # the newest rows are scored exactly until there are more than this
_GROWTH = 1.5  # refit once the rows have grown by this factor, so that all fits cost three times the last,
_OVERFLOW_SHARE = 1 / 8  # or once this share of them is in the overflow.
_MISFIT = 1.15  # A new row overflows if it is this many radii from its centroid in every table, is mostly hidden,
_CROWDED = 2.5  # or one of its buckets has grown by this factor.
_NO_FLOOR = -math.inf
_MOST_PLANS = 64  # that are kept


@dataclass(frozen=True, eq=False)
class FittedTables:
    """Implements `protocol.Tables` and `protocol.TablesClass`."""

    version: ClassVar[int] = 4
    planes: ClassVar[None] = None

    stages: Stages
    calibration: Calibration
    fitted_rows: int
    fitted_counts: np.ndarray  # the rows in each bucket then
    # Kept between searches to save time; they change no result.
    _idle: list[Scratch] = field(default_factory=list)
    _plans: dict[Any, Plan | None] = field(default_factory=dict)

    @classmethod
    def build(cls, store: Store, options: TableOptions) -> Self | NoTables:
        if len(store.data) < FEWEST_ROWS:
            return NoTables(FEWEST_ROWS)
        rng = np.random.default_rng(options.seed)
        stages, queries = _fit_stages(store, options, rng)
        calibration = calibrate(store, stages, queries, rng)
        return cls(stages, calibration, len(store.data), stages.buckets.extents[:, COUNT].copy())

    @classmethod
    def load(cls, parts: Parts, store: Store, options: TableOptions) -> Self | NoTables:
        if not parts:
            return NoTables(FEWEST_ROWS)
        projection, n = load_projection(parts, "projection", store, options.kept), len(store.data)
        hasher = load_hasher(parts, "hasher", projection.width, options)
        buckets = load_buckets(parts, "buckets", projection, hasher, store)
        require(n - MOST_UNHASHED <= buckets.n_rows, "numbers of hashed rows")
        fitted_rows = parts.take_int("fitted_rows", math.ceil(n / _GROWTH), buckets.n_rows)  # it sizes the scratch
        counts = parts.take_array("fitted_counts", np.int32, (len(buckets.extents),), 0, n)
        members = parts.take_array("members", np.uint8, (filter_size(projection, fitted_rows),))
        stages = Stages(projection, hasher, buckets, members)
        return cls(stages, load_calibration(parts, "calibration"), fitted_rows, counts)

    def saved(self, store: Store) -> Parts:
        members = self.stages.members
        if len(members) and store.n_live < len(store.data):  # a removed row must leave no bit behind
            members = with_members(np.zeros_like(members), self.stages.projection, store, live_rows(store))
        parts = Parts({"fitted_rows": self.fitted_rows}, {"fitted_counts": self.fitted_counts, "members": members})
        parts.put_record("projection", self.stages.projection)
        parts.put_record("hasher", self.stages.hasher)
        save_buckets(parts, "buckets", self.stages.buckets, live_flags(store))
        parts.put_record("calibration", self.calibration)
        return parts

    def shared(self) -> Self:
        old = self.stages.buckets
        buckets = replace(old, blocks=old.blocks[:], rows=old.rows[:], codes=old.codes[:])
        return replace(self, stages=replace(self.stages, buckets=buckets), _idle=[], _plans={})

    @property
    def nbytes(self) -> int:
        return self.stages.nbytes + self.calibration.nbytes + self.fitted_counts.nbytes

    def extended(self, store: Store) -> Self | None:
        if len(store.data) > _GROWTH * self.fitted_rows:
            return None
        if len(store.data) - self.stages.buckets.n_rows <= MOST_UNHASHED:
            return self
        stages = _with_new_rows(self.stages, store, self.fitted_counts)
        overflowed = stages.buckets.extents[-1, COUNT] > _OVERFLOW_SHARE * len(store.data)
        return None if overflowed else replace(self, stages=stages)

    def _plan(self, store: Store, k: int, effort: Effort, allowed: Filter) -> Plan | None:
        share = 1.0 if allowed.rows is None else _rounded_share(len(allowed.rows) / len(store.data))
        try:
            return self._plans[k, effort, share]
        except KeyError:
            if len(self._plans) > _MOST_PLANS:
                self._plans.clear()
            plan = make_plan(self.calibration, self.stages.hasher, store, self.fitted_rows, k, effort, share)
            return self._plans.setdefault((k, effort, share), plan)

    def _run(self, plan: Plan, store: Store, floor: float, xq: np.ndarray, D: np.ndarray, I: np.ndarray) -> int:
        scratch = take_scratch(self._idle, self.stages, _GROWTH * self.fitted_rows)
        left = search_tables(store.address, self.stages.address, plan.address, scratch.address, floor, xq, D, I)
        self._idle.append(scratch)
        return left

    def _follow(self, plan: Plan, store: Store, floor: float, xq: np.ndarray, D: np.ndarray, I: np.ndarray) -> int:
        """Search by a plan. Return what `search_tables` does."""
        if len(xq) < 2 * THREAD_WORTHY:
            return self._run(plan, store, floor, xq, D, I)
        return run_batch(partial(self._run, plan, store, floor), self.stages, plan.work, store.metric, xq, D, I)

    def search(
        self, store: Store, xq: np.ndarray, D: np.ndarray, I: np.ndarray, effort: Effort, allowed: Filter
    ) -> bool:
        if (plan := self._plan(store, I.shape[1], effort, allowed)) is None:
            return search_exactly(store, xq, D, I, allowed.rows)
        left = self._follow(plan, allowed.restrict(store), _NO_FLOOR, xq, D, I)
        if left > 0:
            again = np.flatnonzero(I[:, -1] < 0)
            scores, rows = D[again], I[again]
            search_exactly(store, xq[again], scores, rows, allowed.rows)
            D[again], I[again] = scores, rows
        return left >= 0

    def range_search(self, store: Store, xq: np.ndarray, floor: float, effort: Effort, allowed: Filter) -> list[Hits]:
        live = allowed.restrict(store)

        def answerer(k: int, lowest: float) -> Answer | None:
            plan = self._plan(store, k, effort, allowed)
            return partial(self._follow, plan, live, lowest) if plan else None

        return fitted_hits(answerer, store, xq, floor, allowed.rows)

    def candidates(self, store: Store, q: np.ndarray, effort: Effort) -> np.ndarray:
        """The live rows in the buckets that `q` probes for ten neighbours, and the rows not hashed yet."""
        live, private, plan = live_flags(store), replace(self, _idle=[]), self._plan(store, 10, effort, NO_FILTER)
        D, I = np.empty((1, 10), np.float32), np.empty((1, 10), np.int64)
        if plan and not private._run(plan, store, _NO_FLOOR, q[None], D, I):
            met = np.arange(len(live)) >= self.stages.buckets.n_rows
            met[rows_in(self.stages.buckets, np.flatnonzero(private._idle[0].ranking.queued > -np.inf))] = True
            live &= met
        return np.flatnonzero(live)


def _rounded_share(share: float) -> float:
    """A little less than `share`, so that filters of about the same size have one plan."""
    return 2 ** (math.ceil(4 * math.log2(max(share, 1e-9))) / 4 - 1 / 4)


def _fit_stages(store: Store, options: TableOptions, rng: np.random.Generator) -> tuple[Stages, Queries]:
    """The stages, and the queries to rehearse with."""
    projection = fit_projection(store, options.kept, rng)
    codes = zeros((len(store.data) + 1, size), np.uint8) if (size := code_size(projection, store)) else NO_CODES
    points = project_rows(projection, store, 0, codes)
    projection, held = with_usual_sizes(projection, points), held_rows(points, rng)
    hasher, chosen, distances = fit_hasher(points, projection, held, options, rng)
    empty, misfits = empty_buckets(projection, hasher), mostly_hidden(projection, points)
    buckets = with_rows(empty, projection, hasher, points, chosen, misfits, codes)
    members = np.zeros(filter_size(projection, len(store.data)), np.uint8)
    stages = Stages(projection, hasher, buckets, with_members(members, projection, store, live_rows(store)))
    return stages, rehearsal_queries(store, held, chosen[:, 0], distances[:, 0], rng)


def _with_new_rows(stages: Stages, store: Store, fitted_counts: np.ndarray) -> Stages:
    """Stages that also cover the rows added to `store`."""
    projection, hasher, old = stages.projection, stages.hasher, stages.buckets
    codes = extended(old.codes, len(store.data) + 1) if len(old.codes) else NO_CODES
    points = project_rows(projection, store, old.n_rows, codes)
    chosen, distances = find_buckets(hasher, points)
    radii = field_view(hasher.centroids, RADII)[chosen // LANES, chosen % LANES]
    counts = old.extents[:, COUNT] + np.bincount(chosen.ravel(), minlength=len(fitted_counts))
    crowded = counts[chosen] > _CROWDED * fitted_counts[chosen] + LANES
    # A bucket that was fitted empty has a negative radius, and is never probed.
    misfits = (distances > _MISFIT * radii).all(axis=1) | (crowded | (radii < 0)).any(axis=1)
    misfits |= mostly_hidden(projection, points)
    members = with_members(stages.members, projection, store, np.arange(old.n_rows, len(store.data), dtype=np.int32))
    return Stages(projection, hasher, with_rows(old, projection, hasher, points, chosen, misfits, codes), members)
