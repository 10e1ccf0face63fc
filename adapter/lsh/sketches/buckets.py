"""The sketches in their buckets."""

import numpy as np

from adapter.arrays import joined_ranges
from adapter.compiler.jit import kernel
from adapter.compiler.record import ByteRows, FloatRows, Int8Rows, IntRows, Ints, Longs, Record, view
from adapter.compiler.simd import LANES
from adapter.lsh.codes import fetch
from adapter.lsh.hashing.centroids import decode_centroid
from adapter.lsh.hashing.filing import Hasher
from adapter.lsh.projection.points import Projection
from adapter.lsh.sketches.sketch import write_sketch

START, COUNT = range(2)  # the columns of `Buckets.extents`
_AHEAD = 6  # points fetched ahead of the one in use


class Buckets(Record):
    """A bucket is a run of blocks. A row is in one bucket of each table, or else once in the overflow.

    Adding rows writes only where an earlier `Buckets` does not look: past a bucket's count or an array's end.
    So readers need no lock, and a failed add leaves no trace.
    """

    blocks: ByteRows
    # For each block: its sketches' 16 rows, and then those rows' buckets in the next table (after the last, the first).
    # They lie apart from the blocks because a scan reads few of them.
    rows: IntRows
    extents: IntRows  # for each bucket, its first block and its number of rows
    capacities: Ints  # for each bucket, the blocks reserved for it
    codes: ByteRows  # (rows + 1, bytes), or empty: each row's refine code
    n_rows: int


def occupancy(buckets: Buckets) -> tuple[np.ndarray, np.ndarray]:
    """For each block, its bucket, and (blocks, 16) flags for the lanes that are in use."""
    (starts, counts), (owners, filled) = (
        buckets.extents.T.astype(np.int64),
        np.zeros((2, len(buckets.blocks)), np.int32),
    )
    needed = -(-counts // LANES)
    used, bucket = joined_ranges(starts, needed), np.repeat(np.arange(len(needed)), needed)
    owners[used], filled[used] = bucket, np.minimum(counts[bucket] - (used - starts[bucket]) * LANES, LANES)
    return owners, np.arange(LANES) < filled[:, None]


def rows_in(buckets: Buckets, some: np.ndarray) -> np.ndarray:
    """The rows in these buckets, with repeats."""
    starts, counts = buckets.extents[some].T.astype(np.int64)
    places = joined_ranges(LANES * starts, counts)
    return buckets.rows[places // LANES, places % LANES]


@kernel
def write_rows(
    addresses: tuple[int, int, int],
    points: Int8Rows,
    scalars: FloatRows,
    next_buckets: Ints,
    listed: Ints,
    edges: Longs,
    some: Longs,
) -> None:
    """Write the newest rows at the ends of the buckets `some`. `listed[edges[b] : edges[b + 1]]` are bucket `b`'s."""
    projection, centroids = view(Projection, addresses[0]), view(Hasher, addresses[1]).centroids
    buckets, centroid = view(Buckets, addresses[2]), np.empty(projection.width, np.float32)
    for bucket in some:
        decode_centroid(centroids, bucket, centroid)
        for at in range(edges[bucket], edges[bucket + 1]):
            fetch(points, listed[min(at + _AHEAD, len(listed) - 1)])
            fetch(scalars, listed[min(at + _AHEAD, len(listed) - 1)])
            new, place = listed[at], buckets.extents[bucket, COUNT] - edges[bucket + 1] + at
            block, lane = buckets.extents[bucket, START] + place // LANES, place % LANES
            write_sketch(
                projection, centroids, bucket, centroid, points[new], scalars[new], buckets.blocks[block], lane
            )
            buckets.rows[block, lane] = buckets.n_rows - len(points) + new
            buckets.rows[block, LANES + lane] = next_buckets[new]
