"""What a file says about an index, under which names, and the checks on all of it but the tables.

The *contents* (vectors, ids, settings, mask and metadata) are read for ever: a change to their schema needs a new
`VERSION`, and a module like `version1.py`. The tables are derived from them, have a version of their own, and are
only passed through here.
"""

import json
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from adapter.limits import MAX_D
from adapter.mask import DimensionMask
from adapter.parts import Parts, blank_rows, require
from adapter.storage import version1
from adapter.storage.container import Arrays, Reader, write_arrays
from adapter.validation import check_total, whole_number
from adapter.vectors import int8
from adapter.vectors.codecs import Codec, first_grids, row_size
from adapter.vectors.exact import MAX_STORED_SQUARED_LENGTH, scan
from adapter.vectors.metrics import Metric
from adapter.vectors.search import ALL_ROWS
from adapter.vectors.store import Store, live_flags, store_of, with_live

VERSION = "2"
# The constructor's arguments that every file has. It also has `d`, or else `rescore` and a mask.
SETTINGS = {
    "metric",
    "recall",
    "normalize",
    "n_tables",
    "n_bits",
    "n_probes",
    "planes",
    "seed",
    "storage",
    "stable_ids",
}
_TABLES = "tables."  # starts the name of each of their arrays


class SavedIndex(NamedTuple):
    """All that one file holds."""

    settings: dict[str, Any]  # the constructor's arguments, with the mask if there is one
    store: Store
    ids: np.ndarray | None  # of each row, if they were given
    tables_version: int
    tables: Parts
    verbose: bool
    metadata: dict[str, Any]
    wrappers: list[Any]  # descriptions of FAISS's wrappers around the index, from the inside out


def encode(saved: SavedIndex, file: BinaryIO) -> None:
    """Write `saved` in the current version. A removed row's vector and id are blanked."""
    settings, store, tables = dict(saved.settings), saved.store, saved.tables
    mask, live = settings.pop("mask", None), live_flags(store)
    description = {
        "settings": settings,
        "vectors": {"d": store.d, "codec": store.codec.name},
        "tables": {"version": saved.tables_version, "numbers": tables.numbers},
    }
    extras = {
        "mask": mask and mask.to_dict(),
        "verbose": saved.verbose,
        "metadata": saved.metadata,
        "wrappers": saved.wrappers,
    }
    # The vectors come before the tables, so that those are what a pass over the file leaves in the page cache.
    arrays = {"grid": store.grids[int8.FITTED :]} if int8.is_fitted(store.grids) else {}
    arrays |= {"vectors": store.data, "live": store.live} | ({} if saved.ids is None else {"ids": saved.ids})
    arrays |= {_TABLES + name: array for name, array in tables.arrays.items()}
    try:
        arrays["extras"] = np.frombuffer(json.dumps(extras).encode(), np.uint8)
    except TypeError as error:
        raise TypeError(f"index.metadata must be a dictionary of JSON values: {error}") from None
    blanks = {"vectors": blank_rows(live), "ids": blank_rows(live, -1)}
    blanks |= {_TABLES + name: blank for name, blank in tables.blanks.items()}
    write_arrays(file, VERSION, description, arrays, blanks)


def decode(reader: Reader, mapped: bool) -> SavedIndex:
    """Read a file of any version. The settings' values and the tables are left for the index to check."""
    if reader.version == "1":
        version1.upgrade(reader)
    elif reader.version != VERSION:
        raise ValueError(f"it has format version {reader.version!r}, and this release reads 1 to {VERSION}")
    settings, vectors, tables = (reader.description[name] for name in ("settings", "vectors", "tables"))
    d, codec = whole_number(vectors["d"], "the vectors' d", 1, MAX_D), Codec[vectors["codec"]]
    arrays = reader.arrays(mapped, "vectors", lambda rows, before: _check_vectors(rows, d, codec, before))
    require("grid" not in list(arrays)[1:], "order of arrays")  # or the vectors were checked without it
    own = {name.removeprefix(_TABLES): arrays.pop(name) for name in list(arrays) if name.startswith(_TABLES)}
    parts = Parts(arrays=arrays)

    extras = json.loads(parts.take_array("extras", np.uint8, (None,)).tobytes())
    require(settings.keys() == SETTINGS | {"d" if extras["mask"] is None else "rescore"}, "settings")
    if extras["mask"] is not None:
        settings["mask"] = DimensionMask.from_dict(extras["mask"])
    store = _take_store(parts, d, codec, Metric(settings["metric"]))
    ids = _take_ids(parts, store) if "ids" in arrays else None
    parts.require_all_taken()
    version = whole_number(tables["version"], "the tables' version", 1, 2**63)
    metadata, wrappers = {**extras.get("metadata", {})}, extras.get("wrappers", [])  # a version 1 pickle has neither
    return SavedIndex(
        settings, store, ids, version, Parts({**tables["numbers"]}, own), extras["verbose"], metadata, wrappers
    )


def _take_grids(parts: Parts, d: int, codec: Codec) -> np.ndarray:
    grids = first_grids(codec, d)
    if codec == Codec.int8 and "grid" in parts.arrays:
        grids[int8.FITTED :] = parts.take_array("grid", np.float32, (2, d))
        require(int8.is_valid(grids), "values of grid")
    return grids


def _check_vectors(rows: np.ndarray, d: int, codec: Codec, before: Arrays) -> None:
    """Check some rows as they are read. Their distances from the origin show whether they can be scored."""
    require(rows.dtype == np.uint8 and rows.shape[1:] == (row_size(codec, d),), "type and shape of vectors")
    store = store_of(rows, d, codec, Metric.L2, _take_grids(Parts(arrays={**before}), d, codec))
    scores = np.empty((1, len(rows)), np.float32)
    scan(store.address, ALL_ROWS, np.zeros((1, d), np.float32), scores, np.empty((1, 0), np.int64))
    require(scores.min() >= -MAX_STORED_SQUARED_LENGTH, "vectors, which hold NaN or huge values,")


def _take_store(parts: Parts, d: int, codec: Codec, metric: Metric) -> Store:
    data = parts.take_array("vectors", np.uint8, (None, row_size(codec, d)))
    store = store_of(data, d, codec, metric, _take_grids(parts, d, codec))
    n, live = len(store.data), parts.take_array("live", np.uint8, (None,))
    spare_bits = np.unpackbits(live[n // 8 :], bitorder="little")[n % 8 :]  # they stand for the next rows added
    n_live = n - 8 * len(live) + int(np.bitwise_count(live).sum())
    require(len(spare_bits) < 8 and spare_bits.all() and n <= 2 * n_live, "marks of removed rows")
    check_total(n_live)
    return with_live(store, live, n_live)


def _take_ids(parts: Parts, store: Store) -> np.ndarray:
    ids = parts.take_array("ids", np.int64, (len(store.data),))
    require(len(ids) and np.array_equal(ids != -1, live_flags(store)), "ids")
    return ids
