"""Refine codes: the whole of a centred and rotated vector, hidden part included, in four bits a dimension.

They stand between the sketches and the vectors: a tenth of a sketch's error for an eighth of a vector's bytes.
Byte `j` holds dimension `j` in its low nibble and `j + half` in its high one. Three float32 follow:
the scale, the bias and the square.
"""

from typing import Any

import numpy as np

from adapter.compiler.isa import dot_bytes
from adapter.compiler.jit import inline, step
from adapter.compiler.simd import I32, LANES, LINE, U8, U8X16, load, read, save, splat, total
from adapter.lsh.codes import NIBBLE_ZERO, high_nibbles, low_nibbles, to_nibbles

FOOTER = 12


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
def read_code(codes: np.ndarray, row: int, halves: np.ndarray, byte_sum: float) -> tuple[Any, ...]:
    """A code's unscaled product with a query, and its footer. It reads, and ignores, part of the next code."""
    low, high, end = splat(I32, 0), splat(I32, 0), codes.shape[1]
    for at in range(0, halves.shape[1], LINE):
        some = load(U8, codes, (row, at))
        low = dot_bytes(low, low_nibbles(some), load(U8, halves, (0, at)))
        high = dot_bytes(high, high_nibbles(some), load(U8, halves, (1, at)))
    product = np.float32(total(low + high)) - np.float32(NIBBLE_ZERO * byte_sum)
    scale, bias = read(np.float32, codes, (row, end - 12)), read(np.float32, codes, (row, end - 8))
    return product, scale, bias, read(np.float32, codes, (row, end - 4))
