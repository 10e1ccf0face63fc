"""List the rows that pass one comparison. SQLite takes 60 ns for each, so a broad comparison avoids most of that.

The rows that have a key are read once in the order of their values, and kept. SQLite then names the first and the last
that pass, and all between them pass too, since a row's values never change. It tests newer rows one by one.
"""

import sqlite3
from typing import Any, NamedTuple

import numpy as np

from adapter.collection.database import select_rows
from adapter.collection.tables import Change
from adapter.collection.values import IN_LIST

# With a smaller share of the rows, SQLite's own list takes about as long as a search's pass over every row's id.
BROAD_SHARE = 1 / 64


class Comparison(NamedTuple):
    """A key has a value of this kind that passes the tests."""

    key: str
    kind: int
    tests: tuple[str, ...] = ()  # SQL of our own, such as `>= ?`
    values: tuple[Any, ...] = ()

    @property
    def arguments(self) -> tuple[Any, ...]:
        return self.key, self.kind, *self.values

    def sql(self, key: str = "key", value: str = "value") -> str:
        """The entries that pass. A plus sign before a column keeps SQLite from looking for it in an index."""
        return " AND ".join([f"fields WHERE {key} = ?", "kind = ?", *(f"{value} {test}" for test in self.tests)])


class Listings:
    """The orders that have been read from one database."""

    def __init__(self) -> None:
        self._kept: dict[Comparison, tuple[Change, np.ndarray]] = {}

    def rows(self, db: sqlite3.Connection, now: Change, comparison: Comparison) -> np.ndarray:
        """The rows that pass a test for one value or one range, among which some may have been removed."""
        # A row can have many members in a list, and must have one place in an order.
        wider = comparison if comparison.kind >= IN_LIST else Comparison(comparison.key, comparison.kind)
        then, order = self._order(db, now, wider)
        sql, arguments = f"SELECT row FROM {comparison.sql()} AND +row <= ?", (*comparison.arguments, then.last_row)
        newer = select_rows(db, f"{comparison.sql('+key')} AND row > ?", arguments)
        places = [
            np.flatnonzero(order == row).item()
            for way in ("ASC", "DESC")
            for (row,) in db.execute(f"{sql} ORDER BY value {way}, row {way} LIMIT 1", arguments)
        ]
        return np.concatenate([order[places[0] : places[1] + 1], newer]) if places else newer

    def _order(self, db: sqlite3.Connection, now: Change, wider: Comparison) -> tuple[Change, np.ndarray]:
        kept = self._kept.get(wider)
        # One that another thread read later lacks rows that are still here.
        if not kept or kept[0].number > now.number or not _is_recent(kept[0], now):
            kept = now, select_rows(db, wider.sql(), wider.arguments, order="value, row")
            recent = {other: its for other, its in self._kept.items() if _is_recent(its[0], now)}
            self._kept = recent | {wider: kept}  # a new dictionary, since other threads may be reading the old
        return kept


def _is_recent(then: Change, now: Change) -> bool:
    return now.last_row - then.last_row <= BROAD_SHARE * now.n_rows
