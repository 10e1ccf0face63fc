"""Textbook LSH: Gaussian planes through the origin, sign bits, buckets, their union, an exact rerank.

Two vectors at an angle `a` share a bit with probability `p = 1 - a / pi`, so they share a bucket in at least
one table with probability `1 - (1 - p ** n_bits) ** n_tables`.
"""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from adapter.arrays import extended
from adapter.lsh.filters import allows_few
from adapter.lsh.protocol import Effort, Filter, TableOptions
from adapter.parts import Parts, require
from adapter.vectors.exact import scorable
from adapter.vectors.ranges import Hits, exact_hits
from adapter.vectors.search import search_exactly
from adapter.vectors.store import Store, live_flags, vectors

DEFAULT_TABLES = 25
_ROWS_A_BUCKET = 16
_PART = 4096  # vectors hashed at once
_UNSORTED = 1024  # the newest rows' codes stay unsorted until there are this many, plus a 64th of all rows


def bits_for(options: TableOptions, n: int) -> int:
    return options.n_bits or max(math.ceil(math.log2(max(n, 1) / _ROWS_A_BUCKET)), 1)


def draw_planes(options: TableOptions, n: int) -> np.ndarray:
    """(n_tables, n_bits, d) Gaussian planes. More bits add planes and keep the earlier ones."""
    shape = bits_for(options, n), options.n_tables or DEFAULT_TABLES, len(options.kept)
    return np.random.default_rng(options.seed).standard_normal(shape, np.float32).swapaxes(0, 1).copy()


def project(planes: np.ndarray, x: np.ndarray) -> np.ndarray:
    """(n, n_tables, n_bits) products. In float64, so that no sign depends on the batch."""
    return np.tensordot(x.astype(np.float64), planes.astype(np.float64), (1, 2))


def sign_codes(products: np.ndarray) -> np.ndarray:
    """(n, n_tables) bucket codes: bit `i` is 1 where the product with plane `i` is not negative."""
    return (products >= 0) @ (np.uint64(1) << np.arange(products.shape[-1], dtype=np.uint64))


def probe_codes(products: np.ndarray, n_probes: int) -> np.ndarray:
    """(n_tables, n_probes) codes for one query: its own, then those whose flipped bits are least certain in sum."""
    codes, costs = sign_codes(products)[:, None], np.zeros((len(products), 1))
    for bit in range(products.shape[1] if n_probes > 1 else 0):
        codes = np.hstack([codes, codes ^ np.uint64(1 << bit)])
        costs = np.hstack([costs, costs + np.abs(products[:, bit, None])])
        cheapest = np.argsort(costs, kind="stable")[:, :n_probes]
        codes, costs = np.take_along_axis(codes, cheapest, 1), np.take_along_axis(costs, cheapest, 1)
    return codes


