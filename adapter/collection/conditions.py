"""Find the rows that meet a condition. SQLite answers each comparison from an index, and the answers are combined.

As one statement, SQLite would intersect in temporary tables, and could not tell which comparison is the narrowest.
Arrays of rows are in no order, and may repeat a row.
"""

import sqlite3
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from adapter.collection.database import in_pieces, joined, select_rows
from adapter.collection.listings import BROAD_SHARE, Comparison, Listings
from adapter.collection.tables import Change

_LOOK_UP_COST = 4  # measured: looking up one row's value takes as long as listing so many rows from the index
_FEW_ROWS = 256  # are listed so quickly that a narrower condition is not worth looking for
_UNMERGED = 16  # the alternatives whose rows are held at once, repeats and all


class Source(NamedTuple):
    """One view of the database."""

    db: sqlite3.Connection
    change: Change
    all_rows: Callable[[], np.ndarray]
    listings: Listings | None  # only for a search, whose index passes over the rows that have been removed

    @property
    def broad(self) -> int:
        """A comparison that more rows pass is broad."""
        return max(int(BROAD_SHARE * self.change.n_rows), _FEW_ROWS)


class Match(Comparison):
    def exceeds(self, source: Source, count: int) -> bool:
        """Whether more than `count` rows match. It takes time for no more than that many."""
        sql = f"SELECT 1 FROM {self.sql()} LIMIT 1 OFFSET ?"
        return bool(source.db.execute(sql, (*self.arguments, count)).fetchall())

    def rows(self, source: Source, among: np.ndarray | None) -> np.ndarray:
        """The rows that match: of all, or of those `among`."""
        if among is not None and len(among) <= source.broad and self.exceeds(source, _LOOK_UP_COST * len(among)):
            sql, pieces = f"{self.sql(value='+value')} AND row IN ", in_pieces(np.sort(among).tolist())
            return joined([select_rows(source.db, sql + marks, (*self.arguments, *rows)) for marks, rows in pieces])
        if source.listings and not self.tests[0].startswith("IN") and self.exceeds(source, source.broad):
            rows = source.listings.rows(source.db, source.change, self)
        else:
            rows = select_rows(source.db, self.sql(), self.arguments)
        return rows if among is None else rows[np.isin(rows, among)]


class AllOf(NamedTuple):
    parts: list["Condition"]

    def exceeds(self, source: Source, count: int) -> bool:
        return all(part.exceeds(source, count) for part in self.parts)

    def _narrowest_first(self, source: Source) -> list["Condition"]:
        count = _FEW_ROWS
        while len(self.parts) > 1 and count <= source.broad:  # past that, each is listed anyway
            for place, part in enumerate(self.parts):
                if not part.exceeds(source, count):
                    return [part, *self.parts[:place], *self.parts[place + 1 :]]
            count *= 4
        return self.parts

    def rows(self, source: Source, among: np.ndarray | None) -> np.ndarray:
        first, *others = self._narrowest_first(source) if among is None else self.parts
        rows = first.rows(source, among)
        for part in others:
            rows = part.rows(source, rows)
        return rows


class AnyOf(NamedTuple):
    parts: list["Condition"]

    def exceeds(self, source: Source, count: int) -> bool:
        return any(part.exceeds(source, count // len(self.parts)) for part in self.parts)

    def rows(self, source: Source, among: np.ndarray | None) -> np.ndarray:
        found: list[np.ndarray] = []
        for part in self.parts:
            found.append(part.rows(source, among))
            if len(found) > _UNMERGED and sum(map(len, found)) > 2 * source.change.n_rows:
                found = [np.unique(joined(found))]
        return joined(found)


class Not(NamedTuple):
    part: "Condition"

    def exceeds(self, source: Source, count: int) -> bool:
        return True  # it starts from every row, however few it leaves

    def rows(self, source: Source, among: np.ndarray | None) -> np.ndarray:
        rows = source.all_rows() if among is None else among
        return rows[np.isin(rows, self.part.rows(source, among), invert=True)]


Condition = Match | AllOf | AnyOf | Not
