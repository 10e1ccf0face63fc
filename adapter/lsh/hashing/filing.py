"""Choose a point's bucket: hash it to a leaf, and file it under the nearest centroid around that leaf.

This is multi-probe on the index's side, as in Falconn++ (Pham and Liu, 2022). The planes alone cut through clusters.

Buckets with near centroids form a *group*, which is a run of panels. Groups have centroids too, so a query ranks the
groups first and never meets most buckets' centroids. Buckets and groups are numbered table by table.
"""

from typing import Any

import numpy as np

from adapter.compiler.jit import inline, kernel, step
from adapter.compiler.record import ByteRows, FloatRows, Int8Rows, IntRows, Ints, Record, view
from adapter.compiler.simd import (
    F32,
    I32,
    LANES,
    fma,
    lane_numbers,
    largest,
    load,
    maximum,
    prefetch,
    save,
    splat,
    where,
)
from adapter.lsh.codes import fetch, signed_values, to_bytes
from adapter.lsh.hashing.centroids import CENTROID_NORMS, along_centroids, decode_centroid, panel_field, width_of
from adapter.lsh.hashing.trees import Trees, hash_point
from adapter.lsh.projection.points import NORM, SCALE, SUM

# Each table files a point after moving it this much farther from its centroid in the table before. So a row that
# one table serves badly is put, by the next, where the queries that missed it will look.
_PUSH = 0.5
NEAR_GROUPS = 32  # that a leaf lists,
OPENED_GROUPS = 4  # and those of them whose buckets a point is compared with
_AHEAD = 8  # points fetched ahead of the one in use


class Hasher(Record):
    """What is learnt from the rows, and stays as it is until the next fit."""

    trees: Trees
    near_groups: IntRows  # for each leaf, the groups in whose buckets its points are filed, in ascending order
    group_starts: Ints  # for each group, its first panel of `centroids`; and then the end of the last group
    centroids: ByteRows  # panels: one centroid for each bucket. Bucket 0 of the last panel is the overflow.
    group_centroids: ByteRows  # panels
    table_starts: Ints  # for each table, its first panel of `centroids`; and then the overflow's
    row_norm: float  # the root mean square of the points' norms


@inline
def overflow_of(hasher: Hasher) -> int:
    """The bucket, always probed, for new rows that suit no other. Its centroid is zero."""
    return LANES * (len(hasher.centroids) - 1)


@inline
def list_panels(listed: np.ndarray, n: int, first: int, end: int) -> int:
    """Add the panels from `first` to `end` to `listed[:n]`, and return its new length. It needs 16 spare places."""
    save(listed, n, lane_numbers() + first)
    for at in range(LANES, end - first, LANES):
        save(listed, n + at, lane_numbers() + (first + at))
    return n + max(end - first, 0)


@step
def _closeness(panels: np.ndarray, listed: np.ndarray, point: np.ndarray, scalars: np.ndarray, out: np.ndarray) -> None:
    """`(x . c - |c|^2 / 2) / |x|` for the centroids `c` of some panels: greater is nearer, and no term overflows."""
    along_centroids(panels, listed, point, scalars[SCALE], scalars[SUM], out)
    unit = np.float32(1) / max(scalars[NORM], np.float32(1e-18))
    for at in range(len(listed)):
        norms, along = panel_field(panels, listed[at], CENTROID_NORMS), load(F32, out, LANES * at)
        save(out, LANES * at, where(norms >= 0, maximum(fma(norms, -0.5, along) * (norms * unit), -3e38), -np.inf))


@inline
def _take_nearest(closeness: np.ndarray, n: int) -> int:
    """The place of the greatest of `closeness[:n]`, which is then struck out. The rest of its last vector is -inf."""
    best, places = splat(F32, -np.inf), splat(I32, 0)
    for at in range(0, n, LANES):
        some = load(F32, closeness, at)
        best, places = maximum(some, best), where(some > best, lane_numbers() + at, places)
    place = np.uint32(largest(where(best == largest(best), places, 0)))
    at = place & -LANES  # a whole vector is written, because a load cannot take its value from a narrower store
    save(closeness, at, where(lane_numbers() + at == place, -np.inf, load(F32, closeness, at)))
    return place


@inline
def _with_group(hasher: Hasher, listed: np.ndarray, n: int, group: int) -> int:
    return list_panels(listed, n, hasher.group_starts[group], hasher.group_starts[group + 1])


@inline
def _nearest_bucket(hasher: Hasher, listed: np.ndarray, point: np.ndarray, scalars: np.ndarray, spare: Any) -> int:
    _closeness(hasher.centroids, listed, point, scalars, spare)
    place = _take_nearest(spare, LANES * len(listed))
    return LANES * listed[place >> 4] + (place & 15)


