"""Coarse copies: the whole of a centred and rotated vector, in four bits a dimension.

They stand between the sketches and the vectors: a tenth of a sketch's error for an eighth of a vector's bytes.
Byte `j` holds dimension `j` in its low nibble and `j + half` in its high one. Three float32 follow:
the scale, the bias and the square.
"""

from typing import Any

import numpy as np

from adapter.compiler.isa import dot_bytes
from adapter.compiler.jit import inline, step
from adapter.compiler.simd import I32, LANES, LINE, U8, U8X16, load, read, save, splat, total
from adapter.lsh.projection.codes import NIBBLE_ZERO, high_nibbles, low_nibbles, to_nibbles

FOOTER = 12


@step
def write_copy(
    rotated: np.ndarray, length: float, bias: float, square: float, nibbles: np.ndarray, copy: np.ndarray
) -> None:
    half, scale = len(rotated) // 2, to_nibbles(rotated, length, nibbles)
    for at in range(0, half, LANES):
        save(copy, at, load(U8X16, nibbles, at) | load(U8X16, nibbles, half + at) << 4)
    save(copy, half, np.float32(scale))
    save(copy, half + 4, np.float32(bias))
    save(copy, half + 8, np.float32(square))


@inline
def split_bytes(whole: np.ndarray, half: int, halves: np.ndarray) -> None:
    """Lay a query's bytes out to match the nibbles, in `halves`, which starts as zeros."""
    for at in range(0, half, LANES):
        save(halves, (0, at), load(U8X16, whole, at))
        save(halves, (1, at), load(U8X16, whole, half + at))


@inline
def read_copy(copies: np.ndarray, row: int, halves: np.ndarray, byte_sum: float) -> tuple[Any, ...]:
    """A copy's unscaled product with a query, and its footer. Reads, and ignores, part of the next."""
    low, high, end = splat(I32, 0), splat(I32, 0), copies.shape[1]
    for at in range(0, halves.shape[1], LINE):
        codes = load(U8, copies, (row, at))
        low = dot_bytes(low, low_nibbles(codes), load(U8, halves, (0, at)))
        high = dot_bytes(high, high_nibbles(codes), load(U8, halves, (1, at)))
    product = np.float32(total(low + high)) - np.float32(NIBBLE_ZERO * byte_sum)
    scale, bias = read(np.float32, copies, (row, end - 12)), read(np.float32, copies, (row, end - 8))
    return product, scale, bias, read(np.float32, copies, (row, end - 4))