def _by_bucket(codes: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both (n_tables, n) arrays, with each table sorted by code."""
    order = np.argsort(codes, kind="stable")
    codes, rows = (np.ascontiguousarray(np.take_along_axis(array, order, 1)) for array in (codes, rows))
    return codes, rows


@dataclass(frozen=True, eq=False)
class TextbookTables:
    """Implements `protocol.Tables` and `protocol.TablesClass`."""

    version: ClassVar[int] = 1

    options: TableOptions
    planes: np.ndarray
    codes: np.ndarray  # (n_tables, sorted rows), ascending: a bucket is a run of equal codes
    rows: np.ndarray  # the row of each of `codes`
    newest: np.ndarray  # (later rows, n_tables) codes

    @classmethod
    def build(cls, store: Store, options: TableOptions) -> Self:
        planes = draw_planes(options, store.n_live)
        codes = np.zeros((len(planes), 0), np.uint64)
        return cls(options, planes, codes, codes.astype(np.int32), codes.T.copy())._with_new_rows(store)

    @property
    def nbytes(self) -> int:
        return self.planes.nbytes + self.codes.nbytes + self.rows.nbytes + self.newest.nbytes

    def extended(self, store: Store) -> Self | None:
        """The tables are built again when the number of bits no longer suits the number of rows."""
        return self._with_new_rows(store) if self.planes.shape[1] == bits_for(self.options, store.n_live) else None

    def _with_new_rows(self, store: Store) -> Self:
        n, n_sorted = len(store.data), self.rows.shape[1]
        newest = extended(self.newest, n - n_sorted)
        for first in range(n_sorted + len(self.newest), n, _PART):
            x = vectors(store, np.arange(first, min(first + _PART, n)))[:, self.options.kept]
            newest[first - n_sorted :][: len(x)] = sign_codes(project(self.planes, x))
        if len(newest) <= _UNSORTED + n // 64:
            return replace(self, newest=newest)
        new_rows = np.tile(np.arange(n_sorted, n, dtype=np.int32), (len(self.planes), 1))
        codes, rows = _by_bucket(np.hstack([self.codes, newest.T]), np.hstack([self.rows, new_rows]))
        return replace(self, codes=codes, rows=rows, newest=newest[:0].copy())

    def candidates(self, store: Store, q: np.ndarray, effort: Effort) -> np.ndarray:
        """The live rows in the union of the buckets that `q` probes."""
        probes = probe_codes(project(self.planes, q[None, self.options.kept])[0], effort.n_probes or 1)
        union = np.zeros(len(store.data), bool)
        for codes, rows, wanted in zip(self.codes, self.rows, probes, strict=True):
            for start, end in zip(codes.searchsorted(wanted), codes.searchsorted(wanted, "right"), strict=True):
                union[rows[start:end]] = True
        for wanted in probes.T:
            union[self.rows.shape[1] :] |= (self.newest == wanted).any(axis=1)
        return np.flatnonzero(union & live_flags(store)).astype(np.int32)

    def search(
        self, store: Store, xq: np.ndarray, D: np.ndarray, I: np.ndarray, effort: Effort, allowed: Filter
    ) -> bool:
        """Rerank each query's candidates exactly."""
        if allows_few(store, allowed.rows, I.shape[1]):
            return search_exactly(store, xq, D, I, allowed.rows)
        if not scorable(xq):
            return False
        store = allowed.restrict(store)
        for query, q in enumerate(xq):
            search_exactly(store, q[None], D[query, None], I[query, None], self.candidates(store, q, effort))
        return True

    def range_search(self, store: Store, xq: np.ndarray, floor: float, effort: Effort, allowed: Filter) -> list[Hits]:
        """Score each query's candidates exactly."""
        if allows_few(store, allowed.rows):
            return exact_hits(store, xq, floor, allowed.rows)
        store, hits = allowed.restrict(store), []
        for query, q in enumerate(xq):
            hits += exact_hits(store, xq, floor, self.candidates(store, q, effort), np.array([query]))
        return hits

    def saved(self, store: Store) -> Parts:
        """Removed rows move to the bucket with code 0."""
        codes, rows, newest = self.codes, self.rows, self.newest
        if not (live := live_flags(store)).all():
            codes, rows = _by_bucket(codes * live[rows], rows)
            newest = newest * live[rows.shape[1] :, None]
        return Parts(arrays={"planes": self.planes, "codes": codes, "rows": rows, "newest": newest})

    @classmethod
    def load(cls, parts: Parts, store: Store, options: TableOptions) -> Self:
        n_tables = options.n_tables or DEFAULT_TABLES
        planes = parts.take_array("planes", np.float32, (n_tables, bits_for(options, store.n_live), len(options.kept)))
        newest = parts.take_array("newest", np.uint64, (None, n_tables))
        n_sorted = len(store.data) - len(newest)
        codes = parts.take_array("codes", np.uint64, (n_tables, n_sorted))
        rows = parts.take_array("rows", np.int32, (n_tables, n_sorted), 0, n_sorted - 1)
        for table in range(n_tables):  # each is sorted, and holds every row
            require((codes[table, 1:] >= codes[table, :-1]).all(), "buckets")
            require(np.bincount(rows[table], minlength=n_sorted).all(), "buckets")
        return cls(options, planes, codes, rows, newest)

    def shared(self) -> Self:
        return replace(self, newest=self.newest[:])
