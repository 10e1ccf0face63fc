"""The fitted tables as kernels see them, and how rows are written into them."""

import numpy as np

from adapter.compiler.jit import kernel
from adapter.compiler.record import ByteRows, IntRows, Ints, Record, view
from adapter.compiler.simd import LANES
from adapter.lsh.hashing.fit import Fit
from adapter.lsh.projection.codes import fetch
from adapter.lsh.sketches.sketch import write_sketch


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
    first_row = len(buckets.homes) - len(points)
    for bucket in some:
        for at in range(ends[bucket - 1] if bucket else 0, ends[bucket]):
            ahead = listed[min(at + 6, len(listed) - 1)]
            fetch(points, ahead)
            fetch(facts, ahead)
            new, slot = listed[at], buckets.counts[bucket] - ends[bucket] + at
            block = buckets.blocks[buckets.starts[bucket] + slot // LANES]
            write_sketch(fit.frame, fit.forest, bucket, points[new], facts[new], first_row + new, block, slot % LANES)
