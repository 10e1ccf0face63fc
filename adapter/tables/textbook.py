"""Textbook LSH: Gaussian planes through the origin, sign bits, buckets, their union, an exact rerank.

Two vectors at an angle `a` share a bit with probability `p = 1 - a / pi`, so they share a bucket in at least
one table with probability `1 - (1 - p ** n_bits) ** n_tables`.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from adapter.kernels.exact import Store, scorable
from adapter.tables.arrays import extended
from adapter.tables.recipe import Effort, Recipe
from adapter.tables.store import live_flags, padding, search_exactly, vectors

DEFAULT_TABLES = 25
_ROWS_A_BUCKET = 16
_PART = 4096  # vectors hashed at once
_UNSORTED = 1024  # newest rows, beyond a 64th of all, whose codes are compared one by one


def bits_for(recipe: Recipe, n: int) -> int:
    return recipe.n_bits or max(math.ceil(math.log2(max(n, 1) / _ROWS_A_BUCKET)), 1)


def draw_planes(recipe: Recipe, n: int) -> np.ndarray:
    """(n_tables, n_bits, d) Gaussian planes. More bits add planes and keep the earlier ones."""
    shape = bits_for(recipe, n), recipe.n_tables or DEFAULT_TABLES, len(recipe.kept)
    return np.random.default_rng(recipe.seed).standard_normal(shape, np.float32).swapaxes(0, 1).copy()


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


@dataclass(frozen=True, eq=False)
class TextbookTables:
    planes: np.ndarray
    codes: np.ndarray  # (n_tables, sorted rows), ascending: a bucket is a run of equal codes
    rows: np.ndarray  # the row of each of `codes`
    newest: np.ndarray  # (later rows, n_tables) codes

    @classmethod
    def build(cls, store: Store, recipe: Recipe) -> Self:
        planes = draw_planes(recipe, int(live_flags(store).sum()))
        codes = np.zeros((len(planes), 0), np.uint64)
        return cls(planes, codes, codes.astype(np.int32), codes.T.copy()).extended(store, recipe)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in vars(self).values())

    def fits(self, store: Store, ntotal: int, recipe: Recipe) -> bool:
        """Whether the number of bits still suits the number of rows."""
        return self.planes.shape[1] == bits_for(recipe, ntotal)

    def extended(self, store: Store, recipe: Recipe) -> Self:
        """Tables that also hold the rows added to `store`."""
        n, n_sorted = len(store.data), self.rows.shape[1]
        newest = extended(self.newest, n - n_sorted)
        for first in range(n_sorted + len(self.newest), n, _PART):
            x = vectors(store, np.arange(first, min(first + _PART, n)))[:, recipe.kept]
            newest[first - n_sorted :][: len(x)] = sign_codes(project(self.planes, x))
        if len(newest) <= _UNSORTED + n // 64:
            return type(self)(self.planes, self.codes, self.rows, newest)
        codes = np.hstack([self.codes, newest.T])
        rows = np.hstack([self.rows, np.tile(np.arange(n_sorted, n, dtype=np.int32), (len(codes), 1))])
        order = np.argsort(codes, kind="stable")
        codes, rows = (np.ascontiguousarray(np.take_along_axis(a, order, 1)) for a in (codes, rows))
        return type(self)(self.planes, codes, rows, newest[:0].copy())

    def candidates(self, store: Store, recipe: Recipe, q: np.ndarray, effort: Effort) -> np.ndarray:
        """The live rows in the union of the buckets that `q` probes, ascending."""
        probes = probe_codes(project(self.planes, q[None, recipe.kept])[0], effort.n_probes or 1)
        union = np.zeros(len(store.data), bool)
        for codes, rows, wanted in zip(self.codes, self.rows, probes, strict=True):
            for start, end in zip(codes.searchsorted(wanted), codes.searchsorted(wanted, "right"), strict=True):
                union[rows[start:end]] = True
        for wanted in probes.T:
            union[self.rows.shape[1] :] |= (self.newest == wanted).any(axis=1)
        return np.flatnonzero(union & live_flags(store)).astype(np.int32)

    def search(
        self, store: Store, recipe: Recipe, xq: np.ndarray, D: np.ndarray, I: np.ndarray, effort: Effort
    ) -> bool:
        """Rerank each query's candidates exactly. Return False if a query cannot be scored."""
        if not scorable(xq):
            return False
        D[:], I[:] = padding(store), -1
        for query, q in enumerate(xq):
            if len(rows := self.candidates(store, recipe, q, effort)):
                search_exactly(store, q[None], D[query, None], I[query, None], rows)
        return True
