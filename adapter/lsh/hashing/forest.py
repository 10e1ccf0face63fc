"""Hash tables of hyperplanes fitted to the data. Each plane is drawn given the bits before it: a tree."""

import numpy as np

from adapter.compiler.isa import dot_bytes
from adapter.compiler.jit import inline, kernel, step
from adapter.compiler.record import ByteRows, FloatRows, Floats, IntRows, Ints, Record, view
from adapter.compiler.simd import F32, I32, LANES, LINE, U8, fma, load, prefetch, read, save, splat, total, totals
from adapter.lsh.projection.codes import (
    NIBBLE_ZERO,
    ZERO,
    dot,
    fetch,
    seven_bit_values,
    signed_values,
    to_bytes,
    to_nibbles,
)
from adapter.lsh.projection.frame import LENGTH, SCALE, SUM
from adapter.vectors.exact import four_from
from adapter.vectors.select import LOWEST, count_from, cutoff

_SAMPLE = 2048  # rows that a plane is fitted to, and
_STEPS = 10  # two-means steps: 256 and 4 cost a fifth more probes
_AHEAD = 24  # rows fetched ahead of the one in use
# Each table hashes a point less this share of its mean in the table before, so that it tends to
# split what that one kept together by chance.
_SHIFT = 0.3


class Forest(Record):
    """The planes of all tables, and the means of their buckets. Buckets are numbered table by table."""

    planes: ByteRows  # (nodes, padded width), seven bits each
    offsets: Floats  # a point's bit is 1 if its product with the plane reaches this
    children: IntRows  # (nodes, 2): for each bit, the next node, or ~bucket
    roots: Ints  # for each table, a node or ~bucket
    means: ByteRows  # (buckets + 1, padded width), odd, from -15 to 15, plus ZERO; then the overflow's
    mean_facts: FloatRows  # (buckets + 1, N_FACTS), as for points; BIAS and SQUARE are the rows' means


@inline
def _add_point(sums: np.ndarray, point: np.ndarray, weight: float) -> None:
    for at in range(0, len(sums), LANES):
        save(sums, at, fma(signed_values(point, at), weight, load(F32, sums, at)))


@step
def _project(points: np.ndarray, facts: np.ndarray, rows: np.ndarray, plane: np.ndarray, out: np.ndarray) -> None:
    """Multiply each of `rows` by the one row of `plane`."""
    n, zero = len(rows), splat(I32, 0)
    for at in range(0, n, 4):
        for ahead in range(at + _AHEAD, min(at + _AHEAD + 4, n) if n > _SAMPLE else 0):
            fetch(points, rows[ahead])
            prefetch(facts, (rows[ahead], 0))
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
        out[at] = facts[row, SCALE] * np.float32(read(np.int32, out, at) - ZERO * np.int64(facts[row, SUM]))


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
def _differ(points: np.ndarray, facts: np.ndarray, a: int, b: int, width: int) -> bool:
    at = 0
    while at < width and points[a, at] * facts[a, SCALE] == points[b, at] * facts[b, SCALE]:
        at += 1
    return at < width


