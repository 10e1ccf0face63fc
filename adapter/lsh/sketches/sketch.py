"""Sketches: the signs of a point's residual from its bucket's mean, from which its score is estimated.

With residual `e`, signs `s` and `f = |e|^2 / sum(|e|)`, `f * (s . q)` estimates `e . q` without bias, with an
error of `0.6 * f * |q|` (RaBitQ; Gao and Long, 2024). The error along the mean's direction, `f * tilt`, is
stored, so only the part of `q` across the mean counts.

A *block* holds 16 sketches:

    2 * width bytes     byte `j` of each of the 16 sketches, then byte `j + 1`, ...
    16 words            f (bfloat16), tilt (8 bits), the hidden length over the point's (8 bits)
    16 words            the bias less the bucket's (bfloat16), the point's length (bfloat16)
    16 int32            the row
    16 float32          for L2 only: the square
"""

from typing import Any

import numpy as np

from adapter.arrays import zeroed
from adapter.compiler.isa import add_quarters, dot_bytes, look_up
from adapter.compiler.jit import inline, step
from adapter.compiler.record import Bytes, Ints, Record
from adapter.compiler.simd import (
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
    reinterpret,
    save,
    splat,
    total,
    where,
)
from adapter.lsh.hashing.forest import Forest
from adapter.lsh.projection.codes import four_bytes, high_nibbles, low_nibbles, seven_bit_values, signed_values
from adapter.lsh.projection.frame import BIAS, HIDDEN_LENGTH, LENGTH, SCALE, SQUARE, Frame

FACTORS, BIASES, ROWS, SQUARES = range(0, 4 * LINE, LINE)  # where each field starts after the signs
ERROR = 0.603  # sqrt(1 - 2 / pi)
BFLOAT16_ERROR = 2.0**-8
TILT_STEP, TILT_ZERO = 1 / 32, 128
RATIO_STEP = 1 / 2048  # of the square of its byte
# For each of a nibble's 16 values, its four bits, doubled.
_BITS = np.array([2 * (value >> bit & 1) for value in range(16) for bit in range(4)], np.uint8)


class Lookup(Record):
    """What a query needs in order to read sketches."""

    sums: Ints
    tables: Bytes
    table_error: float = 0.0  # the variance from rounding the tables' entries, and the tilt
    table_step: float = 0.0
    table_start: float = 0.0
    own_word: int = 0  # the bias word that the query would have as a stored row,
    overflow_word: int = 0  # ... and as one in the overflow


def new_lookup(frame: Frame) -> Lookup:
    return zeroed(Lookup, sums=4 * frame.width, tables=4 * frame.width)


def block_size(frame: Frame) -> int:
    return 2 * frame.width + SQUARES + LINE * frame.l2


@inline
def _bfloat16(value: float) -> Any:
    return (np.int64(reinterpret(np.uint32, np.float32(value))) + 0x8000) >> 16


@inline
def _byte(value: float) -> int:
    return int(min(value, 255)) if value > 0 else 0


@inline
def bias_word(forest: Forest, bucket: int, facts: np.ndarray) -> Any:
    return np.int32(_bfloat16(facts[BIAS] - forest.mean_facts[bucket, BIAS]) << 16 | _bfloat16(facts[LENGTH]))


@inline
def unpack(blocks: np.ndarray, block: int, fields: int) -> Any:
    """The factors, tilts, hidden ratios, biases and lengths; tilts and ratios still in their steps."""
    first, second = load(I32, blocks, (block, fields + FACTORS)), load(I32, blocks, (block, fields + BIASES))
    root = convert(F32, first & 0xFF)
    factor, tilt = reinterpret(F32, first & -0x10000), convert(F32, first >> 8 & 0xFF)
    return factor, tilt, root * root, reinterpret(F32, second & -0x10000), reinterpret(F32, second << 16)


