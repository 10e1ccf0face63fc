"""What stands in for tables while there are too few rows to build any: an exact scan, as in FAISS's flat index."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from adapter.lsh.protocol import Effort, Filter
from adapter.parts import Parts
from adapter.vectors.ranges import Hits, exact_hits
from adapter.vectors.search import search_exactly
from adapter.vectors.store import Store, live_rows


@dataclass(frozen=True)
class NoTables:
    """Implements `protocol.Tables`."""

    fewest_rows: int  # with this many live rows, it asks for real tables

    nbytes = 0
    planes = None

    def extended(self, store: Store) -> Self | None:
        return self if store.n_live < self.fewest_rows else None

    def search(
        self, store: Store, xq: np.ndarray, D: np.ndarray, I: np.ndarray, effort: Effort, allowed: Filter
    ) -> bool:
        return search_exactly(store, xq, D, I, allowed.rows)

    def range_search(self, store: Store, xq: np.ndarray, floor: float, effort: Effort, allowed: Filter) -> list[Hits]:
        return exact_hits(store, xq, floor, allowed.rows)

    def candidates(self, store: Store, q: np.ndarray, effort: Effort) -> np.ndarray:
        return live_rows(store)

    def saved(self, store: Store) -> Parts:
        return Parts()

    def shared(self) -> Self:
        return self
