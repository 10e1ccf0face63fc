"""A hash table is a tree of hyperplanes. Each plane is drawn at random, given the bits before it.

A plane starts halfway between two random rows and takes a few two-means steps. A *leaf* is one sequence of bits.
"""

import numpy as np

from adapter.compiler.isa import dot_bytes
from adapter.compiler.jit import inline, kernel, step
from adapter.compiler.record import ByteRows, FloatRows, Floats, Int8Rows, IntRows, Ints, LongRows, Record
from adapter.compiler.simd import F32, I32, LANES, LINE, U8, fma, load, prefetch, read, save, splat, total, totals
from adapter.lsh.codes import ZERO, add_point, dot, fetch, seven_bit_values, to_bytes
from adapter.lsh.projection.points import SCALE, SUM
from adapter.vectors.exact import four_from
from adapter.vectors.select import LOWEST, count_from, cutoff

_SAMPLE = 512  # rows that a plane is fitted to
_STEPS = 4  # of two-means. More gain little, because rows are then filed under the nearest centroid.
_AHEAD = 24  # rows fetched ahead of the one in use


class Trees(Record):
    """The planes of all tables. Nodes and leaves are numbered table by table."""

    planes: ByteRows  # (nodes, padded width), seven bits each
    offsets: Floats  # a point's bit is 1 if its product with the plane reaches this
    children: IntRows  # (nodes, 2): for each bit, the next node, or ~leaf
    roots: Ints  # for each table, a node or ~leaf


@step
def hash_point(trees: Trees, table: int, point: np.ndarray, scalars: np.ndarray) -> int:
    """The leaf that a point hashes to."""
    node = trees.roots[table]
    while node >= 0:
        for child in trees.children[node]:  # each step waits for memory, so fetch two steps ahead
            for grandchild in trees.children[max(child, 0)]:
                fetch(trees.planes, max(grandchild, 0))
        bit = scalars[SCALE] * dot(trees.planes, node, point, scalars[SUM]) >= trees.offsets[node]
        node = trees.children[node, np.int64(bit)]
    return ~np.int64(node)


@step
def _products(points: np.ndarray, scalars: np.ndarray, rows: np.ndarray, plane: np.ndarray, out: np.ndarray) -> None:
    """Multiply each of `rows` by the one row of `plane`."""
    n, zero = len(rows), splat(I32, 0)
    for at in range(0, n, 4):
        for ahead in range(at + _AHEAD, min(at + _AHEAD + 4, n) if n > _SAMPLE else 0):
            fetch(points, rows[ahead])
            prefetch(scalars, (rows[ahead], 0))
        these, a, b, c, d = four_from(rows, at, n), zero, zero, zero, zero
        for column in range(0, plane.shape[1], LINE):
            some = load(U8, plane, (0, column))
            a = dot_bytes(a, some, load(U8, points, (these[0], column)))
            b = dot_bytes(b, some, load(U8, points, (these[1], column)))
            c = dot_bytes(c, some, load(U8, points, (these[2], column)))
            d = dot_bytes(d, some, load(U8, points, (these[3], column)))
        save(out, at, totals((a, b, c, d)))
    for at in range(n):  # as `dot` does it, to the bit
        row = np.uint32(rows[at])
        out[at] = scalars[row, SCALE] * np.float32(read(np.int32, out, at) - ZERO * np.int64(scalars[row, SUM]))


@step
def _bisector(ends: np.ndarray, weights: tuple[float, float], spare: np.ndarray, plane: np.ndarray) -> float:
    """Set `plane` to the one halfway between the two weighted `ends`, and return its offset."""
    for at in range(0, len(spare), LANES):
        save(spare, at, load(F32, ends, (1, at)) * weights[1] - load(F32, ends, (0, at)) * weights[0])
    to_bytes(spare, plane[0], ZERO - 1, ZERO)
    sums = splat(F32, 0)
    for at in range(0, len(spare), LANES):
        both = load(F32, ends, (1, at)) * weights[1] + load(F32, ends, (0, at)) * weights[0]
        sums = fma(both, seven_bit_values(plane, 0, at), sums)
    return total(sums) / 2


