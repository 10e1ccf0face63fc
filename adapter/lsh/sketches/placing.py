"""Put rows into buckets, making room as needed."""

import numpy as np

from adapter.arrays import extended, joined_ranges, zeros
from adapter.compiler.simd import LANES
from adapter.lsh.hashing.fit import Fit
from adapter.lsh.projection.fitting import NO_COPIES, PART, Points
from adapter.lsh.sketches.buckets import Buckets, list_by_bucket, write_rows
from adapter.lsh.sketches.sketch import block_size
from adapter.threads import in_parts


def empty_buckets(fit: Fit) -> Buckets:
    nothing = np.zeros(len(fit.sizes) + 1, np.int32)
    blocks, homes = (zeros((0, block_size(fit.frame)), np.uint8), zeros((0, len(fit.forest.roots)), np.int32))
    return Buckets(blocks, nothing, nothing, nothing, homes, NO_COPIES)


def placed(fit: Fit, old: Buckets, points: Points, homes: np.ndarray, copies: np.ndarray) -> Buckets:
    """Buckets that also hold `points`, as the next rows, in `homes`. `copies` are those of all the rows."""
    added = np.bincount(homes.ravel(), minlength=len(old.counts))
    added[-1] //= homes.shape[1]  # the overflow holds a row once
    counts, starts, rooms = (old.counts + added).astype(np.int32), old.starts.copy(), old.rooms.copy()
    # A bucket that outgrows its room moves to the end, with half as much again to spare.
    full = np.flatnonzero(counts > rooms.astype(np.int64) * LANES)
    rooms[full] = -(-counts[full] // LANES) + old.rooms[full] // 2
    starts[full] = len(old.blocks) + np.cumsum(rooms[full]) - rooms[full]
    blocks = extended(old.blocks, len(old.blocks) + int(rooms[full].sum()))
    blocks[joined_ranges(starts[full], old.rooms[full])] = blocks[joined_ranges(old.starts[full], old.rooms[full])]
    all_homes = extended(old.homes, len(old.homes) + len(homes))
    all_homes[len(old.homes) :] = homes
    new = Buckets(blocks, starts, counts, rooms, all_homes, copies)

    ends, listed, touched = np.cumsum(added) - added, np.empty(added.sum(), np.int32), np.flatnonzero(added)
    list_by_bucket(homes, ends, listed)
    part = max(PART * len(touched) // len(listed), 1)
    in_parts(lambda s: write_rows(fit.address, new.address, *points, listed, ends, touched[s]), len(touched), part)
    return new
