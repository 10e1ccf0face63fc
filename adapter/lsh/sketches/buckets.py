"""The sketches in their buckets, and how rows are added to them."""

import numpy as np

from adapter.arrays import extended, joined_ranges, zeros
from adapter.compiler.jit import kernel
from adapter.compiler.record import ByteRows, IntRows, Ints, Record, view
from adapter.compiler.simd import LANES
from adapter.lsh.codes import fetch
from adapter.lsh.hashing.centroids import decode_centroid
from adapter.lsh.hashing.filing import Hasher, overflow_of
from adapter.lsh.projection.points import Points, Projection
from adapter.lsh.projection.rows import NO_CODES, PART
from adapter.lsh.sketches.sketch import block_size, write_sketch
from adapter.lsh.sorting import counting_sort
from adapter.threads import in_parts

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


def empty_buckets(projection: Projection, hasher: Hasher) -> Buckets:
    blocks, rows, count = (
        zeros((0, block_size(projection)), np.uint8),
        zeros((0, 2 * LANES), np.int32),
        overflow_of(hasher) + 1,
    )
    return Buckets(blocks, rows, np.zeros((count, 2), np.int32), np.zeros(count, np.int32), NO_CODES, 0)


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
def _write_rows(
    addresses: tuple[int, int, int],
    points: np.ndarray,
    scalars: np.ndarray,
    next_buckets: np.ndarray,
    listed: np.ndarray,
    edges: np.ndarray,
    some: np.ndarray,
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


def _with_room(old: Buckets, counts: np.ndarray, codes: np.ndarray, n_rows: int) -> Buckets:
    """Buckets with these counts. One that outgrows its blocks moves to the end, with half as many again to spare."""
    starts, capacities = old.extents[:, START].copy(), old.capacities.copy()
    full = np.flatnonzero(counts > capacities.astype(np.int64) * LANES)
    capacities[full] = -(-counts[full] // LANES) + old.capacities[full] // 2
    starts[full] = len(old.blocks) + np.cumsum(capacities[full]) - capacities[full]
    source, target = (joined_ranges(first[full], old.capacities[full]) for first in (old.extents[:, START], starts))
    blocks, rows = (extended(array, len(array) + int(capacities[full].sum())) for array in (old.blocks, old.rows))
    blocks[target], rows[target] = blocks[source], rows[source]
    return Buckets(blocks, rows, np.column_stack([starts, counts.astype(np.int32)]), capacities, codes, n_rows)


def _write_table(
    addresses: tuple[int, int, int], points: Points, chosen: np.ndarray, next_buckets: np.ndarray, end: int
) -> None:
    """Write each point into its `chosen` bucket, unless that is `end`."""
    listed, edges = counting_sort(chosen)
    touched = np.flatnonzero(np.diff(edges[: end + 1]))
    part = max(PART * len(touched) // len(listed), 1)
    in_parts(lambda s: _write_rows(addresses, *points, next_buckets, listed, edges, touched[s]), len(touched), part)


def with_rows(
    old: Buckets,
    projection: Projection,
    hasher: Hasher,
    points: Points,
    chosen: np.ndarray,
    misfits: np.ndarray,
    codes: np.ndarray,
) -> Buckets:
    """Buckets that also hold `points`, as the next rows. `codes` are the refine codes of all the rows.

    A point goes to the buckets `chosen`, which are (points, tables), or to the overflow if it is one of the `misfits`.
    """
    end, tables = len(old.extents), chosen.T.copy()
    tables[:, misfits] = overflow_of(hasher)
    next_buckets = np.roll(tables, -1, axis=0)
    tables[1:, misfits] = end
    added = np.bincount(tables.ravel(), minlength=end)[:end]
    new = _with_room(old, old.extents[:, COUNT] + added, codes, old.n_rows + len(chosen))
    for these, next_ones in zip(tables, next_buckets, strict=True):
        _write_table((projection.address, hasher.address, new.address), points, these, next_ones, end)
    return new
