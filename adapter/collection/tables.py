"""The database's tables, and the statements that read and change them.

A record has a *row*, a number that is its id in the index. Rows only rise: a record that is replaced gets a new one.
So the index catches up with the log of changes by removing the rows that it lists, and adding those past its last.
Folders must open for ever: a change to the schema needs a new `VERSION`, and code that upgrades the old one.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from adapter.collection.database import in_pieces, insert, joined, select_rows
from adapter.collection.values import fields_of
from adapter.validation import check_total

APPLICATION_ID, VERSION = int.from_bytes(b"LSHc"), 1
_SCHEMA = (
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {VERSION}",
    "CREATE TABLE settings (empty_index BLOB NOT NULL)",
    "CREATE TABLE records (row INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, document TEXT, metadata TEXT NOT NULL)",
    "CREATE TABLE vectors (row INTEGER PRIMARY KEY, vector BLOB NOT NULL)",
    # `value` has no type, so that SQLite converts nothing.
    "CREATE TABLE fields (row INTEGER, key TEXT, kind INTEGER, value, PRIMARY KEY (row, key, kind, value)) "
    "WITHOUT ROWID",
    "CREATE INDEX fields_by_value ON fields (key, kind, value)",
    "CREATE TABLE changes (number INTEGER PRIMARY KEY, stamp INTEGER, last_row INTEGER, n_rows INTEGER, removed BLOB)",
    "INSERT INTO changes VALUES (0, random(), 0, 0, x'')",
)
VECTOR, _ROW = np.dtype("<f4"), np.dtype("<i8")
_READ_BYTES = 1 << 20  # of vectors that are copied at once


class Change(NamedTuple):
    """A committed change, and what the collection held after it."""

    number: int  # rises by one, and by one more for each row removed
    stamp: int  # random: another database, or one restored from a backup, has other changes under the same numbers
    last_row: int
    n_rows: int


class NewRecord(NamedTuple):
    id: str
    vector: np.ndarray  # of type `VECTOR`
    document: str | None
    metadata: dict[str, Any]
    json: str


def create(db: sqlite3.Connection, empty_index: bytes) -> None:
    for statement in _SCHEMA:
        db.execute(statement)
    db.execute("INSERT INTO settings VALUES (?)", (empty_index,))


def empty_index(db: sqlite3.Connection) -> bytes | None:
    """The file of an index with the collection's settings, or None if the database is still blank."""
    if not db.execute("SELECT 1 FROM sqlite_master LIMIT 1").fetchall():
        return None
    [(application, version)] = db.execute("SELECT * FROM pragma_application_id, pragma_user_version")
    if application != APPLICATION_ID:
        raise ValueError("it is another program's database")
    if version != VERSION:
        raise ValueError(f"it has format version {version}, and this release reads {VERSION}")
    [(file,)] = db.execute("SELECT empty_index FROM settings")
    return file


def latest_change(db: sqlite3.Connection) -> Change:
    [values] = db.execute("SELECT number, stamp, last_row, n_rows FROM changes ORDER BY number DESC LIMIT 1")
    return Change(*values)


def logged_change(db: sqlite3.Connection, number: int, stamp: int) -> Change | None:
    """That change, if this database made it and its log still reaches so far back."""
    found = db.execute(
        "SELECT last_row, n_rows FROM changes WHERE number = ? AND stamp = ?", (number, stamp)
    ).fetchall()
    return Change(number, stamp, *found[0]) if found else None


def removed_since(db: sqlite3.Connection, change: Change) -> np.ndarray:
    lists = db.execute("SELECT removed FROM changes WHERE number > ?", (change.number,))
    return np.frombuffer(b"".join(removed for (removed,) in lists), _ROW)


def vectors_after(db: sqlite3.Connection, row: int, d: int) -> tuple[np.ndarray, np.ndarray]:
    """The later rows, ascending, and their vectors."""
    rows = np.sort(select_rows(db, "records WHERE row > ?", (row,)))
    x, done = np.empty((len(rows), d), np.float32), 0
    cursor = db.execute("SELECT vector FROM vectors WHERE row > ? ORDER BY row", (row,))
    while some := cursor.fetchmany(_READ_BYTES // (4 * d)):
        x[done : done + len(some)] = np.frombuffer(b"".join([vector for (vector,) in some]), VECTOR).reshape(-1, d)
        done += len(some)
    if done != len(rows):
        raise sqlite3.DatabaseError(f"the database is damaged: {len(rows):,} records have {done:,} vectors")
    return rows, x


def all_rows(db: sqlite3.Connection) -> np.ndarray:
    return select_rows(db, "records")


def rows_of(db: sqlite3.Connection, ids: Sequence[str]) -> np.ndarray:
    """The rows of those ids that exist, in no order."""
    return joined([select_rows(db, f"records WHERE id IN {marks}", piece) for marks, piece in in_pieces(ids)])


def records_of(db: sqlite3.Connection, rows: Sequence[int]) -> Iterator[tuple[int, str, str | None, str]]:
    """The row, id, document and JSON of each."""
    for marks, piece in in_pieces(rows):
        yield from db.execute(f"SELECT row, id, document, metadata FROM records WHERE row IN {marks}", piece).fetchall()


def vectors_of(db: sqlite3.Connection, rows: Sequence[int]) -> dict[int, np.ndarray]:
    return {
        row: np.frombuffer(vector, VECTOR).astype(np.float32)
        for marks, piece in in_pieces(rows)
        for row, vector in db.execute(f"SELECT row, vector FROM vectors WHERE row IN {marks}", piece)
    }


def change(db: sqlite3.Connection, removed: np.ndarray, added: Sequence[NewRecord] = ()) -> None:
    """Remove distinct rows that exist, then add records whose ids are free, and log it."""
    if not len(removed) and not added:
        return
    before = latest_change(db)
    number, n_rows = before.number + 1 + len(removed), before.n_rows - len(removed) + len(added)
    check_total(n_rows)
    for marks, piece in in_pieces(removed.tolist()):
        for table in "records", "vectors", "fields":
            db.execute(f"DELETE FROM {table} WHERE row IN {marks}", piece)
    new = list(enumerate(added, before.last_row + 1))
    insert(db, "records", 4, ((row, record.id, record.document, record.json) for row, record in new))
    insert(db, "vectors", 2, ((row, record.vector.data) for row, record in new))
    insert(db, "fields", 4, (field for row, record in new for field in fields_of(row, record.metadata)))
    logged = number, before.last_row + len(added), n_rows, removed.astype(_ROW).tobytes()
    db.execute("INSERT INTO changes VALUES (?, random(), ?, ?, ?)", logged)
    # An index that has missed more changes than there are rows is built anew as quickly as it would catch up.
    db.execute("DELETE FROM changes WHERE number < ?", (number - n_rows,))
