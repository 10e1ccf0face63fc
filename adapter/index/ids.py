"""The two ways of naming rows: by position, as FAISS's flat indexes do, or by ids that the user gave."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from adapter.kernels.exact import Store
from adapter.tables.arrays import extended
from adapter.tables.store import are_live

_UNSORTED = 4096  # newest ids, beyond a 64th of all, that a look-up reads one by one
_FEW = 8  # ids that are quicker to find by comparing than by sorting


@dataclass(frozen=True, eq=False)
class Positions:
    """A row's id is the number of live rows before it."""

    removed: np.ndarray  # rows, ascending

    def of_rows(self, rows: np.ndarray) -> np.ndarray:
        """The ids of live rows; -1 stays -1."""
        return rows - self.removed.searchsorted(rows) if len(self.removed) else rows

    def last_rows(self, store: Store, ids: np.ndarray) -> np.ndarray:
        """The row of each id, or -1."""
        known = (ids >= 0) & (ids < len(store.data) - len(self.removed))
        gaps = self.removed - np.arange(len(self.removed))
        return np.where(known, ids + gaps.searchsorted(ids, "right"), -1)

    def all_rows(self, store: Store, ids: np.ndarray) -> np.ndarray:
        """The live rows that have any of `ids`, ascending."""
        rows = self.last_rows(store, ids)
        if len(rows) < len(store.data) // 32:
            rows = np.sort(rows)
            return rows[np.diff(rows, prepend=-1) > 0]
        flags = np.zeros(len(store.data) + 1, bool)
        flags[rows] = True
        return np.flatnonzero(flags[:-1])


@dataclass(frozen=True, eq=False)
class Labels:
    """Each row has the id it was added with. Ids may repeat."""

    ids: np.ndarray
    # The order of the first ids, and those ids in order: made at the first look-up, kept as rows are added.
    _sorted: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)

    def __reduce__(self) -> tuple[type, tuple[np.ndarray]]:
        return type(self), (self.ids,)

    def appended(self, ids: np.ndarray) -> Self:
        longer = extended(self.ids, len(self.ids) + len(ids))
        longer[len(self.ids) :] = ids
        return type(self)(longer, self._sorted[:])

    def of_rows(self, rows: np.ndarray) -> np.ndarray:
        """The ids of live rows; -1 stays -1."""
        return np.where(rows < 0, -1, self.ids.take(rows, mode="clip"))

    def last_rows(self, store: Store, ids: np.ndarray) -> np.ndarray:
        """The last live row of each id, or -1."""
        unsorted = len(self.ids) - (len(self._sorted[0][0]) if self._sorted else 0)
        if not self._sorted or unsorted * len(ids) > (_UNSORTED + len(self.ids) // 64) * _FEW:
            order = np.argsort(self.ids, kind="stable")
            self._sorted[:] = [(order, self.ids[order])]
        order, ordered = self._sorted[0]
        rows = order[ordered.searchsorted(ids, "right") - 1]
        rows[self.ids[rows] != ids] = -1
        if len(order) < len(self.ids):
            newest = ids[:, None] == self.ids[len(order) :][::-1]
            rows = np.where(newest.any(axis=1), len(self.ids) - 1 - newest.argmax(axis=1), rows)
        return np.where(are_live(store, rows), rows, -1)  # removing an id removes all its rows

    def all_rows(self, store: Store, ids: np.ndarray) -> np.ndarray:
        """The live rows that have any of `ids`, ascending."""
        rows = np.flatnonzero(np.isin(self.ids, ids))
        return rows[are_live(store, rows)]
