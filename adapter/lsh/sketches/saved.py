"""Blank the buckets for a file, and read them back. `sketch.py` gives the layout of a block."""

import numpy as np

from adapter.arrays import joined_ranges
from adapter.compiler.simd import LANES, LINE
from adapter.lsh.hashing.fit import Fit
from adapter.lsh.hashing.saved import tables_of_buckets
from adapter.lsh.projection.coarse import FOOTER
from adapter.lsh.projection.fitting import copy_size
from adapter.lsh.sketches.buckets import Buckets
from adapter.lsh.sketches.sketch import ROWS, block_size
from adapter.parts import Blank, Parts, blank_rows, require, within
from adapter.vectors.store import Store

ROW_FIELD = ROWS // LINE
_BLOCKS = 4096  # checked at once


def sign_bytes(blocks: np.ndarray, width: int) -> np.ndarray:
    """uint8 (blocks, width / 8, lanes)."""
    return blocks[:, : 2 * width].reshape(len(blocks), width // 8, LANES)


def field_words(blocks: np.ndarray, width: int) -> np.ndarray:
    """int32 (blocks, fields, lanes). Every field but `ROW_FIELD` holds floats."""
    return blocks[:, 2 * width :].view(np.int32).reshape(len(blocks), blocks.shape[1] // LINE - width // 32, LANES)


def occupancy(buckets: Buckets) -> tuple[np.ndarray, np.ndarray]:
    """For each block, its bucket and the number of its lanes that are in use."""
    owners, filled = np.zeros((2, len(buckets.blocks)), np.int32)
    needed = -(-buckets.counts.astype(np.int64) // LANES)
    used, bucket = joined_ranges(buckets.starts, needed), np.repeat(np.arange(len(needed)), needed)
    owners[used] = bucket
    filled[used] = np.minimum(buckets.counts[bucket] - (used - buckets.starts[bucket]) * LANES, LANES)
    return owners, filled


def save_buckets(parts: Parts, name: str, buckets: Buckets, fit: Fit, live: np.ndarray) -> None:
    parts.put_record(name, buckets)
    parts.blanks[f"{name}.copies"] = blank_rows(np.append(live[: len(buckets.homes)], False))  # the last is spare
    parts.blanks[f"{name}.blocks"] = _blank_lanes(buckets, fit.frame.width, live)


def _blank_lanes(buckets: Buckets, width: int, live: np.ndarray) -> Blank:
    """A removed row keeps only its number. An unused lane, which an add may be filling, becomes zero."""
    filled, all_live = occupancy(buckets)[1], live.all()

    def blank(blocks: np.ndarray, first: int) -> np.ndarray:
        blocks = blocks.copy()
        words = field_words(blocks, width)
        kept = np.arange(LANES) < filled[first : first + len(blocks), None]
        rows = words[:, ROW_FIELD] * kept
        if not all_live:
            kept &= live[rows]
        some = np.flatnonzero(~kept.all(axis=1))
        sign_bytes(blocks, width)[some] *= kept[some, None]
        words[some] *= kept[some, None]
        words[:, ROW_FIELD] = rows
        return blocks

    return blank


def load_buckets(parts: Parts, name: str, fit: Fit, store: Store) -> Buckets:
    homes = parts.take_array(f"{name}.homes", np.int32, (None, len(fit.forest.roots)))
    each, copy = (len(fit.sizes) + 1,), copy_size(store)
    buckets = Buckets(
        parts.take_array(f"{name}.blocks", np.uint8, (None, block_size(fit.frame))),
        parts.take_array(f"{name}.starts", np.int32, each),
        parts.take_array(f"{name}.counts", np.int32, each),
        parts.take_array(f"{name}.rooms", np.int32, each),
        homes,
        parts.take_array(f"{name}.copies", np.uint8, (len(homes) + 1 if copy else 0, copy)),
    )
    _check_extents(buckets)
    _check_rows(buckets, fit.frame.width, tables_of_buckets(fit.forest))
    return buckets


def _check_extents(buckets: Buckets) -> None:
    starts, counts, rooms = np.array([buckets.starts, buckets.counts, buckets.rooms], np.int64)
    order = np.flatnonzero(rooms)[np.argsort(starts[rooms != 0])]
    require(starts.min() >= 0 and (starts + rooms).max() <= len(buckets.blocks), "extents of the buckets")
    require(((counts >= 0) & (counts <= rooms * LANES)).all(), "extents of the buckets")
    require(((starts + rooms)[order[:-1]] <= starts[order[1:]]).all(), "extents of the buckets")
    for first in range(0, len(buckets.copies), LANES * _BLOCKS):
        footers = buckets.copies[first : first + LANES * _BLOCKS, -FOOTER:].view(np.float32)
        require(np.isfinite(footers).all(), "coarse copies")


def _finite_fields(words: np.ndarray) -> bool:
    """The high half of each word but the row's is a bfloat16."""
    return bool(np.isfinite(np.delete(words, ROW_FIELD, 1).view(np.float32)).all())


def _check_rows(buckets: Buckets, width: int, table_of: np.ndarray) -> None:
    """Each row must be once in its home in each table, or else once in the overflow."""
    homes, overflow = buckets.homes, len(table_of)
    (hashed, n_tables), (owners, filled) = homes.shape, occupancy(buckets)
    require(buckets.counts[:-1].sum() == (hashed - int(buckets.counts[-1])) * n_tables, "counts of rows")
    column_of, met = np.append(table_of, 0), np.zeros(homes.shape, bool)
    for first in range(0, len(owners), _BLOCKS):
        some = slice(first, first + _BLOCKS)
        words = field_words(buckets.blocks[some], width)
        rows = words[:, ROW_FIELD][np.arange(LANES) < filled[some, None]].astype(np.int64)
        require(_finite_fields(words) and within(rows, 0, hashed - 1), "sketches")
        places = rows * n_tables + column_of[owners[some]].repeat(filled[some])
        require(np.array_equal(homes.take(places), owners[some].repeat(filled[some])), "homes of the rows")
        met.ravel()[places] = True
    overflowed = np.flatnonzero(homes[:, 0] == overflow)
    met[overflowed] = met[overflowed, :1]
    require(met.all() and (homes[overflowed] == overflow).all(), "homes of the rows")
