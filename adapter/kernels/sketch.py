"""Sketches: the signs of a point's residual from its bucket's mean, from which its score is estimated.

With residual `e`, signs `s` and `f = |e|^2 / sum(|e|)`, `f * (s . q)` estimates `e . q` without bias, with an
error of `0.6 * f * |q|` (RaBitQ; Gao and Long, 2024). The error along the mean's direction, `tilt`, is stored,
so only the part of `q` across the mean counts.

A *block* holds 16 sketches:

    2 * width bytes     byte `j` of each of the 16 sketches, then byte `j + 1`, ...
    16 float32          bias
    16 x 2 bfloat16     f, tilt
    16 int32            row
    16 x 2 bfloat16     behind a mask only: the masked-out length, and its ratio to the kept length
"""

from typing import Any

import numpy as np

from adapter.kernels.frame import BIAS, HIDDEN_LENGTH, LENGTH, SCALE, seven_bit_values, signed_values
from adapter.kernels.isa import add_quarters, dot_bytes, look_up
from adapter.kernels.jit import inline, step
from adapter.kernels.simd import (
    F32,
    I32,
    LANES,
    LINE,
    U8,
    U8X16,
    U16,
    bits,
    convert,
    fma,
    largest,
    load,
    magnitude,
    maximum,
    prefetch,
    read,
    reinterpret,
    save,
    splat,
    total,
    where,
)

BIASES, FACTORS, ROWS, HIDDEN = range(0, 4 * LINE, LINE)  # where each field starts, after the signs
ERROR = 0.603  # sqrt(1 - 2 / pi)
# For each of a nibble's 16 values, its four bits, doubled.
_BITS = np.array([2 * (value >> bit & 1) for value in range(16) for bit in range(4)], np.uint8)


def block_size(width: int, hidden: int) -> int:
    return 2 * width + (HIDDEN + LINE if hidden else HIDDEN)


@inline
def _pack(high: float, low: float) -> Any:
    """Two floats, rounded to bfloat16, in one word."""
    a, b = reinterpret(np.uint32, np.float32(high)), reinterpret(np.uint32, np.float32(low))
    return np.uint32((np.int64(a) + 0x8000) & 0xFFFF0000 | (np.int64(b) + 0x8000) >> 16)


@inline
def unpack(blocks: np.ndarray, block: int, at: int) -> Any:
    words = load(I32, blocks, (block, at))
    return reinterpret(F32, words & -0x10000), reinterpret(F32, words << 16)


@step
def subtract_mean(
    point: np.ndarray,
    facts: np.ndarray,
    means: np.ndarray,
    mean_facts: np.ndarray,
    bucket: int,
    out: np.ndarray,
) -> float:
    """Write the residual to `out[0]` and the mean's direction to `out[1]`. Return the residual's unit."""
    scale, length = mean_facts[bucket, SCALE], mean_facts[bucket, LENGTH]
    unit = max(facts[SCALE], scale, np.float32(1e-37))  # squares of these units neither overflow nor vanish
    to_direction = scale / length if length else np.float32(0)
    for at in range(0, out.shape[1], LANES):
        mean = seven_bit_values(means, bucket, at)
        save(out, (0, at), fma(mean, -scale / unit, signed_values(point, at) * (facts[SCALE] / unit)))
        save(out, (1, at), mean * to_direction)
    return unit


@step
def write_sketch(
    residual: np.ndarray, unit: float, facts: np.ndarray, row: int, block: np.ndarray, lane: int
) -> None:
    """Sketch what `subtract_mean` left in `residual`."""
    width = residual.shape[1]
    sizes = squares = along = signs_along = splat(F32, 0)
    for at in range(0, width, LANES):
        some, direction = load(F32, residual, (0, at)), load(F32, residual, (1, at))
        signs = bits(some >= 0)
        save(block, 2 * at + lane, np.uint8(signs))
        save(block, 2 * at + LANES + lane, np.uint8(signs >> 8))
        sizes, squares = sizes + magnitude(some), fma(some, some, squares)
        along, signs_along = (
            fma(some, direction, along),
            signs_along + where(some >= 0, direction, 0 - direction),
        )
    factor = total(squares) / max(total(sizes), np.float32(1e-20))
    word = 2 * width + 4 * lane
    save(block, word + BIASES, facts[BIAS])
    save(block, word + FACTORS, _pack(factor * unit, (total(along) - factor * total(signs_along)) * unit))
    save(block, word + ROWS, np.int32(row))
    if len(block) > 2 * width + HIDDEN:
        hidden = facts[HIDDEN_LENGTH]
        save(block, word + HIDDEN, _pack(hidden, hidden_ratio(facts)))


@inline
def hidden_ratio(facts: np.ndarray) -> float:
    hidden = facts[HIDDEN_LENGTH]
    return hidden / max(facts[LENGTH], hidden / 32) if hidden else 0.0


@step
def build_tables(point: np.ndarray, sums: np.ndarray, tables: np.ndarray) -> tuple[float, float]:
    """For each nibble of a sketch, tabulate `s . point` for its 16 values, in seven bits or fewer.

    Return the `step` and `start` that turn a sum of entries into `s . point`.
    """
    nibbles, zero, peaks = len(tables) // LANES, splat(I32, 0), splat(I32, 1)
    for nibble in range(nibbles):
        four = reinterpret(U8, splat(I32, read(np.int32, point, 4 * nibble)))
        signed = dot_bytes(zero, load(U8, _BITS, 0), four) - dot_bytes(zero, splat(U8, 1), four)
        save(sums, LANES * nibble, signed)
        peaks = maximum(signed, peaks)
    middle = min(63, 0x7FFF // nibbles)  # a sketch's sum must fit 16 bits
    gain = middle / largest(peaks)
    for nibble in range(nibbles):
        entries = convert(I32, convert(F32, load(I32, sums, LANES * nibble)) * gain) + middle
        # Each 128 bytes serve four bytes of a sketch: their low nibbles, then their high ones.
        save(
            tables,
            (nibble >> 3 << 7) + (nibble & 1) * LINE + (nibble >> 1 & 3) * LANES,
            convert(U8X16, entries),
        )
    return 1 / gain, -middle * nibbles / gain


@inline
def sum_entries(blocks: np.ndarray, block: int, tables: np.ndarray, ahead: int) -> Any:
    """For each of a block's sketches, the sum of its nibbles' entries. Fetches the block `ahead` meanwhile."""
    size = len(tables) // 2
    pairs, odd = splat(U16, 0), splat(U16, 0)
    for at in range(0, size, LINE):
        prefetch(blocks, (ahead, at))
        signs = load(U8, blocks, (block, at))
        high = reinterpret(U8, reinterpret(U16, signs) >> 4)
        entries = look_up(load(U8, tables, 2 * at), signs & 15) + look_up(
            load(U8, tables, 2 * at + LINE), high & 15
        )
        pairs += reinterpret(U16, entries)
        odd += reinterpret(U16, entries) >> 8
    prefetch(blocks, (ahead, size + BIASES))
    prefetch(blocks, (ahead, size + FACTORS))
    prefetch(blocks, (ahead, size + ROWS))
    prefetch(blocks, (ahead, blocks.shape[1] - LINE))
    return convert(F32, add_quarters(pairs - (odd << 8), odd))
