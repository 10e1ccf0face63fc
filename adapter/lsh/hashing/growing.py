"""Grow one table's tree of planes, a level at a time."""

import numpy as np

from adapter.arrays import aligned, zeros
from adapter.compiler.simd import LANES
from adapter.lsh.codes import padded
from adapter.lsh.hashing.trees import Trees, split_nodes
from adapter.lsh.projection.points import Points
from adapter.threads import in_parts


def leaf_limit(n: int) -> int:
    """The most rows in a leaf. Ranking groups, ranking buckets and scanning rows all grow as the cube root of `n`."""
    return max(5 * LANES, int(2 * n ** (1 / 3)))


def grow_tree(
    points: Points, width: int, order: np.ndarray, depth: int, rng: np.random.Generator
) -> tuple[Trees, np.ndarray]:
    """Split `order` level by level. Return the tree, and the edges of its leaves in `order`.

    While the tree grows, a child that is a leaf is `~start`.
    """
    limit, spans = leaf_limit(len(order)), np.array([[0, len(order)]])
    planes, offsets = [np.zeros((0, padded(width)), np.uint8)], [np.zeros(0, np.float32)]
    levels: list[np.ndarray] = []
    n_nodes = 0
    while len(spans):
        large = np.flatnonzero((spans[:, 1] - spans[:, 0] > limit) & (len(levels) < depth))
        nodes = np.column_stack([spans[large][:, [0, 0, 1]], rng.integers(2**31, size=(len(large), 2))])
        level = _split(points, width, order, nodes := np.ascontiguousarray(nodes))
        divided = (nodes[:, 0] < nodes[:, 1]) & (nodes[:, 1] < nodes[:, 2])
        planes.append(level[0][divided])
        offsets.append(level[1][divided])
        levels.append(~spans[:, 0])
        levels[-1][large[divided]] = n_nodes + np.arange(divided.sum())
        spans, n_nodes = nodes[divided][:, [0, 1, 1, 2]].reshape(-1, 2), n_nodes + divided.sum()
    links = np.concatenate(levels).astype(np.int32)
    edges = np.append(np.sort(~links[links < 0]), len(order))
    links[links < 0] = ~np.searchsorted(edges, ~links[links < 0])
    return Trees(joined(planes), joined(offsets), links[1:].reshape(-1, 2), links[:1]), edges


def _split(points: Points, width: int, order: np.ndarray, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    planes, offsets = zeros((len(nodes), padded(width)), np.uint8), np.empty(len(nodes), np.float32)
    in_parts(lambda s: split_nodes(*points, width, order, nodes[s], planes[s], offsets[s]), len(nodes), 1)
    return planes, offsets


def joined(parts: list[np.ndarray]) -> np.ndarray:
    return aligned(np.concatenate(parts), parts[0].dtype)
