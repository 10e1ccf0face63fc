"""Fit a projection to a sample of the stored rows."""

import math
from dataclasses import replace

import numpy as np

from adapter.arrays import aligned
from adapter.compiler.simd import LANES
from adapter.lsh.codes import ZERO
from adapter.lsh.projection.points import BIAS, HIDDEN_NORM, NORM, SCALE, Basis, Points, Projection, rotation_stages
from adapter.lsh.projection.rows import NO_CODES, project_rows
from adapter.regression import ridge_regression
from adapter.threads import one_blas_thread
from adapter.vectors.metrics import Metric
from adapter.vectors.store import Store, compacted, vectors

_IDENTITY = Basis(NO_CODES, 0.0)
_SAMPLE = 4096  # rows that the centre and the basis are fitted to
FEWEST_BITS = 128  # in a sketch: vectors of fewer dimensions are spread over this many
_MOST_BITS = 512  # after a change of basis, which costs a query its width times the vectors'
_MOST_HIDDEN = 0.2  # a basis may hide this share of the variance,
_BETTER = 0.75  # and this share of what a random one would,
_NARROWING = 0.8  # and be at most this share of the vectors' width. Otherwise a point keeps every dimension.
_SEARCHED_SUBSPACE = 768  # vectors over 1.5 times as wide are first brought down to this by a power iteration
_USUAL = 0.99  # the quantile up to which a row's hidden part is usual
_FAR_BEYOND = 2**0.5  # times the usual: more than half of such a hidden part's squared norm is unusual


