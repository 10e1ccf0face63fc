"""All that an index asks of its tables. A new kind implements this, and is listed in `kinds.py`.

Tables name vectors by their rows in a store, and are given that store with each call. They know nothing of ids.
They never change: searches run beside `extended`, which may write only to memory that older tables do not read.
"""

from typing import NamedTuple, Protocol

import numpy as np

from adapter.parts import Parts
from adapter.vectors.ranges import Hits
from adapter.vectors.store import Store, restricted

MAX_TABLES = 256
MAX_BITS = 64
MAX_PROBES = 2**20


class TableOptions(NamedTuple):
    """What the user chose about the tables. `None` leaves the choice to them."""

    planes: str  # the name of their kind
    n_tables: int | None
    n_bits: int | None
    seed: int
    kept: np.ndarray  # the dimensions of the stored vectors that the mask keeps, ascending


class Effort(NamedTuple):
    """How hard to search. A given `n_probes` overrides `recall`."""

    recall: float
    n_probes: int | None


class Filter:
    """The rows of one store that a search may return. It may serve many searches."""

    __slots__ = ("_restricted", "rows")

    def __init__(self, rows: np.ndarray | None) -> None:
        self.rows = rows  # live, as ascending int32; None for all of them
        self._restricted: Store | None = None

    def restrict(self, store: Store) -> Store:
        """That store, with only these rows live."""
        if self.rows is None:
            return store
        if self._restricted is None:
            self._restricted = restricted(store, self.rows)
        return self._restricted


NO_FILTER = Filter(None)


class Tables(Protocol):
    """Queries are C-contiguous float32.

    The tables decide when an exact scan serves a call better than they do.
    """

    @property
    def nbytes(self) -> int:
        """The size of their arrays."""

    @property
    def planes(self) -> np.ndarray | None:
        """(n_tables, n_bits, kept dimensions), or None unless there is one plane for each table and bit."""

    def extended(self, store: Store) -> "Tables | None":
        """Tables for `store`, which has gained rows or had some marked as removed. None asks for a new `build`."""

    def search(
        self, store: Store, xq: np.ndarray, D: np.ndarray, I: np.ndarray, effort: Effort, allowed: Filter
    ) -> bool:
        """Fill FAISS's `D`, and `I` with rows. Return False if a query cannot be scored: none has been checked."""

    def range_search(self, store: Store, xq: np.ndarray, floor: float, effort: Effort, allowed: Filter) -> list[Hits]:
        """The rows whose greater-is-better scores are above `floor`. The queries have been checked."""

    def candidates(self, store: Store, q: np.ndarray, effort: Effort) -> np.ndarray:
        """The live rows, ascending, in the buckets that one checked query probes for ten neighbours."""

    def saved(self, store: Store) -> Parts:
        """What `load` needs. The parts' blanks must hide whatever describes a removed row, and unused memory."""

    def shared(self) -> "Tables":
        """Equal tables for a clone. They may share memory, as long as each can be extended without the other."""


class TablesClass(Protocol):
    """The other half of the protocol: what the class itself offers."""

    @property
    def version(self) -> int:
        """Saved with the tables. Those of any other version are built again from the vectors, and never loaded.

        Raise it whenever saved tables would be misread, or would give another recall: after a change to their
        names, their layout, or a constant that both building and searching rely on.
        """

    def build(self, store: Store, options: TableOptions) -> Tables:
        """Tables for a store whose rows are all live. It may be empty, and its memory may be read-only."""

    def load(self, parts: Parts, store: Store, options: TableOptions) -> Tables:
        """The inverse of `saved`, which takes every part out of `parts`. Their memory may be read-only.

        It raises a `ValueError` for anything that could make a later call read or write out of bounds, or hang.
        """