@step
def write_sketch(
    frame: Frame,
    forest: Forest,
    bucket: int,
    point: np.ndarray,
    facts: np.ndarray,
    row: int,
    block: np.ndarray,
    lane: int,
) -> None:
    width, scale, length = frame.width, forest.mean_facts[bucket, SCALE], forest.mean_facts[bucket, LENGTH]
    unit = max(facts[SCALE], scale, np.float32(1e-37))  # squares in these units neither overflow nor vanish
    sizes = squares = along = signs_along = splat(F32, 0)
    for at in range(0, width, LANES):
        mean = seven_bit_values(forest.means, bucket, at)
        residual = fma(mean, -scale / unit, signed_values(point, at) * (facts[SCALE] / unit))
        signs = bits(residual >= 0)
        save(block, 2 * at + lane, np.uint8(signs))
        save(block, 2 * at + LANES + lane, np.uint8(signs >> 8))
        sizes, squares = sizes + magnitude(residual), fma(residual, residual, squares)
        along, signs_along = fma(residual, mean, along), signs_along + where(residual >= 0, mean, 0 - mean)
    factor = total(squares) / max(total(sizes), np.float32(1e-20))
    tilt = (total(along) / factor - total(signs_along)) * scale / length if factor and length else 0.0
    ratio = _byte(np.sqrt(facts[HIDDEN_LENGTH] / facts[LENGTH] / RATIO_STEP) + 0.7)
    word = _bfloat16(factor * unit) << 16 | _byte(tilt / TILT_STEP + TILT_ZERO + 0.5) << 8 | ratio
    save(block, 2 * width + FACTORS + 4 * lane, np.int32(word))
    save(block, 2 * width + BIASES + 4 * lane, bias_word(forest, bucket, facts))
    save(block, 2 * width + ROWS + 4 * lane, np.int32(row))
    if frame.l2:
        save(block, 2 * width + SQUARES + 4 * lane, facts[SQUARE])


@step
def build_tables(point: np.ndarray, sums: np.ndarray, tables: np.ndarray) -> tuple[float, float]:
    """For each nibble of a sketch, tabulate `s . point` for its 16 values, in seven bits or fewer.

    Return the `step` and `start` that turn a sum of entries into `s . point`.
    """
    nibbles, zero, peaks = len(tables) // LANES, splat(I32, 0), splat(I32, 1)
    for nibble in range(nibbles):
        four = four_bytes(point, 4 * nibble)
        signed = dot_bytes(zero, load(U8, _BITS, 0), four) - dot_bytes(zero, splat(U8, 1), four)
        save(sums, LANES * nibble, signed)
        peaks = maximum(signed, peaks)
    middle = min(63, 0x7FFF // nibbles)  # a sketch's sum must fit 16 bits
    gain = middle / largest(peaks)
    for nibble in range(nibbles):
        entries = convert(I32, convert(F32, load(I32, sums, LANES * nibble)) * gain) + middle
        # Each 128 bytes serve four bytes of a sketch: their low nibbles, then their high ones.
        at = (nibble >> 3 << 7) + (nibble & 1) * LINE + (nibble >> 1 & 3) * LANES
        save(tables, at, convert(U8X16, entries))
    return 1 / gain, -middle * nibbles / gain


@inline
def sum_entries(blocks: np.ndarray, block: int, tables: np.ndarray, ahead: int) -> Any:
    """For each of a block's sketches, the sum of its nibbles' entries. Fetches the block `ahead` meanwhile."""
    size = len(tables) // 2
    pairs, odd = splat(U16, 0), splat(U16, 0)
    for at in range(0, size, LINE):
        prefetch(blocks, (ahead, at))
        signs = load(U8, blocks, (block, at))
        low = look_up(load(U8, tables, 2 * at), low_nibbles(signs))
        entries = reinterpret(U16, low + look_up(load(U8, tables, 2 * at + LINE), high_nibbles(signs)))
        pairs, odd = pairs + entries, odd + (entries >> 8)
    prefetch(blocks, (ahead, size + FACTORS))
    prefetch(blocks, (ahead, size + BIASES))
    prefetch(blocks, (ahead, size + (SQUARES if blocks.shape[1] > size + SQUARES else BIASES)))
    return convert(F32, add_quarters(pairs - (odd << 8), odd))
