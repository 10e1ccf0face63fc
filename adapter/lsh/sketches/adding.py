"""Add rows to the buckets, in parallel, making room as needed."""

import numpy as np

from adapter.arrays import extended, joined_ranges, zeros
from adapter.compiler.simd import LANES
from adapter.lsh.hashing.filing import Hasher, overflow_of
from adapter.lsh.projection.points import Points, Projection
from adapter.lsh.projection.rows import NO_CODES, PART
from adapter.lsh.sketches.buckets import COUNT, START, Buckets, write_rows
from adapter.lsh.sketches.sketch import block_size
from adapter.lsh.sorting import counting_sort
from adapter.threads import in_parts


def empty_buckets(projection: Projection, hasher: Hasher) -> Buckets:
    blocks, rows, count = (
        zeros((0, block_size(projection)), np.uint8),
        zeros((0, 2 * LANES), np.int32),
        overflow_of(hasher) + 1,
    )
    return Buckets(blocks, rows, np.zeros((count, 2), np.int32), np.zeros(count, np.int32), NO_CODES, 0)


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
    in_parts(lambda s: write_rows(addresses, *points, next_buckets, listed, edges, touched[s]), len(touched), part)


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
