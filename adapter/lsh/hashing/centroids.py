"""Centroids in four bits a dimension, laid out so that a point meets 16 of them at once.

A panel of centroids holds their nibbles, as `codes.nibble_panel_products` reads them, and then 16 float32 of each
field below. Centroid `c` is lane `c % 16` of panel `c // 16`. A lane that is not in use has a negative norm and radius.
"""

from typing import Any

import numpy as np

from adapter.arrays import zeros
from adapter.compiler.jit import inline, kernel, step
from adapter.compiler.record import ByteRows, FloatRows, Floats, Int8Rows, Ints, Longs
from adapter.compiler.simd import (
    F32,
    I32,
    LANES,
    LINE,
    convert,
    fma,
    lane_numbers,
    load,
    prefetch,
    read,
    save,
    splat,
    total,
    where,
)
from adapter.lsh.codes import NIBBLE_ZERO, add_point, fetch, nibble_panel_products, signed_values, to_bytes, to_nibbles
from adapter.lsh.projection.points import BIAS, HIDDEN_NORM, NORM, SCALE, SQUARE, SUM

# Where each field starts, counted back from the end of a panel.
(
    INVERSE_STEPS,  # a nibble's step, divided by the centroid's norm
    MEMBER_NORMS,  # the root mean square of its members' norms
    RADII,  # the distance of its farthest member, hidden part included
    MEAN_BIASES,
    MEAN_SQUARES,
    DEVIATIONS,  # the standard deviation of its members' squares by L2, and of their biases by inner product
    CENTROID_NORMS,
) = range(-(FIELDS_SIZE := 7 * LINE), 0, LINE)
CENTROID_ERROR = 0.11  # rounding to four bits moves a centroid by this share of its norm
_AHEAD = 16  # points fetched ahead of the one in use
_TINY = np.float32(1e-37)


def field_view(panels: np.ndarray, field: int) -> np.ndarray:
    """One field of every centroid, as a (panels, 16) view."""
    return panels[:, panels.shape[1] + field :][:, :LINE].view(np.float32)


def empty_panels(count: int, width: int) -> np.ndarray:
    panels = zeros((count, 8 * width + FIELDS_SIZE), np.uint8)
    field_view(panels, CENTROID_NORMS)[:] = field_view(panels, RADII)[:] = -1
    return panels


@inline
def width_of(panels: np.ndarray) -> int:
    return (panels.shape[1] - FIELDS_SIZE) >> 3


@inline
def panel_field(panels: np.ndarray, panel: int, field: int) -> Any:
    return load(F32, panels, (panel, panels.shape[1] + field))


@inline
def centroid_field(panels: np.ndarray, centroid: int, field: int) -> Any:
    return read(np.float32, panels, (centroid >> 4, panels.shape[1] + field + 4 * (centroid & 15)))


@inline
def _set_field(panels: np.ndarray, centroid: int, field: int, value: float) -> None:
    save(panels, (centroid >> 4, panels.shape[1] + field + 4 * (centroid & 15)), np.float32(value))


@step
def along_centroids(
    panels: np.ndarray, listed: np.ndarray, point: np.ndarray, scale: float, byte_sum: float, out: np.ndarray
) -> None:
    """The point's coordinate along each centroid of the `listed` panels: their product, over the centroid's norm.

    `out` needs 16 spare places.
    """
    last = len(listed) - 1
    for at in range(0, len(listed), 2):
        two = np.uint32(listed[at]), np.uint32(listed[np.uint32(min(at + 1, last))])
        prefetch(panels, (listed[np.uint32(min(at + 2, last))], 0))
        prefetch(panels, (listed[np.uint32(min(at + 3, last))], 0))
        first, second = nibble_panel_products(panels, two, width_of(panels), point, byte_sum)
        save(out, LANES * at, first * panel_field(panels, two[0], INVERSE_STEPS) * scale)
        save(out, LANES * at + LANES, second * panel_field(panels, two[1], INVERSE_STEPS) * scale)


@step
def decode_centroid(panels: np.ndarray, centroid: int, out: np.ndarray) -> None:
    """Write a centroid as float32."""
    size = centroid_field(panels, centroid, INVERSE_STEPS) * centroid_field(panels, centroid, CENTROID_NORMS)
    lanes = lane_numbers()
    shifts = (lanes & 3) << 3 | lanes & 4
    for at in range(0, width_of(panels), LANES):
        first = splat(I32, read(np.int32, panels, (centroid >> 4, 8 * at + 4 * (centroid & 15))))
        second = read(np.int32, panels, (centroid >> 4, 8 * at + 4 * (centroid & 15) + LINE))
        save(out, at, (convert(F32, where(lanes < 8, first, second) >> shifts & 15) - NIBBLE_ZERO) * size)


