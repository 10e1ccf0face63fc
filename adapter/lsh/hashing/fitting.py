"""Fit hash tables to points."""

import math
from typing import NamedTuple

import numpy as np

from adapter.arrays import aligned, zeros
from adapter.compiler.simd import LANES
from adapter.lsh.hashing import forest as kernels
from adapter.lsh.hashing.fit import Fit
from adapter.lsh.hashing.forest import Forest
from adapter.lsh.projection.codes import ZERO, padded
from adapter.lsh.projection.fitting import PART, Points, as_panels
from adapter.lsh.projection.frame import BIAS, HIDDEN_LENGTH, LENGTH, N_FACTS, SCALE, SQUARE, Frame
from adapter.lsh.protocol import MAX_BITS, TableOptions
from adapter.threads import in_parts

DEFAULT_TABLES = 2  # more scan fewer rows, but cost as much again to rank
_SMALLEST_LIMIT, _LIMIT_PER_ROOT = 80, 0.45


class _Table(NamedTuple):
    planes: np.ndarray
    offsets: np.ndarray
    children: np.ndarray
    root: np.ndarray
    means: np.ndarray
    mean_facts: np.ndarray


def bucket_limit(n: int) -> int:
    """The most rows in a bucket. Growing as the root of `n` balances ranking buckets against scanning them."""
    return max(_SMALLEST_LIMIT, int(_LIMIT_PER_ROOT * math.sqrt(n)))


