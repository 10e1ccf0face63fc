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
from adapter.collection.tables import Change
from adapter.index.base import Index
from adapter.integrations.index_io import clone_index, read_index, write_index
from adapter.storage.index_files import IndexFileError

_FILE = re.compile(r"cache-(\d{1,18})-([0-9a-f]{16})\.index")  # names the last change that it holds
_UNSAVED_SHARE = 1 / 16  # the index is saved again once this share of the rows has changed,
_SLOW_SECONDS = 1.0  # or once catching up has taken this long, as it does when the tables are refitted.
_logger = logging.getLogger("adapter.collection")


class View(NamedTuple):
    """An index that holds the rows as one change left them. Nothing changes it."""

    index: Index
    change: Change


class IndexCache:
    def __init__(self, folder: Path, empty: Index) -> None:
        self._folder, self._empty = folder, empty
        self._lock = threading.Lock()  # taken only inside a transaction, so never held at a fork
        self._index = empty  # the one that changes. Searches use a clone, which shares its memory
        self._view: View | None = None
        self._checked: Change | None = None  # where the files were last found recent enough, or a save was tried
        self._unsaved: tuple[View, list[Path]] | None = None  # what is to be saved, and the files that it replaces

    def begin(self, db: sqlite3.Connection) -> View:
        """Begin a reading transaction on `db`, and return an index of exactly the rows that it sees."""
        with self._lock:  # so that no transaction is older than the index
            latest = tables.latest_change(begin_reading(db))
            if self._view is None or self._view.change != latest:
                self._view = self._caught_up(db, latest)
            return self._view

    def _caught_up(self, db: sqlite3.Connection, latest: Change) -> View:
        held = self._view and tables.logged_change(db, self._view.change.number, self._view.change.stamp)
        self._view = None  # if this fails half way, the next search starts afresh
        if not held:
            self._index = clone_index(self._empty)
            held = self._checked = self._load(db)
        start = time.monotonic()
        if held and len(removed := tables.removed_since(db, held)):
            self._index.remove_ids(removed)
        rows, x = tables.vectors_after(db, held.last_row if held else 0, self._empty.d)
        self._index.add_with_ids(x, rows)
        view, was_slow = View(clone_index(self._index), latest), time.monotonic() - start > _SLOW_SECONDS
        if not held or was_slow or (_is_stale(self._checked, latest) and self.needs_saving(db)):
            self._checked, self._unsaved = latest, (view, list(self._folder.glob("*cache-*.index*")))
        return view

    def _saved_changes(self, db: sqlite3.Connection) -> list[Change]:
        """Those that a file holds and that the log can be followed from, the latest first."""
        names = filter(None, (_FILE.fullmatch(path.name) for path in self._folder.iterdir()))
        logged = (tables.logged_change(db, int(name[1]), int(name[2], 16) - 2**63) for name in names)
        return sorted(filter(None, logged), reverse=True)

    def _path(self, change: Change) -> Path:
        return self._folder / f"cache-{change.number}-{change.stamp + 2**63:016x}.index"

    def _load(self, db: sqlite3.Connection) -> Change | None:
        for change in self._saved_changes(db):
            with suppress(IndexFileError):  # damaged, of a later release, or replaced since it was listed
                self._index = index = read_index(self._path(change))
                index.recall, index.n_probes = self._empty.recall, self._empty.n_probes
                return change
        return None

    def needs_saving(self, db: sqlite3.Connection) -> bool:
        """Whether no process has saved the index recently enough."""
        self._checked = next(iter(self._saved_changes(db)), None)
        return _is_stale(self._checked, tables.latest_change(db))

    def save_if_due(self) -> None:
        """Call this outside any transaction. Other threads search meanwhile, and a failure loses nothing."""
        due, self._unsaved = self._unsaved, None
        if due is None:
            return
        (index, change), older = due
        try:
            write_index(index, path := self._path(change))
        except IndexFileError as error:
            _logger.warning("The index is not saved, so the collection will be slower to open: %s", error)
            return
        for old in older:  # the drafts of processes that were killed too
            if old != path:
                with suppress(OSError):
                    old.unlink()


def _is_stale(saved: Change | None, latest: Change) -> bool:
    if saved is None:
        return True
    return latest.number - saved.number + latest.last_row - saved.last_row > _UNSAVED_SHARE * latest.n_rows