@inline
def most_listed(hasher: Hasher) -> int:
    """The scratch space for filing a point is so many integers, and 16 times as many floats."""
    return OPENED_GROUPS * len(hasher.centroids) + len(hasher.group_centroids) + 2 * LANES


@step
def file_point(
    hasher: Hasher, leaf: int, point: np.ndarray, scalars: np.ndarray, listed: np.ndarray, spare: np.ndarray
) -> int:
    """The bucket for a point that hashes to `leaf`: the nearest in those of the leaf's groups that are nearest.

    A query ranks groups and then buckets too, so this puts a row where its neighbours will look for it.
    """
    near, of_groups, n = hasher.near_groups[leaf], spare[NEAR_GROUPS + LANES :], 0
    count = list_panels(listed, 0, near[0] >> 4, (near[-1] >> 4) + 1)
    _closeness(hasher.group_centroids, listed[:count], point, scalars, of_groups)
    first = near[0] & -LANES
    for place in range(len(near)):
        spare[place] = of_groups[np.uint32(near[place] - first)]
    save(spare, len(near), splat(F32, -np.inf))
    for _ in range(min(OPENED_GROUPS, len(near))):
        n = _with_group(hasher, listed, n, near[_take_nearest(spare, len(near))])
    return _nearest_bucket(hasher, listed[:n], point, scalars, spare)


@kernel
def hash_points(address: int, table: int, points: Int8Rows, scalars: FloatRows, leaves: Ints) -> None:
    for row in range(len(points)):
        leaves[row] = hash_point(view(Trees, address), table, points[row], scalars[row])


@inline
def _fetch_ahead(points: np.ndarray, scalars: np.ndarray, labels: np.ndarray, order: np.ndarray, at: int) -> None:
    row = order[min(at + _AHEAD, len(order) - 1)]
    fetch(points, row)
    fetch(scalars, row)
    prefetch(labels, row)


@kernel
def file_points(address: int, points: Int8Rows, scalars: FloatRows, order: Ints, leaves: Ints, buckets: Ints) -> None:
    """Set `buckets[row]` for each row in `order`. It is quickest when that is sorted by leaf."""
    hasher = view(Hasher, address)
    listed, spare = np.empty(most_listed(hasher), np.int32), np.empty(LANES * most_listed(hasher), np.float32)
    for at in range(len(order)):
        _fetch_ahead(points, scalars, leaves, order, at)
        row = order[at]
        buckets[row] = file_point(hasher, leaves[row], points[row], scalars[row], listed, spare)


@kernel
def refile_points(address: int, points: Int8Rows, scalars: FloatRows, order: Ints, near: IntRows, labels: Ints) -> None:
    """A step of k-means: change the label of each row in `order` to its nearest bucket in the groups `near[label]`."""
    hasher = view(Hasher, address)
    listed, spare = np.empty(most_listed(hasher), np.int32), np.empty(LANES * most_listed(hasher), np.float32)
    for at in range(len(order)):
        _fetch_ahead(points, scalars, labels, order, at)
        row, n = order[at], 0
        for group in near[labels[row]]:
            n = _with_group(hasher, listed, n, group)
        labels[row] = _nearest_bucket(hasher, listed[:n], points[row], scalars[row], spare)


@kernel
def nearest_centroids(panels: ByteRows, points: Int8Rows, scalars: FloatRows, out: IntRows) -> None:
    """Fill each row of `out` with the centroids nearest to a point. There must be as many in use."""
    every, closeness = np.arange(len(panels), dtype=np.int32), np.empty(LANES * len(panels) + LANES, np.float32)
    for row in range(len(points)):
        _closeness(panels, every, points[row], scalars[row], closeness)
        for place in range(out.shape[1]):
            out[row, place] = _take_nearest(closeness, LANES * len(panels))


@kernel
def push_points(
    panels: ByteRows,
    points: Int8Rows,
    scalars: FloatRows,
    buckets: Ints,
    out: Int8Rows,
    out_scalars: FloatRows,
) -> None:
    """Move each point away from the centroid of its bucket, for the next table."""
    moved = np.empty(width_of(panels), np.float32)
    for row in range(len(points)):
        decode_centroid(panels, buckets[row], moved)
        scale = np.float32(1 + _PUSH) * scalars[row, SCALE]
        for at in range(0, len(moved), LANES):
            save(moved, at, fma(load(F32, moved, at), -_PUSH, signed_values(points[row], at) * scale))
        out_scalars[row, SCALE], out_scalars[row, SUM], out_scalars[row, NORM] = to_bytes(moved, out[row], 127, 0)
