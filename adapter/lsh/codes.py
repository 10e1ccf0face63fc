"""Vectors as small integers, and their products.

A *point* is signed bytes. What it is multiplied by (a plane, a centroid, a basis) has seven bits or four a value,
unsigned. A *panel* holds 16 such vectors, four bytes of each in turn, so that its products need no adding
across lanes. Rows of bytes are padded with zeros to a multiple of 64.
"""

from typing import Any

import numpy as np

from adapter.compiler.isa import HAS_DOT, dot_bytes, dot_nibbles
from adapter.compiler.jit import inline, step
from adapter.compiler.simd import (
    F32,
    I8X16,
    I32,
    LANES,
    LINE,
    U8,
    U8X16,
    U16,
    convert,
    fma,
    four_bytes,
    largest,
    load,
    magnitude,
    maximum,
    minimum,
    prefetch,
    reinterpret,
    save,
    splat,
    total,
)

ZERO = 64  # added to a seven-bit value
NIBBLE_ZERO = 7.5  # ... and to a four-bit one
_NIBBLE_STEP = 0.335  # in standard deviations: the best for a Gaussian in 16 equal steps
NIBBLE_ERROR = 0.33  # ... and its error, in steps
_TINY = np.float32(1e-36)  # smaller values count as zero: their inverse overflows


