"""Transactions on one SQLite file, for any number of threads and processes."""

import errno
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

import adapter.threads  # noqa: F401 (so that ours runs before its hook for forks, whose lock a call may be waiting for)

_PRAGMAS = (
    "page_size = 16384",  # a page of the default size holds two vectors of width 384, and is a quarter empty
    "journal_mode = WAL",  # readers and the writer do not wait for each other
    "synchronous = FULL",  # a commit returns once it is on the disk
    "fullfsync = ON",  # on macOS too
    "temp_store = MEMORY",  # a search needs no free space on any disk
    "cache_size = -32768",  # KiB at most, for each connection: the default holds only 128 such pages
)
_BUSY_SECONDS = 0.1  # that SQLite waits for a lock, before Python gets a chance to handle Ctrl-C
_WAL_BYTES = 64 << 20  # past this size the log is emptied, which SQLite never does while readers keep overlapping
_VARIABLES = 900  # in one statement; SQLite before 3.32 takes 999

_door = threading.Lock()  # held while a connection is taken, and throughout a fork
_loans: set[object] = set()  # one for each connection that is in use
_databases: "weakref.WeakSet[Database]" = weakref.WeakSet()


def _close_all(connections: list[sqlite3.Connection]) -> None:
    with suppress(IndexError):
        while True:
            connections.pop().close()


def _before_fork() -> None:
    """Leave no connection open. A child would believe that it held the parent's locks, and corrupt the file."""
    _door.acquire()
    while _loans:
        time.sleep(0.001)
    for database in _databases:
        _close_all(database._idle)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_door.release, after_in_child=_door.release)


def _patiently(db: sqlite3.Connection, sql: str) -> None:
    """Run a statement that needs a lock, however long another connection holds that."""
    while True:
        try:
            db.execute(sql).fetchall()
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                raise
            time.sleep(0.001)  # SQLite does not wait for every kind of lock


class Database:
    """Lends a connection to each transaction, and keeps it for the next."""

    def __init__(self, path: Path) -> None:
        self._path, self._wal = path, path.with_name(f"{path.name}-wal")
        self._idle: list[sqlite3.Connection] = []
        self._file: os.stat_result | None = None
        self._close = weakref.finalize(self, _close_all, self._idle)
        self._close.atexit = False  # other handlers may still need it
        with _door:
            _databases.add(self)

    def close(self) -> None:
        with _door:
            self._close()

    def _check_open(self) -> None:
        if not self._close.alive:
            raise ValueError(f"the collection in {self._path.parent} is closed")
        # SQLite would go on writing to a file that has been deleted. `stat` refuses one that is missing.
        if self._file and not os.path.samestat(self._file, self._path.stat()):
            raise OSError(errno.ESTALE, "the collection was replaced while open: open it again", str(self._path))

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        self._check_open()
        with _door:
            is_new = not self._idle
            db = self._connect() if is_new else self._idle.pop()
            _loans.add(loan := object())
        try:
            for pragma in _PRAGMAS if is_new else ():
                _patiently(db, f"PRAGMA {pragma}")
            yield db
            if self._close.alive:
                self._idle.append(db)
            else:
                db.close()
        except BaseException:
            with suppress(sqlite3.Error):
                db.rollback()  # closing is put off for as long as a traceback holds a cursor
            db.close()
            raise
        finally:
            _loans.discard(loan)

    def _connect(self) -> sqlite3.Connection:
        db = sqlite3.connect(self._path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        self._file = self._file or self._path.stat()
        return db

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """A connection that is to call `begin_reading`. Its transaction ends with the block."""
        with self._connection() as db:
            yield db
            db.rollback()

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """The only writer. Its changes are on the disk when the block ends, or else none is made."""
        with self._connection() as db:
            _patiently(db, "BEGIN IMMEDIATE")
            yield db
            db.commit()
            with suppress(OSError, sqlite3.OperationalError):  # the change is safe, even if the disk is now full
                if self._wal.stat().st_size > _WAL_BYTES:
                    db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()


def begin_reading(db: sqlite3.Connection) -> sqlite3.Connection:
    """From now until its transaction ends, `db` sees the database as it is at this moment."""
    db.execute("BEGIN")
    _patiently(db, "PRAGMA schema_version")  # the first read fixes the view
    return db


def in_pieces(values: Sequence[Any]) -> Iterator[tuple[str, Sequence[Any]]]:
    """Runs of values that fit one statement, each with its placeholders: `(?,?,?)`."""
    for start in range(0, len(values), _VARIABLES):
        piece = values[start : start + _VARIABLES]
        yield f"({','.join('?' * len(piece))})", piece


def insert(db: sqlite3.Connection, table: str, width: int, entries: Iterable[tuple[Any, ...]]) -> None:
    """Many entries to a statement. `executemany` is slower, and waits for the GIL after each entry."""
    values, marks = chain.from_iterable(entries), f"({','.join('?' * width)})"
    while piece := list(islice(values, _VARIABLES // width * width)):
        db.execute(f"INSERT INTO {table} VALUES {','.join([marks] * (len(piece) // width))}", piece)


def select_rows(db: sqlite3.Connection, source: str, values: Sequence[Any] = (), order: str = "") -> np.ndarray:
    """The column `row` of a table. As one text, it arrives many times faster than as a tuple for each."""
    # SQLite promises the order of `group_concat` only over a window.
    window = order and f"OVER (ORDER BY {order} ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)"
    [(text,)] = db.execute(f"SELECT group_concat(row) {window} FROM {source} LIMIT 1", values).fetchall() or [("",)]
    return np.fromstring(text or "", np.int64, sep=",")


def joined(rows: list[np.ndarray]) -> np.ndarray:
    return np.concatenate(rows) if rows else np.zeros(0, np.int64)