def rotated_size(d: int) -> int:
    return max(-(-d // 32) * 32, FEWEST_BITS)


def sign_count(size: int) -> int:
    return size // 2 + LANES * rotation_stages(size)


def _held_and_fitted(x: np.ndarray) -> list[np.ndarray]:
    """A basis is judged on rows that it was not fitted to."""
    return np.split(x, [len(x) // 8])


def _rounded(basis: np.ndarray) -> Basis:
    scale, (width, size) = np.abs(basis).max() / (ZERO - 1), basis.shape
    codes = (np.rint(basis / scale) + ZERO).reshape(width // LANES, LANES, size // 4, 4)
    return Basis(aligned(codes.swapaxes(1, 2).reshape(width // LANES, -1), np.uint8), float(scale))


def _from_kept(basis: np.ndarray, whole: np.ndarray, kept: np.ndarray) -> tuple[np.ndarray, float]:
    """What best predicts `whole @ basis.T` from `kept`, and the share of the hidden part that is its error."""
    (held, x), (held_whole, fitted_whole) = _held_and_fitted(kept), _held_and_fitted(whole)
    moments = x.T @ x
    predictor = basis + ridge_regression(moments, x.T @ ((fitted_whole - x) @ basis.T), moments.diagonal().mean()).T
    true = held_whole @ basis.T
    error, outside = np.square(true - held @ predictor.T).sum(), np.square(held_whole).sum() - np.square(true).sum()
    return predictor, float(error / (error + max(outside, 1e-12)))


def _principal_basis(x: np.ndarray, widest: int, rng: np.random.Generator) -> np.ndarray | None:
    """(width, size): a random orthonormal basis of the subspace where `x` varies most, if it is narrow enough."""
    held, x = _held_and_fitted(x)
    if x.shape[1] > 1.5 * _SEARCHED_SUBSPACE:
        span = np.linalg.qr(x.T @ (x @ x[:_SEARCHED_SUBSPACE].T))[0]
        axes = span @ np.linalg.eigh((narrow := x @ span).T @ narrow)[1][:, : -widest - 1 : -1]
    else:
        axes = np.linalg.eigh(x.T @ x)[1][:, : -widest - 1 : -1]
    hidden = 1 - np.square(held @ axes).sum(axis=0).cumsum() / max(np.square(held).sum(), 1e-12)
    if hidden[-1] > min(_MOST_HIDDEN, _BETTER * (1 - widest / x.shape[1])):
        return None
    # A sketch's own variance falls as its width grows, and the hidden share is to fall with it.
    width = next((w for w in range(FEWEST_BITS, widest, 32) if hidden[w - 1] * w <= _MOST_HIDDEN * FEWEST_BITS), widest)
    axes = axes[:, :width] * np.copysign(1, axes[0, :width])  # LAPACK's choice of signs is its own
    return np.linalg.qr(rng.standard_normal((width, width)))[0] @ axes.T


def _with_basis(projection: Projection, sample: Store, widest: int, rng: np.random.Generator) -> Projection:
    """`projection` with a basis, if one is narrow enough. Every row of the sample gets the same weight."""
    codes, scalars = project_rows(replace(projection, keep=projection.keep[:0]), sample)
    norms = np.where(scalars[:, NORM] > 0, scalars[:, NORM], 1)
    whole = codes[:, : projection.size] * (scalars[:, SCALE] / norms)[:, None]
    if (basis := _principal_basis(whole, widest, rng)) is None:
        return projection
    narrowed = replace(projection, basis=_rounded(basis), width=len(basis), hidden=sample.d - len(basis))
    if not projection.hidden:
        return narrowed
    codes, scalars = project_rows(projection, sample)
    predictor, leak = _from_kept(basis, whole, codes[:, : projection.size] * (scalars[:, SCALE] / norms)[:, None])
    return replace(narrowed, basis=_rounded(predictor), query_basis=narrowed.basis, leak=leak)


def fit_projection(store: Store, kept: np.ndarray, rng: np.random.Generator) -> Projection:
    """The projection for a store whose rows are all live."""
    sample = compacted(store, rng.choice(len(store.data), min(len(store.data), _SAMPLE), replace=False))
    x = vectors(sample, np.arange(len(sample.data)))
    squares = np.einsum("ij,ij->i", x, x, dtype=np.float64)
    ordinary = squares <= 16 * np.quantile(squares, 0.9)  # a few huge rows would drag the centre from the rest
    centre = x[ordinary].mean(axis=0, dtype=np.float64)
    axis = centre / (math.sqrt(np.square(centre).sum()) or 1)
    size, hidden, l2 = rotated_size(store.d), store.d - len(kept), int(store.metric == Metric.L2)
    keep = np.isin(np.arange(size if hidden else 0), kept)
    signs = rng.choice([-1, 1], sign_count(size))
    centre, axis, keep, signs = (aligned(values, np.float32) for values in (centre, axis, keep, signs))
    projection = Projection(centre, axis, keep, signs, _IDENTITY, _IDENTITY, 0.0, size, size, hidden, l2)
    widest = min(int(_NARROWING * size) // 32 * 32, _MOST_BITS)
    if widest < FEWEST_BITS:
        return projection
    with one_blas_thread():
        return _with_basis(projection, sample, widest, rng)


def with_usual_sizes(projection: Projection, points: Points) -> Projection:
    """`projection`, knowing how large the biases and hidden parts of these points usually are."""
    hidden, visible = points.scalars[:, [HIDDEN_NORM, NORM]].T.astype(np.float64)
    norm, ratio = np.quantile([hidden, np.minimum(hidden / (visible + 1e-45), 1e6)], _USUAL, axis=1).tolist()
    bias = float(np.quantile(np.abs(points.scalars[:, BIAS]), 1 - (1 - _USUAL) / 10))
    return replace(projection, greatest_bias=bias, usual_hidden_norm=norm, usual_hidden_ratio=ratio)


def mostly_hidden(projection: Projection, points: Points) -> np.ndarray:
    """Flags for the points that leave out far more than is usual. No centroid can lead a query to them."""
    hidden, visible = points.scalars[:, [HIDDEN_NORM, NORM]].T.astype(np.float64)
    return hidden > _FAR_BEYOND * np.minimum(projection.usual_hidden_norm, projection.usual_hidden_ratio * visible)
