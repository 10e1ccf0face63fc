"""Average points into centroids, and gather the buckets into groups by k-means."""

from typing import NamedTuple

import numpy as np

from adapter.arrays import zeros
from adapter.compiler.simd import LANES
from adapter.lsh.codes import padded
from adapter.lsh.hashing import centroids, filing
from adapter.lsh.hashing.centroids import empty_panels
from adapter.lsh.projection.points import N_SCALARS, Points
from adapter.lsh.projection.rows import PART
from adapter.lsh.sorting import counting_sort
from adapter.threads import in_parts


class Clusters(NamedTuple):
    means: Points
    labels: np.ndarray  # of each mean, ascending
    order: np.ndarray  # the members of each in turn


def clustered(points: Points, width: int, rows: np.ndarray, labels: np.ndarray) -> Clusters:
    """Average those `rows` that share a label, for each label that any has."""
    places, edges = counting_sort(labels[rows])
    used, order = np.flatnonzero(np.diff(edges)), rows[places]
    edges = np.append(edges[used], len(order))
    codes, scalars = zeros((len(used), padded(width)), np.int8), np.zeros((len(used), N_SCALARS), np.float32)
    in_parts(lambda s: centroids.average(*points, order, edges[s.start :], codes[s], scalars[s], width), len(used), 16)
    return Clusters(Points(codes, scalars), used, order)


def as_panels(points: Points, width: int, places: np.ndarray) -> np.ndarray:
    centroids.write_centroids(*points, places, panels := empty_panels(places.max() // LANES + 1, width))
    return panels


def nearest(panels: np.ndarray, points: Points, count: int) -> np.ndarray:
    (codes, scalars), out = points, np.empty((len(points.codes), count), np.int32)
    in_parts(lambda s: filing.nearest_centroids(panels, codes[s], scalars[s], out[s]), len(out), PART)
    return out


def centroids_of_groups(means: Points, width: int, groups: np.ndarray) -> np.ndarray:
    """Panels in which each group that has a member has its centroid."""
    clusters = clustered(means, width, np.arange(len(groups), dtype=np.int32), groups)
    return as_panels(clusters.means, width, clusters.labels)


def regrouped(means: Points, width: int, groups: np.ndarray) -> np.ndarray:
    """Two k-means steps on the buckets' means. The groups come back numbered without gaps."""
    for _ in range(2):
        chosen = nearest(centroids_of_groups(means, width, groups), means, 1)[:, 0]
        groups = np.unique(chosen, return_inverse=True)[1].astype(np.int32)
    return groups


def numbered(groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A number for each bucket, so that every group is a run of whole panels, and where those runs start."""
    order, edges = counting_sort(groups)
    starts = np.append(0, np.cumsum(-(-np.diff(edges) // LANES))).astype(np.int32)
    numbers = np.empty(len(groups), np.int64)
    numbers[order] = np.arange(len(groups)) + (LANES * starts - edges)[groups[order]]
    return numbers, starts
