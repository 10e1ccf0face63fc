"""Open or create a collection's database. Its settings are stored as the file of an empty index."""

import errno
import io
from pathlib import Path
from typing import Any

from adapter.collection import tables
from adapter.collection.database import Database, begin_reading
from adapter.index.base import Index
from adapter.index.hyperplane import IndexHyperplaneLSH
from adapter.index.masked import IndexMaskedLSH
from adapter.index.snapshot import Snapshot
from adapter.integrations.index_io import read_index, write_index

DATABASE = "collection.sqlite"
_EFFORT = "recall", "n_probes"  # each opener may choose these; the other settings are fixed at creation


def _new_index(d: int | None = None, mask: Any = None, **options: Any) -> Index:
    if mask is None:
        return IndexHyperplaneLSH(d, **options)  # type: ignore[arg-type]
    index = IndexMaskedLSH(mask, **options)
    if d not in (None, index.d):
        raise ValueError(f"d is {d}, and the mask takes vectors of width {index.d}")
    return index


def _settings(index: Index) -> dict[str, Any]:
    return {"d": index.d, "mask": None} | Snapshot(index).saved().settings


def _as_asked(stored: Index, given: dict[str, Any]) -> Index:
    """An empty index with the stored settings, and the effort that was given."""
    settings = _settings(stored) | ({"n_probes": None} if "recall" in given else {})
    for name, value in given.items():
        if name not in settings:
            raise TypeError(f"unknown option {name!r}")
        if name not in _EFFORT and value != settings[name]:
            raise ValueError(f"it was created with {name}={settings[name]!r}, not {value!r}")
    return _new_index(**settings | given)


def open_database(folder: Path, given: dict[str, Any]) -> tuple[Database, Index]:
    """The database, and an empty index with its settings. Only a `d` or a `mask` among those `given` creates one."""
    if "stable_ids" in given:
        raise TypeError("a collection takes no stable_ids: its ids are strings, and always stay")
    database, stored = Database(folder / DATABASE), None
    try:
        if (folder / DATABASE).exists():
            with database.reading() as db:
                stored = tables.empty_index(begin_reading(db))
        if stored is None:
            if not given.keys() & {"d", "mask"}:
                raise FileNotFoundError(errno.ENOENT, "no collection is here; to create one, give d", str(folder))
            write_index(_new_index(**given), file := io.BytesIO())
            folder.mkdir(parents=True, exist_ok=True)
            with database.writing() as db:
                if (stored := tables.empty_index(db)) is None:  # unless another process came first
                    tables.create(db, stored := file.getvalue())
        return database, _as_asked(read_index(io.BytesIO(stored)), given)
    except BaseException as error:
        database.close()
        if type(error) is ValueError:
            raise ValueError(f"cannot open the collection in {folder}: {error}") from None
        raise