@step
def _balance(products: np.ndarray, n: int, offset: float, least: int) -> tuple[float, int]:
    """Move `offset` until each side has `least` rows, or as near as ties allow. Also count those above it."""
    save(products, n, splat(F32, -np.inf))
    level = np.float32(offset)
    above = count_from(products, n, level)
    if not least <= above <= n - least:
        fewest = least if above < least else n - least - n // 16
        level = cutoff(products, n, LOWEST, fewest, fewest + n // 16)
        if count_from(products, n, level) == n:  # most rows tie for last
            level = np.nextafter(level, np.float32(np.inf))
        above = count_from(products, n, level)
    return level, above


@inline
def _differ(points: np.ndarray, scalars: np.ndarray, a: int, b: int, width: int) -> bool:
    at = 0
    while at < width and points[a, at] * scalars[a, SCALE] == points[b, at] * scalars[b, SCALE]:
        at += 1
    return at < width


@kernel
def split_nodes(
    points: Int8Rows,
    scalars: FloatRows,
    width: int,
    order: Ints,
    nodes: LongRows,
    planes: ByteRows,
    offsets: Floats,
) -> None:
    """Draw a plane for each node, and sort its rows by their bit.

    A node is `(start, middle, end, pick, pick)`: its rows are `order[start:end]`, and the picks are two random
    numbers. `middle` is set to where the ones begin, which is `start` or `end` if no plane divides the rows.
    """
    size = 0
    for node in range(len(nodes)):
        size = max(size, nodes[node, 2] - nodes[node, 0])
    products, ones = np.empty(size + LANES, np.float32), np.empty(size, np.int32)
    sample, sides = np.empty(_SAMPLE, np.int32), np.empty(_SAMPLE, np.int8)
    ends, spare = np.empty((2, width), np.float32), np.empty(width, np.float32)
    for node in range(len(nodes)):
        rows, plane = order[nodes[node, 0] : nodes[node, 2]], planes[node : node + 1]
        n, m = len(rows), min(len(rows), _SAMPLE)
        for at in range(m):
            sample[at] = rows[(at * n + nodes[node, 3] % n) // m]
            fetch(points, sample[at])
        # Start from the plane between two random rows.
        a, b = rows[nodes[node, 3] % n], rows[0]
        for at in range(n):
            b = rows[(nodes[node, 4] + at) % n]
            if _differ(points, scalars, a, b, width):
                break
        ends[:] = 0
        add_point(ends[0], points[a], scalars[a, SCALE])
        add_point(ends[1], points[b], scalars[b, SCALE])
        offset = _bisector(ends, (1.0, 1.0), spare, plane)
        # Two-means steps. `ends` holds each side's sum, so only rows that change sides cost anything.
        ends[:] = 0
        for attempt in range(_STEPS):
            _products(points, scalars, sample[:m], plane, products)
            level, above = _balance(products, m, offset, m // 5 if attempt else m * 2 // 5)
            moved = 0
            for at in range(m if 0 < above < m else 0):
                row, side = sample[at], np.int8(products[at] >= level)
                if attempt == 0 or side != sides[at]:
                    add_point(ends[side], points[row], scalars[row, SCALE])
                    if attempt:
                        add_point(ends[1 - side], points[row], -scalars[row, SCALE])
                    sides[at], moved = side, moved + 1
            if moved == 0:
                break
            offset = _bisector(ends, (1 / (m - above), 1 / above), spare, plane)
            if moved <= m // 64:
                break
        _products(points, scalars, rows, plane, products)
        offsets[node], above = _balance(products, n, offset, max(n // 5, 1))
        zeros = 0
        for at in range(n):
            row = rows[at]
            rows[zeros] = ones[at - zeros] = row
            zeros += products[at] < offsets[node]
        for at in range(above):
            rows[zeros + at] = ones[at]
        nodes[node, 1] = nodes[node, 0] + zeros
