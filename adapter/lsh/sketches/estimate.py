"""Bound the scores of a block's rows from their sketches: an estimate, plus a margin of standard errors."""

from typing import Any

import numpy as np

from adapter.arrays import zeroed
from adapter.compiler.jit import inline
from adapter.compiler.record import Bytes, Ints, Record
from adapter.compiler.simd import fma, magnitude
from adapter.lsh.hashing.centroids import CENTROID_ERROR, CENTROID_NORMS, MEAN_BIASES, MEAN_SQUARES, centroid_field
from adapter.lsh.projection.points import Projection, hidden_spread
from adapter.lsh.projection.query import Query
from adapter.lsh.sketches.sketch import BFLOAT16_ERROR, BIAS_WORDS, FACTOR_WORDS, SKETCH_ERROR, build_luts, unpack

# What one bucket's rows share. For their estimates: a constant, and what multiplies their corrections. For their
# margins: a constant, and what multiplies their factors.
_CONSTANT, _CORRECTION_GAIN, _MARGIN_CONSTANT, _MARGIN_GAIN = range(N_TERMS := 4)
# Hidden dimensions vary together, so their product varies more than chance. The margins are measured on top of this.
_HIDDEN_ERROR = 2.0
_CENTROID_SQUARE = 1 + CENTROID_ERROR**2  # of a rounded centroid, over that of the true one
_BYTE_ERROR = 0.01  # rounding to bytes moves a query and a row by this share of their norms, together


class Estimator(Record):
    luts: Bytes
    sums: Ints  # scratch for making them
    lut_step: float = 0.0  # these two turn a sum of entries into a product with the query
    lut_start: float = 0.0
    lut_variance: float = 0.0  # from rounding the entries
    rounding_error: float = 0.0  # the standard error for each unit of a centroid's norm
    hidden_error: float = 0.0  # the standard error for each unit of a row's hidden norm
    margin: float = 0.0


def new_estimator(projection: Projection) -> Estimator:
    return zeroed(Estimator, luts=4 * projection.width, sums=4 * projection.width)


@inline
def prepare_estimator(estimator: Estimator, projection: Projection, query: Query) -> None:
    step, start = build_luts(query.point, estimator.sums, estimator.luts)
    estimator.lut_step, estimator.lut_start = step * query.scale, start * query.scale
    estimator.lut_variance = estimator.lut_step**2 * projection.width / 16
    estimator.rounding_error = _BYTE_ERROR * query.norm / np.sqrt(projection.width)
    estimator.hidden_error = _HIDDEN_ERROR * query.hidden_norm * hidden_spread(projection)


@inline
def shared_terms(estimator: Estimator, query: Query) -> Any:
    """What `bucket_terms` needs of the query, ready to stay in registers."""
    f32, margin = np.float32, estimator.margin
    of_luts = f32(estimator.lut_variance), f32(margin), f32(margin * estimator.rounding_error)
    return (query.l2, f32(query.gain), f32(query.weight), f32(query.norm**2)), of_luts


@inline
def bucket_terms(shared: Any, centroids: np.ndarray, bucket: int, along: float, out: np.ndarray) -> None:
    """Work out what a bucket's bounds share. `along` is the query's coordinate along its centroid."""
    (l2, gain, weight, square), (lut_variance, margin, rounding) = shared
    f32, norm = np.float32, centroid_field(centroids, bucket, CENTROID_NORMS)
    taken_out = gain * norm if l2 else along  # how much of the centroid's direction the correction serves
    left = square - taken_out * (along + along - f32(_CENTROID_SQUARE) * taken_out)
    error = f32(SKETCH_ERROR) * np.sqrt(max(left, f32(0)) + lut_variance)
    mean = weight * centroid_field(centroids, bucket, MEAN_BIASES)
    mean += gain * centroid_field(centroids, bucket, MEAN_SQUARES) if l2 else f32(0)
    out[_CONSTANT], out[_CORRECTION_GAIN] = along * norm + mean, gain if l2 else along
    out[_MARGIN_CONSTANT], out[_MARGIN_GAIN] = rounding * norm, margin * error


@inline
def query_terms(estimator: Estimator, query: Query) -> Any:
    """What `estimates_and_bounds` needs of the query, ready to stay in registers."""
    f32 = np.float32
    hidden_gain = f32(estimator.margin * estimator.hidden_error)
    return f32(estimator.lut_step), f32(estimator.lut_start), f32(query.weight), hidden_gain


@inline
def estimates_and_bounds(blocks: np.ndarray, block: int, entries: Any, of_query: Any, of_bucket: np.ndarray) -> Any:
    """The estimates of a block's rows, given the sums of their entries, and those plus their margins."""
    step, start, weight, hidden_gain = of_query
    (factor, correction), (bias, hidden) = unpack(blocks, block, FACTOR_WORDS), unpack(blocks, block, BIAS_WORDS)
    known = fma(correction, of_bucket[_CORRECTION_GAIN], fma(bias, weight, of_bucket[_CONSTANT]))
    known = fma(magnitude(bias), abs(weight) * np.float32(BFLOAT16_ERROR), known)
    estimates = fma(fma(entries, step, start), factor, known)
    return estimates, estimates + fma(
        factor, of_bucket[_MARGIN_GAIN], fma(hidden, hidden_gain, of_bucket[_MARGIN_CONSTANT])
    )
