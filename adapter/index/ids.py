"""The two ways of naming rows: by position, as FAISS's flat indexes do, or by ids that the user gave.

The `rows_...` methods give live rows, as ascending int32.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from adapter.arrays import extended
from adapter.index.matching import (
    distinct_below,
    keep_live,
    list_flagged,
    look_up_bits,
    look_up_sorted,
    match_dense,
    match_in_order,
    match_sorted,
)
from adapter.vectors.store import Store, are_live, live_flags, live_rows

_UNSORTED = 4096  # the newest ids stay unsorted until there are this many, plus a 64th of all
_FEW = 8  # ids that are quicker to find by comparing than by sorting
_MANY = 4096  # more positions than this, and than a 16th of the rows, are looked up in a list of the live rows
_PASS = 64  # a filter of more than one id for so many rows is matched in one pass over all the rows
_DENSE = 16  # ids are dense if their range is at most so many times their number


def flagged(flags: np.ndarray) -> np.ndarray:
    return flags.nonzero()[0].astype(np.int32)


@dataclass(frozen=True, eq=False)
class Positions:
    """A row's id is the number of live rows before it."""

    removed: np.ndarray  # rows, ascending

    @property
    def nbytes(self) -> int:
        return self.removed.nbytes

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
        if not 0 <= id < store.n_live:
            return -1
        return id + int(self._gaps.searchsorted(np.int32(id), "right")) if len(self.removed) else id

    def last_rows(self, store: Store, ids: np.ndarray) -> np.ndarray:
        """The row of each id, or -1."""
        known = ids.view(np.uint64) < store.n_live
        rows = self._rows(store, (ids * known).astype(np.int32)) if len(self.removed) else ids
        return np.where(known, rows, -1)

    def rows_among(self, store: Store, ids: np.ndarray) -> np.ndarray:
        known, end = np.empty(len(ids), np.int32), store.n_live
        if (count := distinct_below(ids, end, known)) < 0:
            count = distinct_below(np.sort(ids), end, known)
        return self._rows(store, known[:count])

    def rows_between(self, store: Store, low: int, end: int) -> np.ndarray:
        end = max(min(end, store.n_live), 0)
        return self._rows(store, np.arange(min(max(low, 0), end), end, dtype=np.int32))

    def rows_in_bitmap(self, store: Store, bitmap: np.ndarray) -> np.ndarray:
        count = min(store.n_live, 8 * len(bitmap))
        return self._rows(store, flagged(np.unpackbits(bitmap, count=count, bitorder="little").view(bool)))


@dataclass(frozen=True, eq=False)
class Labels:
    """Each row has the id it was added with. Ids may repeat."""

    ids: np.ndarray
    # The order of the first ids, and those ids in order: made at the first look-up, kept as rows are added.
    _sorted: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)

    @property
    def nbytes(self) -> int:
        return self.ids.nbytes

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

    @cached_property
    def _range(self) -> tuple[int, int]:
        """The lowest id, and how many values there are from it to the highest."""
        low = int(self.ids.min())
        return low, int(self.ids.max()) - low + 1

    @cached_property
    def _distinct(self) -> bool:
        return bool(np.diff(np.sort(self.ids)).all())

    def _newest_rows(self, first: int, ids: np.ndarray) -> np.ndarray:
        """The rows from `first` on that have one of `ids`, which ascend."""
        newest = self.ids[first:]
        return first + flagged(ids.take(ids.searchsorted(newest), mode="clip") == newest)

    def _rows_of_few(self, ids: np.ndarray) -> np.ndarray:
        """The rows of `ids`, live or not, by binary search."""
        (order, ordered), ids = self._order(1), np.sort(ids)
        rows = look_up_sorted(ordered, order, ids)
        rows.sort()
        return np.append(rows, self._newest_rows(len(order), ids)) if len(order) < len(self.ids) else rows

    def _rows_of_many(self, ids: np.ndarray) -> np.ndarray:
        """The rows of `ids`, live or not, by the quickest pass that the ids allow."""
        rows, (low, span) = np.empty(len(self.ids), np.int32), self._range
        if span <= _DENSE * len(rows):
            return rows[: match_dense(self.ids, ids, low, np.zeros(span, np.uint8), rows)]
        if match_in_order(self.ids, ids, rows) and self._distinct:  # as when picked from a column of all the ids
            return rows[: len(ids)]
        (order, ordered), flags = self._order(1), np.zeros(len(rows), bool)
        if not match_sorted(ordered, order, ids, flags):
            match_sorted(ordered, order, ids := np.sort(ids), flags)
        flags[self._newest_rows(len(order), ids)] = True
        return rows[: list_flagged(flags, rows)]

    def rows_among(self, store: Store, ids: np.ndarray) -> np.ndarray:
        if not len(ids) or (len(ids) <= _FEW and not self._sorted):
            return _live(store, np.isin(self.ids, ids, kind="sort"))
        rows = self._rows_of_many(ids) if len(ids) * _PASS > len(self.ids) else self._rows_of_few(ids)
        return rows[: keep_live(rows, store.live)] if len(store.live) else rows

    def rows_between(self, store: Store, low: int, end: int) -> np.ndarray:
        return _live(store, (self.ids >= low) & (self.ids < end))

    def rows_in_bitmap(self, store: Store, bitmap: np.ndarray) -> np.ndarray:
        look_up_bits(bitmap, self.ids, flags := np.empty(len(self.ids), bool))
        return _live(store, flags)


def _live(store: Store, flags: np.ndarray) -> np.ndarray:
    return flagged(flags & live_flags(store) if len(store.live) else flags)