@inline
def padded(size: int) -> int:
    return -(-size // LINE) * LINE


@inline
def fetch(rows: np.ndarray, row: int) -> None:
    for at in range(0, rows.shape[1], LINE // rows.itemsize):
        prefetch(rows, (row, at))


@inline
def fetch_four(rows: np.ndarray, four: Any) -> None:
    """`fetch` for four rows of bytes, which need not start on a cache line."""
    for line in range(0, rows.shape[1] + LINE - 1, LINE):
        at = min(line, rows.shape[1] - 1)
        prefetch(rows, (four[0], at))
        prefetch(rows, (four[1], at))
        prefetch(rows, (four[2], at))
        prefetch(rows, (four[3], at))


@inline
def _peak(x: np.ndarray) -> float:
    highs = splat(F32, _TINY)
    for at in range(0, len(x), LANES):
        highs = maximum(magnitude(load(F32, x, at)), highs)
    return largest(highs)


@step
def to_bytes(x: np.ndarray, out: np.ndarray, limit: int, zero: int) -> tuple[float, float, float]:
    """Round `x` to `zero` plus or minus `limit`. Return the scale, the bytes' sum and the norm of `x`.

    The scale makes the rounding error perpendicular to `x`, so it hardly affects a query that is near `x`.
    """
    gain = np.float32(limit) / _peak(x)
    squares, products, sums = splat(F32, 0), splat(F32, 0), splat(I32, 0)
    for at in range(0, len(x), LANES):
        exact = load(F32, x, at) * gain
        whole = convert(I32, exact)
        save(out, at, convert(I8X16, whole + zero))
        squares, products = fma(exact, exact, squares), fma(exact, convert(F32, whole), products)
        sums += whole
    scale = total(squares) / max(total(products), np.float32(1)) / gain
    return scale, np.float32(total(sums)), np.sqrt(total(squares)) / gain


@step
def to_nibbles(x: np.ndarray, norm: float, out: np.ndarray) -> float:
    """Round Gaussian-like `x` of the given norm to one value from 0 to 15 a byte, and return the scale."""
    gain = np.float32(np.sqrt(len(x)) / _NIBBLE_STEP) / max(np.float32(norm), _TINY * 1024)
    squares, products = splat(F32, 0), splat(F32, 0)
    for at in range(0, len(x), LANES):
        exact = load(F32, x, at) * gain
        codes = convert(I32, minimum(maximum(exact + NIBBLE_ZERO, 0), 15))
        save(out, at, convert(U8X16, codes))
        squares, products = (fma(exact, exact, squares), fma(exact, convert(F32, codes) - NIBBLE_ZERO, products))
    return total(squares) / max(total(products), np.float32(1)) / gain


@inline
def signed_values(codes: np.ndarray, at: int) -> Any:
    return convert(F32, load(I8X16, codes, at))


@inline
def add_point(sums: np.ndarray, point: np.ndarray, weight: float) -> None:
    for at in range(0, len(sums), LANES):
        save(sums, at, fma(signed_values(point, at), weight, load(F32, sums, at)))


@inline
def seven_bit_values(codes: np.ndarray, row: int, at: int) -> Any:
    return convert(F32, load(U8X16, codes, (row, at))) - ZERO


@inline
def low_nibbles(codes: Any) -> Any:
    return codes & 15


@inline
def high_nibbles(codes: Any) -> Any:
    return reinterpret(U8, reinterpret(U16, codes) >> 4) & 15


@inline
def dot(codes: np.ndarray, row: int, point: np.ndarray, point_sum: float) -> Any:
    """The product of a row of seven-bit values with a point, unscaled."""
    sums = splat(I32, 0)
    for at in range(0, codes.shape[1], LINE):
        sums = dot_bytes(sums, load(U8, codes, (row, at)), load(U8, point, at))
    return np.float32(total(sums) - ZERO * np.int64(point_sum))


@inline
def panel_products(panels: np.ndarray, panel: int, point: np.ndarray, point_sum: float) -> Any:
    """The products of 16 vectors of seven-bit values with a point, unscaled."""
    a = b = c = d = splat(I32, 0)
    for at in range(0, panels.shape[1] // LANES, 16):
        a = dot_bytes(a, load(U8, panels, (panel, LANES * at)), four_bytes(point, at))
        b = dot_bytes(b, load(U8, panels, (panel, LANES * at + LINE)), four_bytes(point, at + 4))
        c = dot_bytes(c, load(U8, panels, (panel, LANES * at + 2 * LINE)), four_bytes(point, at + 8))
        d = dot_bytes(d, load(U8, panels, (panel, LANES * at + 3 * LINE)), four_bytes(point, at + 12))
    return convert(F32, a + b + c + d - ZERO * np.int64(point_sum))


@inline
def add_nibble_products(sums: Any, codes: Any, for_low: Any, for_high: Any) -> Any:
    """Add the products of the low and the high nibbles of `codes` to a pair of `sums`. Only the pair's total counts."""
    low, high = low_nibbles(codes), high_nibbles(codes)
    if HAS_DOT:  # two chains, so that neither instruction waits for the other
        return dot_bytes(sums[0], low, for_low), dot_bytes(sums[1], high, for_high)
    return dot_nibbles(sums[0], low, for_low, high, for_high), sums[1]


@inline
def nibble_panel_products(panels: np.ndarray, two: Any, width: int, point: np.ndarray, point_sum: float) -> Any:
    """The same for `two` panels of four-bit values, which share the loading of the point.

    Of each eight values, the first four are low nibbles and the rest high ones.
    """
    a = b = c = d = (splat(I32, 0), splat(I32, 0))
    for at in range(0, width, 16):
        low, high = four_bytes(point, at), four_bytes(point, at + 4)
        a = add_nibble_products(a, load(U8, panels, (two[0], 8 * at)), low, high)
        b = add_nibble_products(b, load(U8, panels, (two[1], 8 * at)), low, high)
        low, high = four_bytes(point, at + 8), four_bytes(point, at + 12)
        c = add_nibble_products(c, load(U8, panels, (two[0], 8 * at + LINE)), low, high)
        d = add_nibble_products(d, load(U8, panels, (two[1], 8 * at + LINE)), low, high)
    zero = np.float32(NIBBLE_ZERO) * point_sum
    return convert(F32, a[0] + a[1] + c[0] + c[1]) - zero, convert(F32, b[0] + b[1] + d[0] + d[1]) - zero
