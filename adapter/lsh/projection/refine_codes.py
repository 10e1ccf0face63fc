"""Refine codes: the whole of a centred and rotated vector, hidden part included, in four bits a dimension.

They stand between the sketches and the vectors: a tenth of a sketch's error for an eighth of a vector's bytes.
Byte `j` holds dimension `j` in its low nibble and `j + half` in its high one. Three float32 follow:
the scale, the bias and the square.
"""

from typing import Any

import numpy as np

from adapter.compiler.jit import inline, step
from adapter.compiler.simd import F32X4, I32, LANES, LINE, U8, U8X16, convert, load, read, save, splat, totals
from adapter.lsh.codes import NIBBLE_ZERO, add_nibble_products, to_nibbles

CODE_SCALE, CODE_BIAS, CODE_SQUARE = range(-(FOOTER := 12), 0, 4)  # counted back from the end of a code


@step
def write_code(
    rotated: np.ndarray, norm: float, bias: float, square: float, nibbles: np.ndarray, code: np.ndarray
) -> None:
    half, scale = len(rotated) // 2, to_nibbles(rotated, norm, nibbles)
    for at in range(0, half, LANES):
        save(code, at, load(U8X16, nibbles, at) | load(U8X16, nibbles, half + at) << 4)
    save(code, half, np.float32(scale))
    save(code, half + 4, np.float32(bias))
    save(code, half + 8, np.float32(square))


@inline
def split_bytes(whole: np.ndarray, half: int, halves: np.ndarray) -> None:
    """Lay a query's bytes out to match the nibbles, in `halves`, which starts as zeros."""
    for at in range(0, half, LANES):
        save(halves, (0, at), load(U8X16, whole, at))
        save(halves, (1, at), load(U8X16, whole, half + at))


@inline
def code_products(codes: np.ndarray, four: Any, halves: np.ndarray, byte_sum: float) -> Any:
    """The unscaled products of `four` rows' codes with a query. It reads, and ignores, part of the next codes."""
    a = b = c = d = (splat(I32, 0), splat(I32, 0))
    for at in range(0, halves.shape[1], LINE):
        low, high = load(U8, halves, (0, at)), load(U8, halves, (1, at))
        a = add_nibble_products(a, load(U8, codes, (four[0], at)), low, high)
        b = add_nibble_products(b, load(U8, codes, (four[1], at)), low, high)
        c = add_nibble_products(c, load(U8, codes, (four[2], at)), low, high)
        d = add_nibble_products(d, load(U8, codes, (four[3], at)), low, high)
    return convert(F32X4, totals((a[0] + a[1], b[0] + b[1], c[0] + c[1], d[0] + d[1]))) - NIBBLE_ZERO * byte_sum


@inline
def footer(codes: np.ndarray, row: int, field: int) -> float:
    return read(np.float32, codes, (row, codes.shape[1] + field))
