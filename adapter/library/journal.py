"""The vectors that a run has encoded but not yet put in the index. They outlive a run that is stopped or killed."""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path

import numpy as np

from adapter.library.encoding import Encoding

_SCHEMA = {
    "encoding": "CREATE TABLE IF NOT EXISTS encoding (json TEXT NOT NULL)",
    "vectors": "CREATE TABLE IF NOT EXISTS vectors (key TEXT PRIMARY KEY, vector BLOB NOT NULL)",
}


class Journal:
    """float32 vectors by key, all of one encoding."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self.is_started = False

    def start(self, encoding: Encoding) -> None:
        """Keep the vectors of an earlier run only if it had this encoding."""
        self.is_started = True
        with self._database as database:
            saved = database.execute("SELECT json FROM encoding").fetchone()
            if not (saved and Encoding(**json.loads(saved[0])).has_vectors_of(encoding)):
                database.execute("DELETE FROM vectors")
                database.execute("DELETE FROM encoding")
                database.execute("INSERT INTO encoding VALUES (?)", [json.dumps(asdict(encoding))])

    def add(self, vectors: Iterable[tuple[str, np.ndarray]]) -> None:
        with self._database as database:
            rows = ((key, vector.astype("<f4").tobytes()) for key, vector in vectors)
            database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", rows)

    def saved_keys(self) -> set[str]:
        return {key for (key,) in self._database.execute("SELECT key FROM vectors")}

    def vector(self, key: str) -> np.ndarray:
        (data,) = self._database.execute("SELECT vector FROM vectors WHERE key = ?", [key]).fetchone()
        return np.frombuffer(data, "<f4")


def journal_path(index_path: Path) -> Path:
    return Path(f"{index_path.resolve()}.partial")


@contextmanager
def open_journal(index_path: Path) -> Iterator[Journal]:
    """An index's journal, which one run at a time can hold. It is deleted if it is empty, or its run succeeds."""
    path = journal_path(index_path)
    is_kept = os.access(path.parent, os.W_OK)  # in a read-only folder, SQLite's own temporary file has to do
    is_spent = False
    try:
        with closing(sqlite3.connect(path if is_kept else "", timeout=0)) as database:
            _claim(database)
            journal = Journal(database)
            try:
                yield journal
                is_spent = journal.is_started
            finally:
                is_spent = is_spent or not journal.saved_keys()
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise RuntimeError(f"another run is updating {index_path}: wait until it has finished") from None
        raise RuntimeError(f"cannot keep this run's progress in {path}: {error}") from error
    finally:
        if is_spent and is_kept:
            path.unlink(missing_ok=True)


def _claim(database: sqlite3.Connection) -> None:
    """Take a lock that lasts until the connection closes, or its process dies."""
    database.execute("PRAGMA locking_mode = EXCLUSIVE")
    if {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")} - _SCHEMA.keys():
        raise sqlite3.DatabaseError("it is another program's database")
    database.execute("PRAGMA journal_mode = WAL")
    database.execute("PRAGMA synchronous = NORMAL")  # a power cut can lose the last batches, but damages nothing
    with database:
        database.execute("BEGIN EXCLUSIVE")
        for statement in _SCHEMA.values():
            database.execute(statement)