@kernel
def split_nodes(
    points: np.ndarray,
    facts: np.ndarray,
    width: int,
    order: np.ndarray,
    nodes: np.ndarray,
    planes: np.ndarray,
    offsets: np.ndarray,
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
            if _differ(points, facts, a, b, width):
                break
        ends[:] = 0
        _add_point(ends[0], points[a], facts[a, SCALE])
        _add_point(ends[1], points[b], facts[b, SCALE])
        offset = _bisector(ends, (1.0, 1.0), spare, plane)
        # Two-means steps. `ends` holds each side's sum, so only rows that change sides cost anything.
        ends[:] = 0
        for turn in range(_STEPS):
            _project(points, facts, sample[:m], plane, products)
            level, above = _balance(products, m, offset, m // 5 if turn else m * 2 // 5)
            moved = 0
            for at in range(m if 0 < above < m else 0):
                row, side = sample[at], np.int8(products[at] >= level)
                if turn == 0 or side != sides[at]:
                    _add_point(ends[side], points[row], facts[row, SCALE])
                    if turn:
                        _add_point(ends[1 - side], points[row], -facts[row, SCALE])
                    sides[at], moved = side, moved + 1
            if moved == 0:
                break
            offset = _bisector(ends, (1 / (m - above), 1 / above), spare, plane)
            if moved <= m // 64:
                break
        _project(points, facts, rows, plane, products)
        offsets[node], above = _balance(products, n, offset, max(n // 5, 1))
        zeros = 0
        for at in range(n):
            row = rows[at]
            rows[zeros] = ones[at - zeros] = row
            zeros += products[at] < offsets[node]
        for at in range(above):
            rows[zeros + at] = ones[at]
        nodes[node, 1] = nodes[node, 0] + zeros


@kernel
def average(
    points: np.ndarray,
    facts: np.ndarray,
    width: int,
    order: np.ndarray,
    edges: np.ndarray,
    means: np.ndarray,
    mean_facts: np.ndarray,
) -> None:
    """Set each bucket's mean, in four bits a value. Its rows are `order[edges[bucket] : edges[bucket + 1]]`."""
    sums = np.empty(width, np.float32)
    for bucket in range(len(means)):
        sums[:] = 0
        for at in range(edges[bucket], edges[bucket + 1]):
            fetch(points, order[min(at + _AHEAD, len(order) - 1)])
            _add_point(sums, points[order[at]], facts[order[at], SCALE] / (edges[bucket + 1] - edges[bucket]))
        mean = means[bucket, :width]
        scale, squares = to_nibbles(sums, to_bytes(sums, mean, ZERO - 1, ZERO)[2], mean) / 2, 0.0
        for at in range(width):
            odd = 2 * (mean[at] - NIBBLE_ZERO)
            mean[at], squares = ZERO + odd, squares + odd * odd
        mean_facts[bucket, SCALE], mean_facts[bucket, LENGTH] = scale, scale * np.sqrt(squares)


@step
def _shift(
    point: np.ndarray,
    scale: float,
    means: np.ndarray,
    mean_facts: np.ndarray,
    bucket: int,
    spare: np.ndarray,
    out: np.ndarray,
) -> tuple[float, float, float]:
    """What the table after `bucket`'s hashes in place of `point`."""
    weight = -_SHIFT * mean_facts[bucket, SCALE]
    for at in range(0, len(spare), LANES):
        save(spare, at, fma(seven_bit_values(means, bucket, at), weight, signed_values(point, at) * scale))
    return to_bytes(spare, out, 127, 0)


@kernel
def shift_points(
    points: np.ndarray,
    facts: np.ndarray,
    width: int,
    means: np.ndarray,
    mean_facts: np.ndarray,
    homes: np.ndarray,
    out: np.ndarray,
    out_facts: np.ndarray,
) -> None:
    """Shift each point by the mean of its bucket, `homes[row]`."""
    spare = np.empty(width, np.float32)
    for row in range(len(points)):
        shifted = _shift(points[row], facts[row, SCALE], means, mean_facts, homes[row], spare, out[row])
        out_facts[row, SCALE], out_facts[row, SUM] = shifted[0], shifted[1]


@step
def hash_point(
    forest: Forest, point: np.ndarray, facts: np.ndarray, spare: np.ndarray, shifted: np.ndarray, homes: np.ndarray
) -> None:
    """Find a point's bucket in every table. `spare` holds exactly a frame's width of floats."""
    hashed, scale, byte_sum = point, facts[SCALE], facts[SUM]
    for table in range(len(forest.roots)):
        if table:
            hashed = shifted
            scale, byte_sum, _ = _shift(
                point, facts[SCALE], forest.means, forest.mean_facts, homes[table - 1], spare, shifted
            )
        node = forest.roots[table]
        while node >= 0:
            for child in forest.children[node]:  # each step waits for memory, so fetch two steps ahead
                for grandchild in forest.children[max(child, 0)]:
                    fetch(forest.planes, max(grandchild, 0))
            bit = scale * dot(forest.planes, node, hashed, byte_sum) >= forest.offsets[node]
            node = forest.children[node, np.int64(bit)]
        homes[table] = ~node


@kernel
def hash_points(
    address: int, points: np.ndarray, facts: np.ndarray, width: int, homes: np.ndarray, products: np.ndarray
) -> None:
    """Find each point's buckets, and its products with their means."""
    forest = view(Forest, address)
    spare, shifted = np.empty(width, np.float32), np.zeros(points.shape[1], np.int8)
    for row in range(len(points)):
        hash_point(forest, points[row], facts[row], spare, shifted, homes[row])
        for table in range(homes.shape[1]):
            scale = np.float64(facts[row, SCALE]) * forest.mean_facts[homes[row, table], SCALE]
            products[row, table] = scale * dot(forest.means, homes[row, table], points[row], facts[row, SUM])
