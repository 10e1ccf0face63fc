"""The two ways of naming rows: by position, as FAISS's flat indexes do, or by ids that the user gave.

The `rows_...` methods give live rows, as ascending int32.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from adapter.kernels.exact import Store
from adapter.kernels.filters import distinct_below, look_up_bits
from adapter.tables.arrays import extended
from adapter.tables.placing import ranges
from adapter.tables.store import are_live, live_flags, live_rows

_UNSORTED = 4096  # newest ids, beyond a 64th of all, that a look-up reads one by one
_FEW = 8  # ids that are quicker to find by comparing than by sorting
_MANY = 4096  # rows that are quicker to find in a list of all than one by one, if they are a 16th of all


def flagged(flags: np.ndarray) -> np.ndarray:
    return flags.nonzero()[0].astype(np.int32)


@dataclass(frozen=True, eq=False)
class Positions:
    """A row's id is the number of live rows before it."""

    removed: np.ndarray  # rows, ascending

    @cached_property
    def _gaps(self) -> np.ndarray:
        """The id that follows each removed row."""
        return (self.removed - np.arange(len(self.removed))).astype(np.int32)

    def _rows(self, store: Store, ids: np.ndarray) -> np.ndarray:
        """The rows of int32 ids that all exist."""
        if not len(self.removed):
            return ids
        if len(ids) > max(_MANY, len(store.data) // 16):
            return live_rows(store).take(ids)
        return ids + self._gaps.searchsorted(ids, "right").astype(np.int32)

    def of_rows(self, rows: np.ndarray) -> np.ndarray:
        """The ids of live rows; -1 stays -1."""
        return rows - self.removed.searchsorted(rows) if len(self.removed) else rows

    def last_row(self, store: Store, id: int) -> int:
        """The row of one id, or -1."""
        if not 0 <= id < len(store.data) - len(self.removed):
            return -1
        return id + int(self._gaps.searchsorted(np.int32(id), "right")) if len(self.removed) else id

    def last_rows(self, store: Store, ids: np.ndarray) -> np.ndarray:
        """The row of each id, or -1."""
        known = ids.view(np.uint64) < len(store.data) - len(self.removed)
        rows = self._rows(store, (ids * known).astype(np.int32)) if len(self.removed) else ids
        return np.where(known, rows, -1)

    def rows_among(self, store: Store, ids: np.ndarray) -> np.ndarray:
        known, end = np.empty(len(ids), np.int32), len(store.data) - len(self.removed)
        if (count := distinct_below(ids, end, known)) < 0:
            count = distinct_below(np.sort(ids), end, known)
        return self._rows(store, known[:count])

    def rows_between(self, store: Store, low: int, end: int) -> np.ndarray:
        end = max(min(end, len(store.data) - len(self.removed)), 0)
        return self._rows(store, np.arange(min(max(low, 0), end), end, dtype=np.int32))

    def rows_in_bitmap(self, store: Store, bitmap: np.ndarray) -> np.ndarray:
        count = min(len(store.data) - len(self.removed), 8 * len(bitmap))
        return self._rows(store, flagged(np.unpackbits(bitmap, count=count, bitorder="little").view(bool)))


@dataclass(frozen=True, eq=False)
class Labels:
    """Each row has the id it was added with. Ids may repeat."""

    ids: np.ndarray
    # The order of the first ids, and those ids in order: made at the first look-up, kept as rows are added.
    _sorted: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)

    def appended(self, ids: np.ndarray) -> Self:
        longer = extended(self.ids, len(self.ids) + len(ids))
        longer[len(self.ids) :] = ids
        return type(self)(longer, self._sorted[:])

    def _order(self, n_wanted: int) -> tuple[np.ndarray, np.ndarray]:
        """`_sorted`, renewed if comparing so many ids with each of the newest would take too long."""
        unsorted = len(self.ids) - (len(self._sorted[0][0]) if self._sorted else 0)
        if not self._sorted or unsorted * max(n_wanted, _FEW) > (_UNSORTED + len(self.ids) // 64) * _FEW:
            order = np.argsort(self.ids, kind="stable").astype(np.int32)
            self._sorted[:] = [(order, self.ids[order])]
        return self._sorted[0]

    def of_rows(self, rows: np.ndarray) -> np.ndarray:
        """The ids of live rows; -1 stays -1."""
        ids = self.ids.take(rows)
        ids[rows < 0] = -1
        return ids

    def last_row(self, store: Store, id: int) -> int:
        """The last live row of one id, or -1."""
        order, ordered = self._order(1)
        row = int(order[ordered.searchsorted(id, "right") - 1])
        if len(order) < len(self.ids) and len(newest := (self.ids[len(order) :] == id).nonzero()[0]):
            row = len(order) + int(newest[-1])
        live = row >> 3 >= len(store.live) or store.live[row >> 3] >> (row & 7) & 1
        return row if live and self.ids[row] == id else -1  # removing an id removes all its rows

    def last_rows(self, store: Store, ids: np.ndarray) -> np.ndarray:
        """The last live row of each id, or -1."""
        order, ordered = self._order(len(ids))
        rows = order[ordered.searchsorted(ids, "right") - 1]
        if len(order) < len(self.ids):
            newest = ids[:, None] == self.ids[len(order) :][::-1]
            rows = np.where(newest.any(axis=1), len(self.ids) - 1 - newest.argmax(axis=1), rows)
        return np.where((self.ids[rows] == ids) & are_live(store, rows), rows, -1)

    def rows_among(self, store: Store, ids: np.ndarray) -> np.ndarray:
        if len(ids) <= _FEW and not self._sorted:
            return _live(store, np.isin(self.ids, ids, kind="sort"))
        order, ordered = self._order(len(ids))
        starts = ordered.searchsorted(ids := np.unique(ids, sorted=True))
        flags = np.zeros(len(self.ids), bool)
        flags[order[ranges(starts, ordered.searchsorted(ids, "right") - starts)]] = True
        if len(order) < len(self.ids):
            flags[len(order) :] = (ids[:, None] == self.ids[len(order) :]).any(axis=0)
        return _live(store, flags)

    def rows_between(self, store: Store, low: int, end: int) -> np.ndarray:
        return _live(store, (self.ids >= low) & (self.ids < end))

    def rows_in_bitmap(self, store: Store, bitmap: np.ndarray) -> np.ndarray:
        look_up_bits(bitmap, self.ids, flags := np.empty(len(self.ids), bool))
        return _live(store, flags)


def _live(store: Store, flags: np.ndarray) -> np.ndarray:
    return flagged(flags & live_flags(store) if len(store.live) else flags)