@step
def _encode_centroid(panels: np.ndarray, centroid: int, mean: np.ndarray, norm: float, nibbles: np.ndarray) -> None:
    _set_field(panels, centroid, INVERSE_STEPS, to_nibbles(mean, norm, nibbles) / norm if norm else 0.0)
    _set_field(panels, centroid, CENTROID_NORMS, norm)
    for at in range(0, len(mean), 8):
        word = np.int32(read(np.int32, nibbles, at) | read(np.int32, nibbles, at + 4) << 4)
        save(panels, (centroid >> 4, 8 * at + 4 * (centroid & 15)), word)


@kernel
def average(
    points: Int8Rows,
    scalars: FloatRows,
    order: Ints,
    edges: Longs,
    means: Int8Rows,
    mean_scalars: FloatRows,
    width: int,
) -> None:
    """Make a point of the mean of each run `order[edges[run] : edges[run + 1]]`."""
    sums = np.empty(width, np.float32)
    for run in range(len(means)):
        sums[:] = 0
        for at in range(edges[run], edges[run + 1]):
            fetch(points, order[min(at + _AHEAD, len(order) - 1)])
            add_point(sums, points[order[at]], scalars[order[at], SCALE] / (edges[run + 1] - edges[run]))
        mean_scalars[run, SCALE], mean_scalars[run, SUM], mean_scalars[run, NORM] = to_bytes(sums, means[run], 127, 0)


@kernel
def write_centroids(points: Int8Rows, scalars: FloatRows, places: Longs, panels: ByteRows) -> None:
    """Make each point the centroid with the number `places[point]`."""
    mean, nibbles = np.empty(width_of(panels), np.float32), np.empty(width_of(panels), np.uint8)
    for at in range(len(points)):
        mean[:] = 0
        add_point(mean, points[at], scalars[at, SCALE])
        _encode_centroid(panels, places[at], mean, scalars[at, NORM], nibbles)


@inline
def _distance(centroid: np.ndarray, centroid_norm: float, point: np.ndarray, scalars: np.ndarray) -> float:
    """From a decoded centroid to a point, with its hidden part."""
    unit, squares = max(scalars[NORM], scalars[HIDDEN_NORM], centroid_norm, _TINY), splat(F32, 0)
    for at in range(0, len(centroid), LANES):
        residual = (signed_values(point, at) * scalars[SCALE] - load(F32, centroid, at)) * (1 / unit)
        squares = fma(residual, residual, squares)
    return unit * np.sqrt(total(squares) + (scalars[HIDDEN_NORM] / unit) ** 2)


@kernel
def measure_distances(
    points: Int8Rows,
    scalars: FloatRows,
    order: Ints,
    centroids: Ints,
    panels: ByteRows,
    out: Floats,
) -> None:
    """Set `out[row]` to the distance from centroid `centroids[row]`, for each row in `order`."""
    decoded, last = np.empty(width_of(panels), np.float32), -1
    for at in range(len(order)):
        fetch(points, order[min(at + _AHEAD, len(order) - 1)])
        fetch(scalars, order[min(at + _AHEAD, len(order) - 1)])
        row = order[at]
        if centroids[row] != last:
            last = centroids[row]
            decode_centroid(panels, last, decoded)
        out[row] = _distance(decoded, centroid_field(panels, last, CENTROID_NORMS), points[row], scalars[row])


def describe_members(
    panels: np.ndarray, centroids: np.ndarray, scalars: np.ndarray, distances: np.ndarray, l2: int
) -> None:
    """Set the fields that ranking reads, given each member's centroid, scalars and distance."""
    count = LANES * len(panels)
    sizes, radii = np.maximum(np.bincount(centroids, minlength=count), 1), np.full(count, -1, np.float32)
    np.maximum.at(radii, centroids, distances)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(centroids, values, count) / sizes

    varying = scalars[:, SQUARE if l2 else BIAS].astype(np.float64)
    for field, values in {
        DEVIATIONS: np.sqrt(mean(np.square(varying - mean(varying)[centroids]))),
        MEMBER_NORMS: np.sqrt(mean(np.square(scalars[:, NORM], dtype=np.float64))),
        RADII: radii,
        MEAN_BIASES: mean(scalars[:, BIAS]),
        MEAN_SQUARES: mean(scalars[:, SQUARE]),
    }.items():
        field_view(panels, field)[:] = values.reshape(-1, LANES)
