"""Find the buckets of many points, in parallel."""

import numpy as np

from adapter.arrays import zeros
from adapter.lsh.hashing import centroids, filing
from adapter.lsh.hashing.filing import Hasher
from adapter.lsh.hashing.trees import Trees
from adapter.lsh.projection.points import Points
from adapter.lsh.projection.rows import PART
from adapter.threads import in_parts


def filed(hasher: Hasher, points: Points, order: np.ndarray, leaves: np.ndarray) -> np.ndarray:
    buckets = np.zeros(len(leaves), np.int32)
    in_parts(lambda s: filing.file_points(hasher.address, *points, order[s], leaves, buckets), len(order), PART)
    return buckets


def refile(hasher: Hasher, points: Points, order: np.ndarray, near: np.ndarray, labels: np.ndarray) -> None:
    in_parts(lambda s: filing.refile_points(hasher.address, *points, order[s], near, labels), len(order), PART)


def hashed(trees: Trees, table: int, points: Points) -> np.ndarray:
    (codes, scalars), leaves = points, np.empty(len(points.codes), np.int32)
    in_parts(lambda s: filing.hash_points(trees.address, table, codes[s], scalars[s], leaves[s]), len(leaves), PART)
    return leaves


def pushed_points(panels: np.ndarray, points: Points, buckets: np.ndarray, out: Points | None) -> Points:
    """The points as the next table files them. They are written over `out`, if it is given."""
    codes, scalars = out or Points(zeros(points.codes.shape, np.int8), np.zeros_like(points.scalars))

    def push(s: slice) -> None:
        filing.push_points(panels, points.codes[s], points.scalars[s], buckets[s], codes[s], scalars[s])

    in_parts(push, len(buckets), PART)
    return Points(codes, scalars)


def distances_from(panels: np.ndarray, points: Points, labels: np.ndarray, order: np.ndarray) -> np.ndarray:
    out = np.empty(len(labels), np.float32)
    in_parts(lambda s: centroids.measure_distances(*points, order[s], labels, panels, out), len(order), PART)
    return out


def first_buckets(hasher: Hasher, points: Points, table: int = 0) -> np.ndarray:
    """Each point's bucket in one table. For any but the first, the points must have been pushed."""
    return filed(hasher, points, np.arange(len(points.codes), dtype=np.int32), hashed(hasher.trees, table, points))


def find_buckets(hasher: Hasher, points: Points) -> tuple[np.ndarray, np.ndarray]:
    """Each point's bucket in every table, and its distances from their centroids: both (points, tables)."""
    buckets, pushed = [first_buckets(hasher, points)], None
    for table in range(1, len(hasher.trees.roots)):
        pushed = pushed_points(hasher.centroids, points, buckets[-1], pushed)
        buckets.append(first_buckets(hasher, pushed, table))
    order = np.arange(len(points.codes), dtype=np.int32)
    return np.column_stack(buckets), np.column_stack(
        [distances_from(hasher.centroids, points, b, order) for b in buckets]
    )
