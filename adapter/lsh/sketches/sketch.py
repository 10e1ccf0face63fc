"""Sketches: the signs of a point's residual from its bucket's centroid, from which its score is estimated.

With centroid `c`, residual `e`, signs `s` and `f = |e|^2 / sum(|e|)`, `f * (s . q)` estimates `e . q` without bias,
with a standard error of `0.6 * f * |q|` (RaBitQ; Gao and Long, 2024). The error for `q = c` is known when the sketch
is made, and is stored as the *correction*. So only what is left of `q` after taking out `c` adds to the error.

A *block* holds 16 sketches. Each word is two bfloat16, the high half first.

    2 * width bytes     byte `j` of each of the 16 sketches, then byte `j + 1`, ...
    16 words            f, and the correction
    16 words            the bias less the bucket's mean bias, and the norm of the hidden part

By inner product the correction is `(c . e - f * (s . c)) / |c|`. By L2 it is not divided by `|c|`, and it also holds
the row's square less the bucket's mean square.
"""

from typing import Any

import numpy as np

from adapter.compiler.isa import add_quarters, dot_bytes, look_up
from adapter.compiler.jit import inline, step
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
    four_bytes,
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
from adapter.lsh.codes import high_nibbles, low_nibbles, signed_values
from adapter.lsh.hashing.centroids import CENTROID_NORMS, MEAN_BIASES, MEAN_SQUARES, centroid_field
from adapter.lsh.projection.points import BIAS, HIDDEN_NORM, NORM, SCALE, SQUARE, Projection, hidden_spread

FACTOR_WORDS, BIAS_WORDS = range(-(WORDS_SIZE := 2 * LINE), 0, LINE)  # counted back from the end of a block
SKETCH_ERROR = 0.603  # sqrt(1 - 2 / pi)
BFLOAT16_ERROR = 2.0**-8
_TINY, _HUGE = np.float32(1e-37), 3e38
# For each of a nibble's 16 values, its four bits, doubled.
_BITS = np.array([2 * (value >> bit & 1) for value in range(16) for bit in range(4)], np.uint8)


def block_size(projection: Projection) -> int:
    return 2 * projection.width + WORDS_SIZE


@inline
def _bfloat16(value: float) -> Any:
    return (np.int64(reinterpret(np.uint32, np.float32(min(max(value, -_HUGE), _HUGE)))) + 0x8000) >> 16


@inline
def _hidden_allowance(projection: Projection, scalars: np.ndarray) -> float:
    """The norm to store for a row's hidden part.

    Usual hidden parts point anywhere. What a row has beyond the usual may be a rare topic that the basis missed, and
    be parallel to a query's. It is scaled up so that one standard error covers that worst case.
    """
    hidden = np.float64(scalars[HIDDEN_NORM])
    usual = min(projection.usual_hidden_norm, projection.usual_hidden_ratio * scalars[NORM], hidden)
    return usual + (hidden - usual) / hidden_spread(projection)


@inline
def bias_word(projection: Projection, centroids: np.ndarray, bucket: int, scalars: np.ndarray) -> Any:
    bias = scalars[BIAS] - centroid_field(centroids, bucket, MEAN_BIASES)
    return np.int32(_bfloat16(bias) << 16 | _bfloat16(_hidden_allowance(projection, scalars)))


@inline
def unpack(blocks: np.ndarray, block: int, words: int) -> Any:
    """The high and the low halves of one of a block's lines of words."""
    both = load(I32, blocks, (block, blocks.shape[1] + words))
    return reinterpret(F32, both & -0x10000), reinterpret(F32, both << 16)


@step
def write_sketch(
    projection: Projection,
    centroids: np.ndarray,
    bucket: int,
    centroid: np.ndarray,
    point: np.ndarray,
    scalars: np.ndarray,
    block: np.ndarray,
    lane: int,
) -> None:
    """`centroid` is that of `bucket`, decoded."""
    norm = centroid_field(centroids, bucket, CENTROID_NORMS)
    unit = max(scalars[NORM], norm, _TINY)  # squares in these units neither overflow nor vanish
    sizes = squares = products = signs_products = splat(F32, 0)
    for at in range(0, projection.width, LANES):
        some = load(F32, centroid, at) * (1 / unit)
        residual = signed_values(point, at) * (scalars[SCALE] / unit) - some
        signs = bits(residual >= 0)
        save(block, 2 * at + lane, np.uint8(signs))
        save(block, 2 * at + LANES + lane, np.uint8(signs >> 8))
        sizes, squares = sizes + magnitude(residual), fma(residual, residual, squares)
        products, signs_products = fma(residual, some, products), signs_products + where(residual >= 0, some, 0 - some)
    word = _bfloat16(unit * total(squares) / max(total(sizes), np.float32(1e-20))) << 16
    factor = np.float64(reinterpret(np.float32, np.int32(word)))
    correction = (np.float64(unit) * total(products) - factor * total(signs_products)) * unit
    if projection.l2:
        correction += np.float64(scalars[SQUARE]) - centroid_field(centroids, bucket, MEAN_SQUARES)
        correction += BFLOAT16_ERROR * abs(correction)  # so that it is rounded up
    else:
        correction /= max(norm, _TINY)
    save(block, len(block) + FACTOR_WORDS + 4 * lane, np.int32(word | _bfloat16(correction)))
    save(block, len(block) + BIAS_WORDS + 4 * lane, bias_word(projection, centroids, bucket, scalars))


@step
def build_luts(point: np.ndarray, sums: np.ndarray, luts: np.ndarray) -> tuple[float, float]:
    """Make a look-up table for each nibble of a sketch: `s . point` for its 16 values, in seven bits or fewer.

    Return the `step` and `start` that turn a sum of entries into `s . point`.
    """
    nibbles, zero, peaks = len(luts) // LANES, splat(I32, 0), splat(I32, 1)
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
        save(luts, at, convert(U8X16, entries))
    return 1 / gain, -middle * nibbles / gain


@inline
def _add_entries(sums: Any, signs: Any, low_luts: Any, high_luts: Any) -> Any:
    """`sums` are those of each two sketches' entries, as one 16-bit number, and those of the odd sketch's alone."""
    entries = reinterpret(U16, look_up(low_luts, low_nibbles(signs)) + look_up(high_luts, high_nibbles(signs)))
    return sums[0] + entries, sums[1] + (entries >> 8)


@inline
def _totals(sums: Any) -> Any:
    return convert(F32, add_quarters(sums[0] - (sums[1] << 8), sums[1]))


@inline
def _fetch_line(blocks: np.ndarray, two: Any, at: int) -> None:
    prefetch(blocks, (two[0], at))
    prefetch(blocks, (two[1], at))


@inline
def sum_entries(blocks: np.ndarray, two: Any, luts: np.ndarray, ahead: Any) -> Any:
    """For each sketch of `two` blocks, the sum of its nibbles' entries. It fetches the two `ahead` meanwhile."""
    size = blocks.shape[1] - WORDS_SIZE
    first = second = (splat(U16, 0), splat(U16, 0))
    for at in range(0, size, LINE):
        _fetch_line(blocks, ahead, at)
        low, high = load(U8, luts, 2 * at), load(U8, luts, 2 * at + LINE)
        first = _add_entries(first, load(U8, blocks, (two[0], at)), low, high)
        second = _add_entries(second, load(U8, blocks, (two[1], at)), low, high)
    _fetch_line(blocks, ahead, size)
    _fetch_line(blocks, ahead, size + LINE)
    return _totals(first), _totals(second)
