"""The default tables: planes fitted to the data, buckets of sketches, and a calibrated search."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from adapter.kernels.buckets import Buckets, Fit
from adapter.kernels.exact import Store, scorable
from adapter.kernels.frame import BIAS, SCALE
from adapter.kernels.query import Plan, Work
from adapter.kernels.search import rehearse, search_tables
from adapter.kernels.select import LOWEST
from adapter.kernels.simd import LANES
from adapter.tables.arrays import extended, zeros
from adapter.tables.calibration import QUERIES, Calibration, calibrate, make_plan
from adapter.tables.fitting import fit_tables, hash_points, hidden_ratios
from adapter.tables.framing import NO_COPIES, Points, copy_size, encode_points, fit_frame
from adapter.tables.placing import empty_buckets, placed
from adapter.tables.recipe import Effort, Recipe
from adapter.tables.scratch import LONGEST_ANSWER, new_work
from adapter.tables.store import ALL_LIVE, live_flags, search_exactly, vectors
from adapter.threads import in_parts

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
    fit: Fit
    buckets: Buckets
    calibration: Calibration
    fitted_rows: int
    # Kept between searches to save time; they change no result.
    _idle: list[Work] = field(default_factory=list)
    _plans: dict[Any, Plan] = field(default_factory=dict)

    @classmethod
    def build(cls, store: Store, recipe: Recipe) -> Self:
        """Fit tables to a store whose rows are all live."""
        rng, n = np.random.default_rng(recipe.seed), len(store.data)
        frame = fit_frame(store, recipe.kept, rng)
        copies = zeros((n + 1, copy_size(store)), np.uint8) if copy_size(store) else NO_COPIES
        points = encode_points(frame, store, 0, copies)
        held = _distinct_sample(points, min(QUERIES, n // 4), rng)
        fit, homes = fit_tables(frame, points, np.delete(np.arange(n, dtype=np.int32), held), recipe, rng)
        homes[held] = hash_points(fit, Points(points.codes[held], points.facts[held]))[0]
        buckets = placed(fit, empty_buckets(fit), points, homes, copies)
        xq = vectors(store, held)
        return cls(fit, buckets, calibrate(lambda *plans: _rehearse(store, fit, buckets, xq, *plans)), n)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.fit, self.buckets, self.calibration, self.fitted_rows)

    @property
    def nbytes(self) -> int:
        return self.fit.nbytes + self.buckets.nbytes + self.calibration.nbytes

    def fits(self, store: Store, ntotal: int, recipe: Recipe) -> bool:
        """Whether the rows are still near enough to those that the tables were fitted to."""
        n = len(store.data)
        return n <= _GROWTH * self.fitted_rows and self.buckets.counts[-1] <= _OVERFLOW_SHARE * n

    def extended(self, store: Store, recipe: Recipe) -> Self:
        """Tables that also cover the rows added to `store`."""
        fit, counts, hashed = self.fit, self.buckets.counts, len(self.buckets.homes)
        if len(store.data) - hashed <= MOST_UNHASHED:
            return self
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

    def plan(self, k: int, effort: Effort, floor: float = float(LOWEST)) -> Plan:
        try:
            return self._plans[k, effort, floor]
        except KeyError:
            if len(self._plans) > 64:
                self._plans.clear()
            plan = make_plan(self.calibration, self.fit, k, effort, floor)
            return self._plans.setdefault((k, effort, floor), plan)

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
        queries = Store(xq.view(np.uint8), store.d, xq.itemsize, store.l2, ALL_LIVE)
        return np.argsort(hash_points(self.fit, encode_points(self.fit.frame, queries, 0))[0][:, 0])

    def search(
        self, store: Store, recipe: Recipe, xq: np.ndarray, D: np.ndarray, I: np.ndarray, effort: Effort
    ) -> bool:
        """Fill `D` and `I`. Return False if a query cannot be scored."""
        if not self.suits(k := I.shape[1], effort):
            return search_exactly(store, xq, D, I)
        short = self.follow(self.plan(k, effort), store, xq, D, I)
        if short > 0:  # queries that give estimates no meaning, such as zero by inner product
            again = np.flatnonzero(I[:, -1] < 0)
            scores, rows = D[again], I[again]
            search_exactly(store, xq[again], scores, rows)
            D[again], I[again] = scores, rows
        return short >= 0

    def candidates(self, store: Store, recipe: Recipe, q: np.ndarray, effort: Effort) -> np.ndarray:
        """The live rows in the buckets that `q` probes for ten neighbours, and the rows not hashed yet."""
        met, private = live_flags(store), replace(self, _idle=[])
        D, I = np.empty((1, 10), np.float32), np.empty((1, 10), np.int64)
        if self.suits(10, effort) and not private.follow(self.plan(10, effort), store, q[None], D, I):
            work = private._idle[0]
            probed = work.turns < np.argmax(work.queue < 0)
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
