"""Fit the hash tables to points: grow each tree, then file the points and move the centroids in turn."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from adapter.compiler.simd import LANES
from adapter.lsh.hashing import centroids
from adapter.lsh.hashing.centroids import (
    CENTROID_NORMS,
    MEAN_BIASES,
    MEAN_SQUARES,
    MEMBER_NORMS,
    RADII,
    empty_panels,
    field_view,
)
from adapter.lsh.hashing.filing import NEAR_GROUPS, OPENED_GROUPS, Hasher
from adapter.lsh.hashing.grouping import as_panels, centroids_of_groups, clustered, nearest, numbered, regrouped
from adapter.lsh.hashing.growing import grow_tree, joined
from adapter.lsh.hashing.rows import distances_from, filed, hashed, pushed_points, refile
from adapter.lsh.hashing.trees import Trees
from adapter.lsh.projection.points import BIAS, HIDDEN_NORM, NORM, SQUARE, Points, Projection
from adapter.lsh.protocol import MAX_BITS, TableOptions
from adapter.lsh.sorting import counting_sort

DEFAULT_TABLES = 2  # more scan fewer rows, but cost as much again to rank
_ROUNDS = 4  # of moving the points and then the centroids, as in k-means
_GROUPS_A_ROUND = OPENED_GROUPS - 1  # a point may move to any bucket in so many groups, those nearest to its own bucket
_SMALLEST_GROUP = 2 * LANES  # buckets, on average


class _Table(NamedTuple):
    hasher: Hasher  # of this table alone, with no overflow yet
    means: Points  # of its buckets, with the scalars that ranking their groups needs
    groups: np.ndarray  # the group of each of those
    buckets: np.ndarray  # each point's bucket,
    distances: np.ndarray  # and its distance from that centroid


def _describe(panels: np.ndarray, points: Points, labels: np.ndarray, l2: int) -> np.ndarray:
    """Give the centroids the fields that describe their members. Return the members' distances."""
    distances = distances_from(panels, points, labels, counting_sort(labels)[0])
    centroids.describe_members(panels, labels, points.scalars, distances, l2)
    return distances


def _fit_table(
    points: Points, filed_as: Points, projection: Projection, held: np.ndarray, depth: int, rng: np.random.Generator
) -> _Table:
    """The `held` points move no plane and no centroid."""
    width, order = projection.width, np.delete(np.arange(len(points.codes), dtype=np.int32), held)
    trees, edges = grow_tree(filed_as, width, order, depth, rng)
    n_leaves, leaves = len(edges) - 1, np.empty(len(points.codes), np.int32)
    leaves[order] = np.arange(n_leaves).repeat(np.diff(edges))
    leaves[held] = hashed(trees, 0, Points(filed_as.codes[held], filed_as.scalars[held]))
    clusters = clustered(points, width, order, leaves)
    leaf_means, labels = clusters.means, leaves.copy()
    # Groups start as runs of leaves. They grow with the table, so that regrouping takes time in proportion to `n`.
    groups = np.arange(n_leaves, dtype=np.int32) // max(_SMALLEST_GROUP, math.isqrt(n_leaves) // 4)
    for round_ in range(_ROUNDS + 1):
        means, groups = clusters.means, regrouped(clusters.means, width, groups)
        numbers, starts = numbered(groups)
        panels, of_groups = as_panels(means, width, numbers), centroids_of_groups(means, width, groups)
        hasher = Hasher(trees, trees.children[:0], starts, panels, of_groups, starts[[0, -1]], 0.0)
        if round_ < _ROUNDS:
            near = np.zeros((clusters.labels[-1] + 1, min(_GROUPS_A_ROUND, len(starts) - 1)), np.int32)
            near[clusters.labels] = nearest(of_groups, means, near.shape[1])
            refile(hasher, filed_as, clusters.order, near, labels)
            clusters = clustered(points, width, clusters.order, labels)
            groups = (np.searchsorted(starts, clusters.labels // LANES, "right") - 1).astype(np.int32)
    hasher = replace(hasher, near_groups=np.sort(nearest(of_groups, leaf_means, min(NEAR_GROUPS, len(starts) - 1))))
    buckets = filed(hasher, filed_as, np.append(clusters.order, held).astype(np.int32), leaves)
    distances = _describe(panels, points, buckets, projection.l2)
    fields = {NORM: MEMBER_NORMS, HIDDEN_NORM: RADII, BIAS: MEAN_BIASES, SQUARE: MEAN_SQUARES}
    for column, field in fields.items():
        means.scalars[:, column] = field_view(panels, field).ravel()[numbers]
    return _Table(hasher, means, groups, buckets, distances)


def _combined(tables: list[_Table], points: Points, projection: Projection) -> Hasher:
    """The tables as one record, numbered one after the other."""
    parts: list[tuple[np.ndarray, ...]] = []
    width = projection.width
    n_nodes = n_leaves = n_groups = n_panels = 0
    for hasher, means, groups, _, _ in tables:
        trees = hasher.trees
        children, roots = (np.where(a < 0, a - n_leaves, a + n_nodes) for a in (trees.children, trees.roots))
        near, starts = hasher.near_groups + n_groups, hasher.group_starts[1:] + n_panels
        parts.append((trees.planes, trees.offsets, children, roots, near, starts, *means, groups + n_groups))
        n_nodes, n_leaves = n_nodes + len(trees.planes), n_leaves + len(near)
        n_groups, n_panels = n_groups + len(starts), int(starts[-1])
    planes, offsets, children, roots, nears, starts, codes, scalars, groups = map(list, zip(*parts, strict=True))
    columns = max(near.shape[1] for near in nears)  # a table with few groups lists its last again
    near = joined([np.pad(near, ((0, 0), (0, columns - near.shape[1])), "edge") for near in nears])
    means, groups = Points(joined(codes), joined(scalars)), joined(groups)
    group_centroids = centroids_of_groups(means, width, groups)
    filled = means.scalars[:, HIDDEN_NORM] >= 0
    _describe(group_centroids, Points(means.codes[filled], means.scalars[filled]), groups[filled], projection.l2)
    field_view(overflow := empty_panels(1, width), CENTROID_NORMS)[0, 0] = 0
    return Hasher(
        Trees(*map(joined, (planes, offsets, children, roots))),
        near,
        joined([np.zeros(1, np.int32), *starts]),
        joined([*(table.hasher.centroids for table in tables), overflow]),
        group_centroids,
        np.cumsum([0, *(len(table.hasher.centroids) for table in tables)], dtype=np.int32),
        math.sqrt(np.square(points.scalars[:, NORM], dtype=np.float64).mean()) or 1.0,
    )


def fit_hasher(
    points: Points, projection: Projection, held: np.ndarray, options: TableOptions, rng: np.random.Generator
) -> tuple[Hasher, np.ndarray, np.ndarray]:
    """Fit the tables to all but the `held` points. Also return what `find_buckets` would for every point."""
    buckets = np.empty((len(points.codes), options.n_tables or DEFAULT_TABLES), np.int32)
    tables: list[_Table] = []
    pushed, first_bucket = None, 0
    for at in range(buckets.shape[1]):
        table = _fit_table(points, pushed or points, projection, held, options.n_bits or MAX_BITS, rng)
        if at + 1 < buckets.shape[1]:
            pushed = pushed_points(table.hasher.centroids, points, table.buckets, pushed)
        buckets[:, at], first_bucket = table.buckets + first_bucket, first_bucket + LANES * len(table.hasher.centroids)
        tables.append(table)
    return _combined(tables, points, projection), buckets, np.column_stack([table.distances for table in tables])
