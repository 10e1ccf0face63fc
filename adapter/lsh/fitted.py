"""The default tables: planes fitted to the data, buckets of sketches, and a calibrated search."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from adapter.arrays import extended, zeros
from adapter.compiler.simd import LANES
from adapter.lsh.filters import allows_few
from adapter.lsh.flat import NoTables
from adapter.lsh.hashing.fit import Fit
from adapter.lsh.hashing.fitting import fit_tables, hash_points, hidden_ratios
from adapter.lsh.hashing.saved import load_fit
from adapter.lsh.projection.fitting import NO_COPIES, Points, copy_size, encode_points, fit_frame
from adapter.lsh.projection.frame import BIAS, SCALE
from adapter.lsh.protocol import Effort, TableOptions
from adapter.lsh.recall.calibration import QUERIES, Calibration, calibrate, load_calibration, make_plan
from adapter.lsh.recall.rehearsal import rehearse
from adapter.lsh.search.query import Plan
from adapter.lsh.search.ranges import fitted_hits
from adapter.lsh.search.rounds import search_tables
from adapter.lsh.search.work import LONGEST_ANSWER, Work, new_work
from adapter.lsh.sketches.buckets import Buckets
from adapter.lsh.sketches.placing import empty_buckets, placed
from adapter.lsh.sketches.saved import load_buckets, save_buckets
from adapter.parts import Parts, require
from adapter.threads import in_parts
from adapter.vectors.exact import scorable
from adapter.vectors.ranges import Hits, exact_hits
from adapter.vectors.search import search_exactly
from adapter.vectors.select import LOWEST
from adapter.vectors.store import Store, as_store, live_flags, restricted, vectors

FEWEST_ROWS = 2048  # fewer are searched exactly
MOST_UNHASHED = 63  # the newest rows are scored exactly until there are more than this
_GROWTH = 1.5  # refit once the rows have grown by this factor, so that all fits cost three times the last,
_OVERFLOW_SHARE = 1 / 8  # or this share of them is in the overflow.
_MISFIT = 1.3  # A new row overflows if it is this many radii from its buckets' means, is mostly hidden,
_CROWDED = 2.5  # or one of them has grown by this factor.
_THREAD_WORTHY, _SORT_WORTHY = 16, 256  # queries
_CACHE_BYTES = 24 << 20  # fewer bytes of sketches stay in a last-level cache in any order


@dataclass(frozen=True, eq=False)
class FittedTables:
    """Implements `protocol.Tables` and `protocol.TablesClass`."""

    version: ClassVar[int] = 1
    planes: ClassVar[None] = None

    fit: Fit
    buckets: Buckets
    calibration: Calibration
    fitted_rows: int
    # Kept between searches to save time; they change no result.
    _idle: list[Work] = field(default_factory=list)
    _plans: dict[Any, Plan] = field(default_factory=dict)

    @classmethod
    def build(cls, store: Store, options: TableOptions) -> Self | NoTables:
        if len(store.data) < FEWEST_ROWS:
            return NoTables(FEWEST_ROWS)
        rng, n = np.random.default_rng(options.seed), len(store.data)
        frame = fit_frame(store, options.kept, rng)
        copies = zeros((n + 1, copy_size(store)), np.uint8) if copy_size(store) else NO_COPIES
        points = encode_points(frame, store, 0, copies)
        held = _distinct_sample(points, min(QUERIES, n // 4), rng)
        fit, homes = fit_tables(frame, points, np.delete(np.arange(n, dtype=np.int32), held), options, rng)
        homes[held] = hash_points(fit, Points(points.codes[held], points.facts[held]))[0]
        buckets = placed(fit, empty_buckets(fit), points, homes, copies)
        xq = vectors(store, held)
        return cls(fit, buckets, calibrate(lambda *plans: _rehearse(store, fit, buckets, xq, *plans)), n)

    @classmethod
    def load(cls, parts: Parts, store: Store, options: TableOptions) -> Self | NoTables:
        if not parts:
            return NoTables(FEWEST_ROWS)
        fit, n = load_fit(parts, "fit", store, options), len(store.data)
        buckets, calibration = load_buckets(parts, "buckets", fit, store), load_calibration(parts, "calibration")
        hashed, fitted = len(buckets.homes), int(fit.sizes.sum()) // len(fit.forest.roots)
        require(n - MOST_UNHASHED <= hashed <= n, "numbers of hashed rows")
        fitted_rows = parts.take_int("fitted_rows", fitted, min(fitted + QUERIES, hashed))
        require(n <= _GROWTH * fitted_rows, "numbers of fitted rows")  # a query's scratch has room for no more
        return cls(fit, buckets, calibration, fitted_rows)

    def saved(self, store: Store) -> Parts:
        parts = Parts({"fitted_rows": self.fitted_rows})
        parts.put_record("fit", self.fit)
        save_buckets(parts, "buckets", self.buckets, self.fit, live_flags(store))
        parts.put_record("calibration", self.calibration)
        return parts

    def shared(self) -> Self:
        old = self.buckets
        buckets = replace(old, blocks=old.blocks[:], homes=old.homes[:], copies=old.copies[:])
        return type(self)(self.fit, buckets, self.calibration, self.fitted_rows)

    @property
    def nbytes(self) -> int:
        return self.fit.nbytes + self.buckets.nbytes + self.calibration.nbytes

    def extended(self, store: Store) -> Self | None:
        if not self._fits(store):
            return None
        if len(store.data) - len(self.buckets.homes) <= MOST_UNHASHED:
            return self
        longer = self._with_new_rows(store)
        return longer if longer._fits(store) else None

    def _fits(self, store: Store) -> bool:
        """Whether the rows are still near enough to those that the tables were fitted to."""
        n = len(store.data)
        return n <= _GROWTH * self.fitted_rows and self.buckets.counts[-1] <= _OVERFLOW_SHARE * n

    def _with_new_rows(self, store: Store) -> Self:
        """Tables that also cover the rows added to `store`."""
        fit, counts, hashed = self.fit, self.buckets.counts, len(self.buckets.homes)
        copies = extended(self.buckets.copies, len(store.data) + 1) if copy_size(store) else NO_COPIES
        points = encode_points(fit.frame, store, hashed, copies)
        homes, distances = hash_points(fit, points)
        crowded = counts[:-1] + np.bincount(homes.ravel(), minlength=len(fit.sizes)) > _CROWDED * fit.sizes + LANES
        misfits = distances.sum(axis=1) > _MISFIT * fit.radii[homes].sum(axis=1)
        misfits |= hidden_ratios(points) > fit.hidden_limit
        homes[misfits | crowded[homes].any(axis=1)] = len(fit.sizes)
        return replace(self, buckets=placed(fit, self.buckets, points, homes, copies))

    def suits(self, k: int, effort: Effort) -> bool:
        """Whether probing is quicker than an exact scan, and allowed."""
        wanted = effort.recall < 1 or effort.n_probes is not None
        if self.calibration.probing < 1:  # both are fitted to timings of large batches, where a scan is best
            quicker = self.fitted_rows >= k * (60 + k // 4)
        else:
            quicker = self.fitted_rows * (len(self.fit.frame.centre) - 80) >= k * 100_000
        return wanted and k <= LONGEST_ANSWER and (quicker or effort.n_probes is not None)

    def plan(self, k: int, effort: Effort, filtered: bool = False, floor: float = float(LOWEST)) -> Plan:
        try:
            return self._plans[k, effort, filtered, floor]
        except KeyError:
            if len(self._plans) > 64:
                self._plans.clear()
            plan = make_plan(self.calibration, self.fit, k, effort, filtered, floor)
            return self._plans.setdefault((k, effort, filtered, floor), plan)

    def _run(self, plan: Plan, store: Store, xq: np.ndarray, D: np.ndarray, I: np.ndarray) -> int:
        try:
            work = self._idle.pop()
        except IndexError:
            work = new_work(self.fit, int(_GROWTH * self.fitted_rows))
        fit, buckets = self.fit, self.buckets
        short = search_tables(store.address, fit.address, buckets.address, plan.address, work.address, xq, D, I)
        self._idle.append(work)
        return short

    def follow(self, plan: Plan, store: Store, xq: np.ndarray, D: np.ndarray, I: np.ndarray) -> int:
        """Search by a plan. Return how many queries got fewer than `k` rows, or -1 if one cannot be scored."""
        if len(xq) < 2 * _THREAD_WORTHY:
            return self._run(plan, store, xq, D, I)
        return self._run_in_parts(plan, store, xq, D, I)

    def _run_in_parts(self, plan: Plan, store: Store, xq: np.ndarray, D: np.ndarray, I: np.ndarray) -> int:
        short: list[int] = []
        order = self._by_bucket(store, xq) if plan.stop > -np.inf else None

        def part(some: slice) -> None:
            these = some if order is None else order[some]
            scores, rows = D[these], I[these]
            short.append(self._run(plan, store, xq[these], scores, rows))
            D[these], I[these] = scores, rows

        in_parts(part, len(xq), _THREAD_WORTHY, 4096)
        return -1 if -1 in short else sum(short)

    def _by_bucket(self, store: Store, xq: np.ndarray) -> np.ndarray | None:
        """An order in which a query finds its buckets still in the cache, if that pays for hashing it twice."""
        if self.buckets.blocks.nbytes < _CACHE_BYTES or len(xq) < _SORT_WORTHY or not scorable(xq):
            return None
        queries = as_store(xq, store.metric)
        return np.argsort(hash_points(self.fit, encode_points(self.fit.frame, queries, 0))[0][:, 0])

    def search(
        self, store: Store, xq: np.ndarray, D: np.ndarray, I: np.ndarray, effort: Effort, allowed: np.ndarray | None
    ) -> bool:
        k = I.shape[1]
        if allowed is not None:
            if allows_few(store, allowed, k):
                return search_exactly(store, xq, D, I, allowed)
            store = restricted(store, allowed)
        if not self.suits(k, effort):
            return search_exactly(store, xq, D, I)
        short = self.follow(self.plan(k, effort, allowed is not None), store, xq, D, I)
        if short > 0:  # queries that give estimates no meaning, such as zero by inner product
            again = np.flatnonzero(I[:, -1] < 0)
            scores, rows = D[again], I[again]
            search_exactly(store, xq[again], scores, rows)
            D[again], I[again] = scores, rows
        return short >= 0

    def range_search(
        self, store: Store, xq: np.ndarray, floor: float, effort: Effort, allowed: np.ndarray | None
    ) -> list[Hits]:
        if allows_few(store, allowed) or not self.suits(1, effort):
            return exact_hits(store, xq, floor, allowed)
        store = restricted(store, allowed)

        def answer(some: np.ndarray, D: np.ndarray, I: np.ndarray) -> int:
            return self.follow(self.plan(I.shape[1], effort, True, floor), store, some, D, I)

        return fitted_hits(answer, store, xq, floor, allowed)

    def candidates(self, store: Store, q: np.ndarray, effort: Effort) -> np.ndarray:
        """The live rows in the buckets that `q` probes for ten neighbours, and the rows not hashed yet."""
        met, private = live_flags(store), replace(self, _idle=[])
        D, I = np.empty((1, 10), np.float32), np.empty((1, 10), np.int64)
        if self.suits(10, effort) and not private.follow(self.plan(10, effort), store, q[None], D, I):
            work = private._idle[0]
            probed = work.probing.turns < np.argmax(work.probing.queue < 0)
            met[: len(self.buckets.homes)] &= probed[self.buckets.homes].any(axis=1)
        return np.flatnonzero(met)


def _distinct_sample(points: Points, size: int, rng: np.random.Generator) -> np.ndarray:
    """Random rows, so that a vector that is stored many times weighs as one."""
    rows = rng.choice(len(points.facts), min(4 * size, len(points.facts)), replace=False)
    first = np.unique(points.facts[rows][:, [SCALE, BIAS]], axis=0, return_index=True)[1]
    return rows[np.sort(first)[:size]]


def _rehearse(
    store: Store, fit: Fit, buckets: Buckets, xq: np.ndarray, thorough: Plan, usual: Plan, n: int
) -> tuple[np.ndarray, ...]:
    xq = xq[:n]
    stops, margins = np.empty((2, len(xq), usual.k))
    notes, addresses = np.full((len(xq), 2), np.nan), (store.address, fit.address, buckets.address)

    def run(s: slice) -> None:
        work = new_work(fit, len(buckets.homes))
        rehearse(*addresses, (thorough.address, usual.address), work.address, xq[s], stops[s], margins[s], notes[s])

    in_parts(run, len(xq), _THREAD_WORTHY)
    usable = ~np.isnan(notes[:, 0])
    return stops[usable], margins[usable], *notes[usable].T
