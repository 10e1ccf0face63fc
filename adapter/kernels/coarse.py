"""Coarse copies: four bits a dimension of a point's residual from its mean in the first table.

They stand between the sketches and the vectors: a seventh of a sketch's error for an eighth of a vector's
bytes. Byte `j` of a copy holds dimension `j` in its low nibble and `j + half` in its high one. Four float32 follow.
"""

import numpy as np

from adapter.kernels.frame import BIAS, SCALE, signed_values
from adapter.kernels.isa import dot_bytes
from adapter.kernels.jit import inline, step
from adapter.kernels.simd import (
    F32,
    I32,
    LANES,
    LINE,
    U8,
    U8X16,
    U16,
    convert,
    fma,
    load,
    maximum,
    minimum,
    read,
    reinterpret,
    save,
    splat,
    total,
)

FACTOR, TILT, COPY_BIAS, COPY_ERROR = range(-16, 0, 4)  # from the end of a copy
FOOTER = 16
_STEP = 0.335  # in standard deviations: the best for a Gaussian in 16 equal steps


@step
def write_copy(
    residual: np.ndarray,
    unit: float,
    point: np.ndarray,
    facts: np.ndarray,
    spare: np.ndarray,
    copy: np.ndarray,
) -> None:
    """Copy what `subtract_mean` left in `residual`, and the masked-out part of `point`."""
    width, half = residual.shape[1], len(copy) - FOOTER
    squares = products = code_squares = along = codes_along = splat(F32, 0)
    for at in range(0, 2 * half, LANES):
        some = (
            load(F32, residual, (0, at)) if at < width else signed_values(point, at) * (facts[SCALE] / unit)
        )
        save(spare, at, some)
        squares = fma(some, some, squares)
    gain = 1 / (_STEP * np.sqrt(max(total(squares) / (2 * half), 1e-20)))
    for at in range(0, 2 * half, LANES):
        some = load(F32, spare, at)
        codes = convert(I32, minimum(maximum(fma(some, gain, 7.5), 0), 15))
        if at < half:
            save(copy, at, convert(U8X16, codes))
        else:
            save(copy, at - half, load(U8X16, copy, at - half) | convert(U8X16, codes << 4))
        rounded = convert(F32, codes) - 7.5
        products, code_squares = fma(rounded, some, products), fma(rounded, rounded, code_squares)
        if at < width:
            direction = load(F32, residual, (1, at))
            along, codes_along = fma(some, direction, along), fma(rounded, direction, codes_along)
    factor = total(squares) / max(total(products), np.float32(1e-20))
    variance = max(factor**2 * total(code_squares) - total(squares), 0) / (2 * half)
    variance += (facts[SCALE] / unit) ** 2 / 12  # the point itself was rounded
    save(copy, len(copy) + FACTOR, np.float32(factor * unit))
    save(copy, len(copy) + TILT, np.float32((total(along) - factor * total(codes_along)) * unit))
    save(copy, len(copy) + COPY_BIAS, facts[BIAS])
    save(copy, len(copy) + COPY_ERROR, np.float32(np.sqrt(variance) * unit))


@inline
def split_point(point: np.ndarray, half: int, halves: np.ndarray) -> float:
    """Lay a point out to match the nibbles, in `halves`, which starts as zeros. Return the sum of its bytes."""
    sums = splat(F32, 0)
    for at in range(0, half, LANES):
        save(halves, (0, at), load(U8X16, point, at))
        save(halves, (1, at), load(U8X16, point, half + at))
        sums += signed_values(point, at) + signed_values(point, half + at)
    return total(sums)


@inline
def copy_product(copies: np.ndarray, row: int, halves: np.ndarray, point_sum: float) -> float:
    """The product of a copy with a split point, unscaled. Reads, and ignores, part of the next row."""
    low, high = splat(I32, 0), splat(I32, 0)
    for at in range(0, halves.shape[1], LINE):
        codes = load(U8, copies, (row, at))
        low = dot_bytes(low, codes & 15, load(U8, halves, (0, at)))
        high = dot_bytes(high, reinterpret(U8, reinterpret(U16, codes) >> 4) & 15, load(U8, halves, (1, at)))
    return total(low + high) - 7.5 * point_sum


@inline
def footer(copies: np.ndarray, row: int, field: int) -> float:
    return read(np.float32, copies, (row, copies.shape[1] + field))
