"""The index in this process: kept level with the database, and saved so that the next process need not build it."""

import logging
import re
import sqlite3
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from adapter.collection import tables
from adapter.collection.database import begin_reading
from adapter.collection.listings import Listings
from adapter.collection.tables import Change
from adapter.index.base import Index
from adapter.index.snapshot import Snapshot
from adapter.integrations.index_io import clone_index, read_index, write_index
from adapter.storage.index_files import IndexFileError

# A file's name has the version of its tables, and the number and stamp of the last change that it holds.
_FILE = re.compile(r"(?P<draft>\.)?cache-(?P<version>\d+)-(?P<number>\d{1,18})-(?P<stamp>[0-9a-f]{16})\.index(?(1).*)")
_UNSAVED_SHARE, _UNSAVED_ROWS = 1 / 16, 1024  # the index is saved once the changes exceed both of these,
_SLOW_SECONDS = 1.0  # or once catching up has taken this long, as it can when the tables are refitted.
_DRAFT_SECONDS = 60  # a draft that has not grown for this long was left by a process that was killed
_logger = logging.getLogger("adapter.collection")


class View(NamedTuple):
    """An index that holds the rows as one change left them, and that nothing changes."""

    frozen: Index
    change: Change
    listings: Listings


class IndexCache:
    def __init__(self, folder: Path, empty: Index) -> None:
        self._folder, self._empty, self._version = folder, empty, Snapshot(empty).saved().tables_version
        self._lock = threading.Lock()  # taken only while a connection is in use, so never held at a fork
        self._index = empty  # the one that changes. Searches use a clone, which shares its memory
        self._view: View | None = None
        self._saved: Change | None = None  # the last change that is known to be in a file, or that a save was tried for
        self._due: tuple[View, list[str]] | None = None  # what is to be saved, and the files there were then

    def begin(self, db: sqlite3.Connection) -> View:
        """Begin a reading transaction on `db`, and return a view of exactly the rows that it sees."""
        with self._lock:  # so that no transaction is older than the index
            latest = tables.latest_change(begin_reading(db))
            if self._view is None or self._view.change != latest:
                self._view = self._caught_up(db, latest)
            return self._view

    def _caught_up(self, db: sqlite3.Connection, latest: Change) -> View:
        held = self._view and tables.logged_change(db, self._view.change.number, self._view.change.stamp)
        listings = self._view.listings if self._view and held else Listings()
        self._view = None  # if this fails half way, the next search starts afresh
        if not held:
            self._index = clone_index(self._empty)
            held = self._saved = self._load(db)
        start = time.monotonic()
        if held and len(removed := tables.removed_since(db, held)):
            self._index.remove_ids(removed)
        rows, x = tables.vectors_after(db, held.last_row if held else 0, self._empty.d)
        self._index.add_with_ids(x, rows)
        view, was_slow = View(clone_index(self._index), latest, listings), time.monotonic() - start > _SLOW_SECONDS
        if (was_slow and held != latest) or (_is_stale(self._saved, latest) and self.needs_saving(db)):
            self._saved, self._due = latest, (view, [file.string for file in self._files()])
        return view

    def _files(self) -> list[re.Match[str]]:
        return [file for path in self._folder.iterdir() if (file := _FILE.fullmatch(path.name))]

    def _path(self, change: Change) -> Path:
        return self._folder / f"cache-{self._version}-{change.number}-{change.stamp + 2**63:016x}.index"

    def _saved_changes(self, db: sqlite3.Connection) -> list[Change]:
        """Those that a file holds and that the log can be followed from, the latest first."""
        usable = (file for file in self._files() if not file["draft"] and int(file["version"]) == self._version)
        logged = (tables.logged_change(db, int(file["number"]), int(file["stamp"], 16) - 2**63) for file in usable)
        return sorted(filter(None, logged), reverse=True)

    def _load(self, db: sqlite3.Connection) -> Change | None:
        for change in self._saved_changes(db):
            try:
                self._index = index = read_index(self._path(change))
            except IndexFileError:  # it is damaged, or was replaced since it was listed
                with suppress(OSError):
                    self._path(change).unlink()
            else:
                index.recall, index.n_probes = self._empty.recall, self._empty.n_probes
                return change
        return None

    def needs_saving(self, db: sqlite3.Connection) -> bool:
        """Whether no process has saved the index recently enough."""
        self._saved = next(iter(self._saved_changes(db)), None)
        return _is_stale(self._saved, tables.latest_change(db))

    def save_if_due(self) -> None:
        """Call this outside any transaction. Other threads search meanwhile, and a failure loses nothing."""
        due, self._due = self._due, None
        if due is None:
            return
        (index, change, _), older = due
        files = self._files()
        if any(not file["draft"] and file.string not in older for file in files):
            return  # another process has just saved
        if any(file["draft"] and _is_growing(self._folder / file.string) for file in files):
            self._due = self._due or due  # another is saving, unless it has been killed
            return
        try:
            write_index(index, path := self._path(change))
        except IndexFileError as error:
            _logger.warning("The index is not saved, so the collection will be slower to open: %s", error)
            return
        for name in {file.string for file in files} - {path.name}:
            with suppress(OSError):
                (self._folder / name).unlink()


def _is_growing(draft: Path) -> bool:
    with suppress(FileNotFoundError):
        return time.time() - draft.stat().st_mtime < _DRAFT_SECONDS
    return True  # it has just been renamed


def _is_stale(saved: Change | None, latest: Change) -> bool:
    changes = latest.number + latest.last_row - (saved.number + saved.last_row if saved else 0)
    return changes > max(_UNSAVED_SHARE * latest.n_rows, _UNSAVED_ROWS)