def _split(points: Points, width: int, order: np.ndarray, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    planes, offsets = zeros((len(nodes), padded(width)), np.uint8), np.empty(len(nodes), np.float32)
    in_parts(lambda s: kernels.split_nodes(*points, width, order, nodes[s], planes[s], offsets[s]), len(nodes), 1)
    return planes, offsets


def _grow(
    points: Points, width: int, order: np.ndarray, depth: int, rng: np.random.Generator
) -> tuple[np.ndarray, ...]:
    """Split `order` level by level. Return the planes, offsets and children, and where each bucket starts.

    While the tree grows, a child that is a bucket is `~start`. The root's place is the last row of children.
    """
    limit, spans = bucket_limit(len(order)), np.array([[0, len(order)]])
    planes, offsets = [np.zeros((0, padded(width)), np.uint8)], [np.zeros(0, np.float32)]
    links: list[np.ndarray] = []
    n_nodes = 0
    while len(spans):
        large = np.flatnonzero((spans[:, 1] - spans[:, 0] > limit) & (len(links) < depth))
        nodes = np.column_stack([spans[large][:, [0, 0, 1]], rng.integers(2**31, size=(len(large), 2))])
        level = _split(points, width, order, nodes := np.ascontiguousarray(nodes))
        divided = (nodes[:, 0] < nodes[:, 1]) & (nodes[:, 1] < nodes[:, 2])
        planes.append(level[0][divided])
        offsets.append(level[1][divided])
        links.append(~spans[:, 0])
        links[-1][large[divided]] = n_nodes + np.arange(divided.sum())
        spans, n_nodes = nodes[divided][:, [0, 1, 1, 2]].reshape(-1, 2), n_nodes + divided.sum()
    return np.concatenate(planes), np.concatenate(offsets), np.concatenate(links)


def _fit_table(
    points: Points, hashed: Points, width: int, rows: np.ndarray, depth: int, rng: np.random.Generator
) -> tuple[_Table, np.ndarray]:
    """One table over `rows`, and the bucket of each point (0 for the others)."""
    order = rows.copy()
    planes, offsets, links = _grow(hashed, width, order, depth, rng)
    edges = np.append(np.sort(~links[links < 0]), len(order))
    links[links < 0] = ~np.searchsorted(edges, ~links[links < 0])
    sizes = np.diff(edges)
    means, facts = zeros((len(sizes), padded(width)), np.uint8), np.zeros((len(sizes), N_FACTS), np.float32)
    in_parts(lambda s: kernels.average(*points, width, order, edges[s.start :], means[s], facts[s]), len(sizes), 16)
    for column in BIAS, SQUARE:
        facts[:, column] = np.add.reduceat(points.facts[order, column], edges[:-1], dtype=np.float64) / sizes
    homes = np.zeros(len(points.codes), np.int32)
    homes[order] = np.repeat(np.arange(len(sizes)), sizes)
    return _Table(planes, offsets, links[1:].reshape(-1, 2), links[:1], means, facts), homes


def _joined(parts: list[np.ndarray], dtype: type, spare_rows: int = 0) -> np.ndarray:
    whole = zeros((sum(map(len, parts)) + spare_rows, *parts[0].shape[1:]), dtype)
    np.concatenate(parts, out=whole[: len(whole) - spare_rows], casting="unsafe")
    return whole


def _fit_forest(
    points: Points, width: int, rows: np.ndarray, options: TableOptions, rng: np.random.Generator
) -> tuple[Forest, np.ndarray, int]:
    """The forest, the buckets of `rows` among all points, and the number of buckets in the first table."""
    tables: list[_Table] = []
    homes = zeros((len(points.codes), options.n_tables or DEFAULT_TABLES), np.int32)
    shifted = Points(zeros((len(homes), padded(width)), np.int8), np.zeros_like(points.facts))
    n_nodes = n_buckets = 0
    for column in homes.T:
        table, own = _fit_table(points, shifted if tables else points, width, rows, options.n_bits or MAX_BITS, rng)
        if len(tables) + 1 < homes.shape[1]:
            _shift(points, width, table, own, shifted)
        for links in table.children, table.root:
            links += np.where(links < 0, -n_buckets, n_nodes)
        column[:] = own + n_buckets
        n_nodes, n_buckets = n_nodes + len(table.planes), n_buckets + len(table.means)
        tables.append(table)
    planes, offsets, children, roots, means, facts = map(list, zip(*tables, strict=True))
    forest = Forest(
        _joined(planes, np.uint8),
        _joined(offsets, np.float32),
        _joined(children, np.int32),
        _joined(roots, np.int32),
        _joined(means, np.uint8, 1),
        _joined(facts, np.float32, 1),
    )
    return forest, homes, len(means[0])


def _shift(points: Points, width: int, table: _Table, homes: np.ndarray, out: Points) -> None:
    def shift(s: slice) -> None:
        codes, facts = points.codes[s], points.facts[s]
        kernels.shift_points(codes, facts, width, table.means, table.mean_facts, homes[s], out.codes[s], out.facts[s])

    in_parts(shift, len(homes), PART)


def _mean_panels(forest: Forest, width: int, stretch: np.ndarray, radii: np.ndarray) -> np.ndarray:
    facts, n = forest.mean_facts[:-1], len(radii)
    nibbles = np.zeros((-(-n // LANES) * LANES, width // 8, 2, 4), np.uint8)
    nibbles[:n] = (forest.means[:n, :width].reshape(n, -1, 2, 4) + 15 - ZERO) // 2
    codes = as_panels((nibbles[:, :, 0] | nibbles[:, :, 1] << 4).reshape(len(nibbles), -1))
    steps, fields = 2 * facts[:, SCALE], np.zeros((len(nibbles), 5), np.float32)
    inverse_lengths = steps / np.where(steps > 0, facts[:, LENGTH], 1)
    fields[:n] = np.column_stack([steps * stretch, facts[:, BIAS], radii, inverse_lengths, facts[:, SQUARE]])
    return aligned(np.hstack([codes, as_panels(fields.view(np.uint8))]), np.uint8)


def hidden_ratios(points: Points) -> np.ndarray:
    return points.facts[:, HIDDEN_LENGTH] / (points.facts[:, LENGTH].astype(np.float64) + 1e-45)


def fit_tables(
    frame: Frame, points: Points, rows: np.ndarray, options: TableOptions, rng: np.random.Generator
) -> tuple[Fit, np.ndarray]:
    """Fit the tables to `rows` of `points`. Also return an array of homes, in which those rows' are set."""
    forest, homes, first_table = _fit_forest(points, frame.width, rows, options, rng)
    fitted, lengths = homes[rows].ravel(), forest.mean_facts[:-1, LENGTH].astype(np.float64)
    sizes = np.bincount(fitted)
    visible, hidden = (
        np.bincount(fitted, np.square(points.facts[rows, column], dtype=float).repeat(homes.shape[1])) / sizes
        for column in (LENGTH, HIDDEN_LENGTH)
    )
    radii = np.sqrt(np.maximum(visible - lengths**2, 0) + hidden)
    stretch = np.sqrt(visible) / np.where(lengths > 0, lengths, 1)
    panels, mean_length = _mean_panels(forest, frame.width, stretch, radii), math.sqrt(visible.mean()) or 1.0
    hidden_limit = float(np.quantile(hidden_ratios(points)[rows], 0.99))
    radii, sizes = radii.astype(np.float32), sizes.astype(np.int32)
    return Fit(frame, forest, panels, radii, sizes, first_table, hidden_limit, mean_length), homes


def hash_points(fit: Fit, points: Points) -> tuple[np.ndarray, np.ndarray]:
    """Each point's buckets, and its distance from each of their means."""
    codes, facts = points
    homes = np.empty((len(codes), len(fit.forest.roots)), np.int32)
    products, address, width = np.empty(homes.shape), fit.forest.address, fit.frame.width
    in_parts(lambda s: kernels.hash_points(address, codes[s], facts[s], width, homes[s], products[s]), len(codes), PART)
    squares = np.square(facts[:, [LENGTH, HIDDEN_LENGTH]], dtype=float).sum(axis=1, keepdims=True)
    squares = squares + np.square(fit.forest.mean_facts[homes, LENGTH], dtype=float)
    return homes, np.sqrt(np.maximum(squares - 2 * products, 0))
