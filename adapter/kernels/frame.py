"""The coordinates that tables and sketches work in: centred, masked, rotated at random and rounded to int8.

A *point* is the rotated kept dimensions (`frame.width` bytes), then the rotated masked-out ones
(`frame.hidden` bytes, which only rescoring reads), then zeros up to a multiple of 64.

With `x' = x - centre` and `q' = q - along * centre`, a score is, up to a constant for each query,

    q' . x' + weight * bias(x)       inner product: bias = x' . centre / |centre|, weight = along * |centre|
                                     L2:            bias = -|x'|^2 / 2,            weight = along = 1

so the large part that all vectors of a model share is never approximated.
"""

import numpy as np

from adapter.kernels.exact import Store, decode, load_some
from adapter.kernels.isa import dot_bytes
from adapter.kernels.jit import inline, kernel, step
from adapter.kernels.record import Floats, Ints, Record, view
from adapter.kernels.simd import (
    F32,
    I8X16,
    I32,
    LANES,
    LINE,
    U8,
    U8X16,
    convert,
    fma,
    interleave,
    largest,
    load,
    magnitude,
    maximum,
    save,
    splat,
    total,
)

ZERO = 64  # planes and means hold seven bits a value, with this added
# What is known of a point, by column. SCALE times a byte is a coordinate; SUM adds the kept bytes.
SCALE, SUM, BIAS, LENGTH, HIDDEN_LENGTH = range(N_FACTS := 5)
_TINY = np.float32(1e-36)  # smaller values count as zero: their inverse overflows


class Frame(Record):
    centre: Floats
    axis: Floats  # the centre at unit length
    signs: Floats  # random, +1 or -1
    kept: Ints  # empty without a mask
    dropped: Ints
    width: int
    hidden: int
    l2: int


@inline
def padded(size: int) -> int:
    return -(-size // LINE) * LINE


@inline
def rotation_stages(width: int) -> int:
    """Twice the stages that mix every coordinate with every other, and two more."""
    stages = 2
    while 1 << stages // 2 < 2 * width:
        stages += 2
    return stages


@inline
def _butterflies(
    source: np.ndarray, target: np.ndarray, half: int, signs: np.ndarray, first_sign: int
) -> None:
    for at in range(0, half, LANES):
        a = load(F32, source, at) * load(F32, signs, first_sign + at)
        b = load(F32, source, half + at)
        low, high = interleave(a + b, a - b)
        save(target, 2 * at, low)
        save(target, 2 * at + LANES, high)


@step
def _rotate(frame: Frame, x: np.ndarray, spare: np.ndarray) -> None:
    """A randomised Hadamard transform, in a form that is orthogonal for any multiple of 32 values."""
    stages = rotation_stages(len(x))
    for stage in range(0, stages, 2):
        _butterflies(x, spare, len(x) // 2, frame.signs, stage * LANES)
        _butterflies(spare, x, len(x) // 2, frame.signs, (stage + 1) * LANES)
    for at in range(0, len(x), LANES):
        save(x, at, load(F32, x, at) * (1 / (1 << stages // 2)))


@inline
def peak(x: np.ndarray) -> float:
    """The greatest magnitude."""
    highs = splat(F32, _TINY)
    for at in range(0, len(x), LANES):
        highs = maximum(magnitude(load(F32, x, at)), highs)
    return largest(highs)


@step
def to_bytes(x: np.ndarray, out: np.ndarray, limit: int, zero: int) -> tuple[float, float, float]:
    """Round `x` to `zero` plus or minus `limit`. Return the scale, and the bytes' sum and length.

    The scale makes the rounding error perpendicular to `x`, so it hardly affects a query that is near `x`.
    """
    gain = np.float32(limit) / peak(x)
    squares, products, sums, lengths = splat(F32, 0), splat(F32, 0), splat(I32, 0), splat(F32, 0)
    for at in range(0, len(x), LANES):
        exact = load(F32, x, at) * gain
        whole = convert(I32, exact)
        save(out, at, convert(I8X16, whole + zero))
        rounded = convert(F32, whole)
        squares, products = fma(exact, exact, squares), fma(exact, rounded, products)
        sums, lengths = sums + whole, fma(rounded, rounded, lengths)
    scale = total(squares) / max(total(products), np.float32(1)) / gain
    return scale, np.float32(total(sums)), np.sqrt(total(lengths))


@inline
def signed_values(codes: np.ndarray, at: int) -> np.ndarray:
    return convert(F32, load(I8X16, codes, at))


@inline
def seven_bit_values(codes: np.ndarray, row: int, at: int) -> np.ndarray:
    return convert(F32, load(U8X16, codes, (row, at))) - ZERO


@inline
def dot(codes: np.ndarray, row: int, point: np.ndarray, point_sum: float) -> float:
    """The product of a row of seven-bit values with the kept bytes of a point, unscaled."""
    sums = splat(I32, 0)
    for at in range(0, codes.shape[1], LINE):
        sums = dot_bytes(sums, load(U8, codes, (row, at)), load(U8, point, at))
    return np.float32(total(sums) - ZERO * np.int64(point_sum))  # type: ignore[return-value]


@inline
def _gather(x: np.ndarray, dimensions: np.ndarray, out: np.ndarray) -> None:
    for at in range(len(dimensions)):
        out[at] = x[np.uint32(dimensions[at])]
    for at in range(len(dimensions), len(out)):
        out[at] = 0


@step
def encode(
    frame: Frame, x: np.ndarray, along: float, spare: np.ndarray, point: np.ndarray, facts: np.ndarray
) -> None:
    """Make the point of `x - along * centre`. `spare` holds two points' worth of floats."""
    d, width, size = len(frame.centre), frame.width, frame.width + frame.hidden
    rotated, other = spare[:size], spare[len(point) :]
    centred, bias = other if frame.hidden else rotated, splat(F32, 0)
    for at in range(0, size, LANES):
        some = splat(F32, 0)
        if at < d:
            some = load_some(F32, x, at, d - at) - load_some(F32, frame.centre, at, d - at) * along
            bias = fma(some, some * -0.5 if frame.l2 else load_some(F32, frame.axis, at, d - at), bias)
        save(centred, at, some)
    if frame.hidden:
        _gather(centred, frame.kept, rotated[:width])
        _gather(centred, frame.dropped, rotated[width:])
        _rotate(frame, rotated[width:], other)
    _rotate(frame, rotated[:width], other)
    scale, byte_sum, length = to_bytes(rotated, point, 127, 0)
    hidden_squares = splat(F32, 0)
    for at in range(width, size, LANES):
        some = signed_values(point, at)
        hidden_squares, byte_sum = fma(some, some, hidden_squares), byte_sum - total(some)
    hidden = total(hidden_squares)
    facts[SCALE], facts[SUM], facts[BIAS] = scale, byte_sum, total(bias)
    facts[LENGTH], facts[HIDDEN_LENGTH] = scale * np.sqrt(max(length**2 - hidden, 0)), scale * np.sqrt(hidden)


@kernel
def encode_rows(
    frame_address: int, store_address: int, first: int, points: np.ndarray, facts: np.ndarray
) -> None:
    """Make the points of the stored rows from `first` on."""
    frame, store = view(Frame, frame_address), view(Store, store_address)
    x, spare = np.empty(points.shape[1], np.float32), np.empty(2 * points.shape[1], np.float32)
    for at in range(len(points)):
        decode(store, first + at, x)
        encode(frame, x, 1.0, spare, points[at], facts[at])
