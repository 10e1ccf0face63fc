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
_OPENED_GROUPS = 4  # and those of them whose buckets a point is compared with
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
def _closeness(panels: np.ndarray, panel: int, point: np.ndarray, scalars: np.ndarray) -> Any:
    """`(x . c - |c|^2 / 2) / |x|` for a panel's centroids `c`: greater is nearer, and no term overflows."""
    norms, unit = panel_field(panels, panel, CENTROID_NORMS), np.float32(1) / max(scalars[NORM], np.float32(1e-18))
    along = along_centroids(panels, panel, point, scalars[SCALE], scalars[SUM])
    return where(norms >= 0, maximum(fma(norms, -0.5, along) * (norms * unit), -3e38), -np.inf)


@inline
def _keep_best(best: Any, centroids: Any, closeness: Any, panel: int) -> tuple[Any, Any]:
    """The greatest closeness so far in each lane, and the centroid that has it."""
    return maximum(closeness, best), where(closeness > best, lane_numbers() + LANES * panel, centroids)


@inline
def _winner(best: Any, centroids: Any) -> int:
    return np.int64(largest(where(best == largest(best), centroids, 0)))


@inline
def _take_nearest(closeness: np.ndarray, n: int) -> int:
    """The place of the greatest of `closeness[:n]`, which is then struck out. The rest of its last vector is -inf."""
    best, places = splat(F32, -np.inf), splat(I32, 0)
    for panel in range(-(-n // LANES)):
        best, places = _keep_best(best, places, load(F32, closeness, LANES * panel), panel)
    place = _winner(best, places)
    closeness[place] = -np.inf
    return place


@inline
def _compare_group(hasher: Hasher, group: int, point: np.ndarray, scalars: np.ndarray, best: Any, buckets: Any) -> Any:
    for panel in range(hasher.group_starts[group], hasher.group_starts[group + 1]):
        best, buckets = _keep_best(best, buckets, _closeness(hasher.centroids, panel, point, scalars), panel)
    return best, buckets


@inline
def spare_size(hasher: Hasher) -> int:
    """The floats of scratch space that `file_point` needs."""
    return LANES * (len(hasher.group_centroids) + 1) + NEAR_GROUPS


@step
def file_point(hasher: Hasher, leaf: int, point: np.ndarray, scalars: np.ndarray, spare: np.ndarray) -> int:
    """The bucket for a point that hashes to `leaf`: the nearest in those of the leaf's groups that are nearest.

    A query ranks groups and then buckets too, so this puts a row where its neighbours will look for it.
    """
    near, of_groups = hasher.near_groups[leaf], spare[NEAR_GROUPS + LANES :]
    for panel in range(near[0] >> 4, (near[-1] >> 4) + 1):
        save(of_groups, LANES * panel, _closeness(hasher.group_centroids, panel, point, scalars))
    for place in range(len(near)):
        spare[place] = of_groups[np.uint32(near[place])]
    save(spare, len(near), splat(F32, -np.inf))
    best, buckets = splat(F32, -np.inf), splat(I32, 0)
    for _ in range(min(_OPENED_GROUPS, len(near))):
        best, buckets = _compare_group(hasher, near[_take_nearest(spare, len(near))], point, scalars, best, buckets)
    return _winner(best, buckets)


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
    spare = np.empty(spare_size(hasher), np.float32)
    for at in range(len(order)):
        _fetch_ahead(points, scalars, leaves, order, at)
        buckets[order[at]] = file_point(hasher, leaves[order[at]], points[order[at]], scalars[order[at]], spare)


@kernel
def refile_points(
    address: int, points: np.ndarray, scalars: np.ndarray, order: np.ndarray, near: np.ndarray, labels: np.ndarray
) -> None:
    """A step of k-means: change the label of each row in `order` to its nearest bucket in the groups `near[label]`."""
    for at in range(len(order)):
        _fetch_ahead(points, scalars, labels, order, at)
        row, best, buckets = order[at], splat(F32, -np.inf), splat(I32, 0)
        for group in near[labels[row]]:
            best, buckets = _compare_group(view(Hasher, address), group, points[row], scalars[row], best, buckets)
        labels[row] = _winner(best, buckets)


@kernel
def nearest_centroids(panels: ByteRows, points: Int8Rows, scalars: FloatRows, out: IntRows) -> None:
    """Fill each row of `out` with the centroids nearest to a point. There must be as many in use."""
    closeness = np.empty(LANES * len(panels), np.float32)
    for row in range(len(points)):
        for panel in range(len(panels)):
            save(closeness, LANES * panel, _closeness(panels, panel, points[row], scalars[row]))
        for place in range(out.shape[1]):
            out[row, place] = _take_nearest(closeness, len(closeness))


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
