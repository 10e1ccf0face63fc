"""Estimate the scores of a block's rows from their sketches."""

from typing import Any

import numpy as np

from adapter.compiler.jit import inline
from adapter.compiler.simd import F32, fma, load, magnitude, minimum
from adapter.lsh.projection.frame import BIAS, HIDDEN_LENGTH, LENGTH, SCALE
from adapter.lsh.search.query import Search
from adapter.lsh.search.work import N_MEASURES
from adapter.lsh.sketches.sketch import BFLOAT16_ERROR, ERROR, RATIO_STEP, SQUARES, TILT_STEP, TILT_ZERO, unpack

_BASE, _TILT_GAIN, _SIGN_START, _ERROR_GAIN, _OFFSET, MARGIN = range(N_MEASURES)
# Rounding a query and a row to bytes can move a score by this share of their lengths' product, even when
# they are nearly equal.
_ROUNDING = 2e-4
BLIND_MARGIN = 2.5  # more standard errors for a query, or a row in the overflow, that the frame may not see
_HIDDEN_ERROR = 2.0  # hidden dimensions vary together, so their product varies more than chance


@inline
def measure(search: Search, bucket: int, out: np.ndarray) -> None:
    """Work out the terms that the estimates of a bucket's rows share."""
    work, facts, f32 = search.work, search.fit.forest.mean_facts[np.uint32(bucket)], np.float32
    base = work.probing.products[np.uint32(bucket)] * (facts[SCALE] + facts[SCALE]) if facts[LENGTH] else f32(0)
    along = base / max(facts[LENGTH], f32(1e-37))
    out[_BASE], out[_TILT_GAIN] = base, along * f32(TILT_STEP)
    out[_SIGN_START] = f32(work.lookup.table_start) - along * f32(TILT_STEP * TILT_ZERO)
    out[_ERROR_GAIN] = f32(ERROR) * np.sqrt(
        max(f32(work.query.length**2) - along * along, f32(0)) + f32(work.lookup.table_error)
    )
    out[MARGIN] = f32(work.scanning.margin) + (f32(BLIND_MARGIN) if bucket == len(search.fit.sizes) else f32(0))
    out[_OFFSET] = f32(work.query.weight) * facts[BIAS] + f32(_ROUNDING * work.query.length) * facts[LENGTH]


@inline
def estimator(search: Search) -> Any:
    """What `estimate` needs of the query, ready to stay in registers."""
    work, frame, f32 = search.work, search.fit.frame, np.float32
    length, hidden = work.query.length, work.query.facts[HIDDEN_LENGTH] * work.query.gain
    variance = (1 - frame.leak) * hidden**2 / max(frame.hidden, 4) + frame.leak * length**2 / frame.width
    hidden, hidden_error = hidden * RATIO_STEP, _HIDDEN_ERROR * np.sqrt(variance) * RATIO_STEP
    return (
        f32(work.lookup.table_step),
        f32(work.query.weight),
        f32(length),
        f32(hidden),
        f32(hidden_error),
        f32(work.query.gain),
    )


@inline
def estimate(search: Search, query: Any, measures: np.ndarray, block: int, entries: Any) -> Any:
    """The scores of a block's rows, rounded up, and their standard errors."""
    step, weight, query_length, query_hidden, hidden_error, gain = query
    blocks, tables = search.buckets.blocks, search.work.lookup.tables
    factor, tilt, ratio, bias, length = unpack(blocks, block, len(tables) // 2)
    signs = fma(entries, step, fma(tilt, measures[_TILT_GAIN], measures[_SIGN_START]))
    product = fma(signs, factor, measures[_BASE])
    # The hidden parts of near vectors are near too: expect their cosine to be the square of the points'.
    cosine, hidden = minimum(magnitude(product / (length * query_length)), 1), ratio * length
    score = fma(cosine * cosine, hidden * query_hidden, product) + fma(bias, weight, measures[_OFFSET])
    score = fma(magnitude(bias * weight), BFLOAT16_ERROR, score)
    if search.fit.frame.l2:
        score = fma(load(F32, blocks, (block, len(tables) // 2 + SQUARES)), gain, score)
    return score, fma(factor, measures[_ERROR_GAIN], hidden * hidden_error)
