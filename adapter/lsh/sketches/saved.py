"""Blank the buckets for a file, and read them back. `sketch.py` gives the layout of a block."""

import numpy as np

from adapter.compiler.simd import LANES
from adapter.lsh.hashing.filing import Hasher, overflow_of
from adapter.lsh.projection.points import Projection
from adapter.lsh.projection.refine_codes import FOOTER
from adapter.lsh.projection.rows import code_size
from adapter.lsh.sketches.buckets import Buckets, occupancy
from adapter.lsh.sketches.sketch import WORDS_SIZE, block_size
from adapter.parts import Parts, blank_rows, require, within
from adapter.vectors.store import Store

_BLOCKS = 4096  # checked at once


def _words(blocks: np.ndarray) -> np.ndarray:
    """int32 (blocks, 2, lanes)."""
    return blocks[:, -WORDS_SIZE:].view(np.int32).reshape(len(blocks), 2, LANES)


def save_buckets(parts: Parts, name: str, buckets: Buckets, live: np.ndarray) -> None:
    """A removed row keeps only its numbers. An unused lane, which an add may be filling, becomes zero."""
    used, all_live = occupancy(buckets)[1], live.all()

    def blank_numbers(rows: np.ndarray, first: int) -> np.ndarray:
        return rows * np.tile(used[first : first + len(rows)], 2)

    def blank_sketches(blocks: np.ndarray, first: int) -> np.ndarray:
        blocks, these = blocks.copy(), slice(first, first + len(blocks))
        kept = used[these] if all_live else used[these] & live[buckets.rows[these, :LANES] * used[these]]
        some = np.flatnonzero(~kept.all(axis=1))
        blocks[:, :-WORDS_SIZE].reshape(len(blocks), -1, LANES)[some] *= kept[some, None]
        _words(blocks)[some] *= kept[some, None]
        return blocks

    parts.put_record(name, buckets)
    parts.blanks[f"{name}.codes"] = blank_rows(np.append(live[: buckets.n_rows], False))  # the last is spare
    parts.blanks[f"{name}.blocks"], parts.blanks[f"{name}.rows"] = blank_sketches, blank_numbers


def load_buckets(parts: Parts, name: str, projection: Projection, hasher: Hasher, store: Store) -> Buckets:
    n_rows, count = parts.take_int(f"{name}.n_rows", 1, len(store.data)), overflow_of(hasher) + 1
    blocks, code = (
        parts.take_array(f"{name}.blocks", np.uint8, (None, block_size(projection))),
        code_size(projection, store),
    )
    buckets = Buckets(
        blocks,
        parts.take_array(f"{name}.rows", np.int32, (len(blocks), 2 * LANES)),
        parts.take_array(f"{name}.extents", np.int32, (count, 2), 0, max(n_rows, len(blocks))),
        parts.take_array(f"{name}.capacities", np.int32, (count,), 0, len(blocks)),
        parts.take_array(f"{name}.codes", np.uint8, (n_rows + 1 if code else 0, code)),
        n_rows,
    )
    _check_extents(buckets)
    _check_contents(buckets, hasher)
    return buckets


def _check_extents(buckets: Buckets) -> None:
    starts, counts, capacities = np.array([*buckets.extents.T, buckets.capacities], np.int64)
    order = np.flatnonzero(capacities)[np.argsort(starts[capacities != 0])]
    require((starts + capacities).max() <= len(buckets.blocks), "extents of the buckets")
    require((counts <= capacities * LANES).all(), "extents of the buckets")
    require(((starts + capacities)[order[:-1]] <= starts[order[1:]]).all(), "extents of the buckets")


def _check_contents(buckets: Buckets, hasher: Hasher) -> None:
    """Numbers must be finite, and the first table and the overflow must together hold each row once."""
    for first in range(0, len(buckets.codes), LANES * _BLOCKS):
        require(
            np.isfinite(buckets.codes[first : first + LANES * _BLOCKS, -FOOTER:].view(np.float32)).all(), "refine codes"
        )
    (owners, used), met = occupancy(buckets), np.zeros(buckets.n_rows, bool)
    used &= ((owners < LANES * hasher.table_starts[1]) | (owners == overflow_of(hasher)))[:, None]
    for first in range(0, len(owners), _BLOCKS):
        some = slice(first, first + _BLOCKS)
        rows, next_buckets = buckets.rows[some, :LANES], buckets.rows[some, LANES:]
        require(np.isfinite(_words(buckets.blocks[some]).view(np.float32)).all(), "sketches")
        require(within(rows, 0, buckets.n_rows - 1) and within(next_buckets, 0, overflow_of(hasher)), "sketches' rows")
        met[rows[used[some]]] = True
    require(met.all() and np.count_nonzero(used) == len(met), "sketches' rows")
