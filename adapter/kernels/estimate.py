"""Estimate the scores of a block's rows from their sketches."""

from typing import Any

import numpy as np

from adapter.kernels.frame import BIAS, HIDDEN_LENGTH, LENGTH, SCALE
from adapter.kernels.jit import inline
from adapter.kernels.query import Search
from adapter.kernels.simd import fma, magnitude, minimum
from adapter.kernels.sketch import BFLOAT16_ERROR, ERROR, RATIO_STEP, TILT_STEP, TILT_ZERO, unpack

_BASE, _TILT_GAIN, _SIGN_START, _ERROR_GAIN, _OFFSET = range(N_MEASURES := 5)
# Rounding a query and a row to bytes can move a score by this share of their lengths' product, even when
# they are nearly equal.
_ROUNDING = 2e-4
_HIDDEN_ERROR = 2.0  # hidden dimensions vary together, so their product varies more than chance


@inline
def measure(search: Search, bucket: int, out: np.ndarray) -> None:
    """Work out the terms that the estimates of a bucket's rows share."""
    work, facts = search.work, search.fit.forest.mean_facts[np.uint32(bucket)]
    base = work.products[np.uint32(bucket)] * 2 * facts[SCALE] if facts[LENGTH] else np.float32(0)
    along, length = base / max(facts[LENGTH], np.float32(1e-37)), work.facts[LENGTH] * work.gain
    rounding = work.table_step**2 * len(work.tables) / 64  # of the tables' entries and of the tilt
    out[_BASE], out[_TILT_GAIN] = base, along * TILT_STEP
    out[_SIGN_START] = work.table_start - along * (TILT_STEP * TILT_ZERO)
    out[_ERROR_GAIN] = ERROR * np.sqrt(np.float32(max(length * length - along * along, 0) + rounding))
    out[_OFFSET] = work.weight * facts[BIAS] + _ROUNDING * facts[LENGTH] * length


@inline
def estimator(search: Search) -> Any:
    """What `estimate` needs of the query, ready to stay in registers."""
    work, frame, f32 = search.work, search.fit.frame, np.float32
    length, hidden = work.facts[LENGTH] * work.gain, work.facts[HIDDEN_LENGTH] * work.gain
    variance = (1 - frame.leak) * hidden**2 / max(frame.hidden, 4) + frame.leak * length**2 / frame.width
    hidden, hidden_error = hidden * RATIO_STEP, _HIDDEN_ERROR * np.sqrt(variance) * RATIO_STEP
    return f32(work.table_step), f32(work.weight), f32(length), f32(hidden), f32(hidden_error)


@inline
def estimate(search: Search, query: Any, measures: np.ndarray, block: int, entries: Any) -> Any:
    """The scores of a block's rows, rounded up, and their standard errors."""
    step, weight, query_length, query_hidden, hidden_error = query
    blocks, tables = search.buckets.blocks, search.work.tables
    factor, tilt, ratio, bias, length = unpack(blocks, block, len(tables) // 2)
    signs = fma(entries, step, fma(tilt, measures[_TILT_GAIN], measures[_SIGN_START]))
    product = fma(signs, factor, measures[_BASE])
    # The hidden parts of near vectors are near too: expect their cosine to be the square of the points'.
    cosine, hidden = minimum(magnitude(product / (length * query_length)), 1), ratio * length
    score = fma(cosine * cosine, hidden * query_hidden, product) + fma(bias, weight, measures[_OFFSET])
    score = fma(magnitude(bias * weight), BFLOAT16_ERROR, score)
    return score, fma(factor, measures[_ERROR_GAIN], hidden * hidden_error)
