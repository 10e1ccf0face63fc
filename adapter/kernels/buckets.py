"""The fitted tables as kernels see them, and how rows are written into them."""

import numpy as np

from adapter.kernels.coarse import write_copy
from adapter.kernels.forest import Forest, fetch
from adapter.kernels.frame import Frame, seven_bit_values
from adapter.kernels.jit import kernel
from adapter.kernels.record import ByteRows, Floats, IntRows, Ints, Record, view
from adapter.kernels.simd import LANES, save
from adapter.kernels.sketch import subtract_mean, write_sketch


class Fit(Record):
    """What is learnt from the rows, and stays as it is until the next fit."""

    frame: Frame
    forest: Forest
    mean_sketches: ByteRows  # blocks that hold each bucket's mean, in order
    radii: Floats  # for each bucket, the root mean square of its rows' distances from the mean; 16 spare
    sizes: Ints  # for each bucket, the rows it was fitted to
    first_table: int  # buckets in the first table
    mean_length: float  # root mean square
    hidden_ratio: float  # a typical row's masked-out length over its kept length


class Buckets(Record):
    """The rows in the tables. A bucket is a run of blocks. The last bucket, the overflow, is always probed.

    Adding rows writes only where an earlier `Buckets` does not look: past a bucket's count or an array's end.
    So readers need no lock, and a failed add leaves no trace.
    """

    blocks: ByteRows
    starts: Ints  # for each bucket, its first block
    counts: Ints  # ... its rows
    rooms: Ints  # ... the blocks reserved for it
    homes: IntRows  # (rows, tables): each row's buckets
    copies: ByteRows  # (rows + 1, bytes), or empty: each row's coarse copy


@kernel
def sketch_means(address: int, width: int, scales: np.ndarray, blocks: np.ndarray) -> None:
    """Sketch each bucket's mean, its bytes multiplied by `scales[bucket]`."""
    forest, mean = view(Forest, address), np.zeros((2, width), np.float32)
    for bucket in range(len(scales)):
        for at in range(0, width, LANES):
            save(mean, (0, at), seven_bit_values(forest.means, bucket, at))
        write_sketch(
            mean, scales[bucket], forest.mean_facts[bucket], bucket, blocks[bucket // LANES], bucket % LANES
        )


@kernel
def list_by_bucket(homes: np.ndarray, ends: np.ndarray, out: np.ndarray) -> None:
    """A counting sort. `ends` holds where each bucket starts in `out`, and then where it ends."""
    for row in range(len(homes)):
        for table in range(homes.shape[1]):
            bucket = homes[row, table]
            if table == 0 or bucket != homes[row, 0]:  # the overflow holds a row once
                out[ends[bucket]] = row
                ends[bucket] += 1


@kernel
def write_rows(
    fit_address: int,
    address: int,
    points: np.ndarray,
    facts: np.ndarray,
    listed: np.ndarray,
    ends: np.ndarray,
    some: np.ndarray,
) -> None:
    """Write the newest rows, whose points are given, at the ends of the buckets `some`."""
    fit, buckets = view(Fit, fit_address), view(Buckets, address)
    forest, first_row = fit.forest, len(buckets.homes) - len(points)
    residual, spare = np.empty((2, fit.frame.width), np.float32), np.empty(points.shape[1], np.float32)
    for bucket in some:
        for at in range(ends[bucket - 1] if bucket else 0, ends[bucket]):
            fetch(points, listed[min(at + 4, len(listed) - 1)])
            new, slot = listed[at], buckets.counts[bucket] - ends[bucket] + at
            block, row = buckets.blocks[buckets.starts[bucket] + slot // LANES], first_row + new
            unit = subtract_mean(points[new], facts[new], forest.means, forest.mean_facts, bucket, residual)
            write_sketch(residual, unit, facts[new], row, block, slot % LANES)
            if len(buckets.copies) and not fit.first_table <= bucket < len(fit.sizes):
                write_copy(residual, unit, points[new], facts[new], spare, buckets.copies[row])
