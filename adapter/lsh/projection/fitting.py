"""Fit a frame to the stored rows, and put rows into it."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from adapter.arrays import aligned, zeros
from adapter.compiler.simd import LANES
from adapter.lsh.projection.coarse import FOOTER
from adapter.lsh.projection.codes import ZERO, padded
from adapter.lsh.projection.frame import LENGTH, N_FACTS, SCALE, Basis, Frame, encode_rows, rotation_stages
from adapter.regression import ridge_regression
from adapter.threads import in_parts, one_blas_thread
from adapter.vectors.codecs import Codec
from adapter.vectors.metrics import METRIC_L2
from adapter.vectors.store import Store, compacted, vectors

PART = 256  # rows that are worth a thread
NO_COPIES = np.zeros((0, 0), np.uint8)
_IDENTITY = Basis(NO_COPIES, 0.0)
_SAMPLE = 4096  # rows that the centre and the basis are fitted to
_FEWEST_BITS = 128  # in a sketch: vectors of fewer dimensions are spread over this many
_MOST_BITS = 512  # after a projection, which costs a query its width times the vectors'
_VARIANCE = 0.8  # a basis is the narrowest that keeps this share of it,
_LEAST_VARIANCE = 0.6  # or the widest allowed if that keeps this much,
_NARROWING = 0.7  # and is at most this share of the vectors' width.
_SEARCHED_SUBSPACE = 768  # wider vectors are first brought down to this by a power iteration
# Narrower or smaller vectors are read about as quickly as a coarse copy, or leave no room for one.
_COPIES_FROM_D = 256


class Points(NamedTuple):
    """Rows in a frame's coordinates."""

    codes: np.ndarray
    facts: np.ndarray


def rotated_size(d: int) -> int:
    return max(-(-d // 32) * 32, 128)


def sign_count(size: int) -> int:
    return size // 2 + LANES * rotation_stages(size)


def copy_size(store: Store) -> int:
    """The bytes in a coarse copy, or 0 if none are kept."""
    return rotated_size(store.d) // 2 + FOOTER if store.codec == Codec.float32 and store.d >= _COPIES_FROM_D else 0


def as_panels(codes: np.ndarray) -> np.ndarray:
    """A multiple of 16 rows of bytes, as panels."""
    n, size = codes.shape
    return codes.reshape(n // LANES, LANES, size // 4, 4).swapaxes(1, 2).reshape(n // LANES, LANES * size)


def encode_points(frame: Frame, store: Store, first: int, copies: np.ndarray = NO_COPIES) -> Points:
    """The points of the rows from `first` on. Also fills their rows of `copies`, if it has any."""
    n, copies = len(store.data) - first, copies[first:]
    codes, facts = zeros((n, padded(frame.width)), np.int8), np.empty((n, N_FACTS), np.float32)
    in_parts(
        lambda s: encode_rows(frame.address, store.address, first + s.start, codes[s], facts[s], copies[s]), n, PART
    )
    return Points(codes, facts)


def _held_and_fitted(x: np.ndarray) -> list[np.ndarray]:
    """A basis is judged on rows that it was not fitted to."""
    return np.split(x, [len(x) // 8])


def _rounded(basis: np.ndarray) -> Basis:
    scale = np.abs(basis).max() / (ZERO - 1)
    return Basis(aligned(as_panels(np.rint(basis / scale) + ZERO), np.uint8), scale)


def _folded(basis: np.ndarray, whole: np.ndarray, kept: np.ndarray) -> tuple[np.ndarray, float]:
    """What best predicts `whole @ basis.T` from `kept`, and the share of the hidden part that is its error."""
    (held, x), (held_whole, fitted_whole) = _held_and_fitted(kept), _held_and_fitted(whole)
    moments = x.T @ x
    folded = basis + ridge_regression(moments, x.T @ ((fitted_whole - x) @ basis.T), moments.diagonal().mean()).T
    true = held_whole @ basis.T
    error, outside = (np.square(true - held @ folded.T).sum(), np.square(held_whole).sum() - np.square(true).sum())
    return folded, error / (error + max(outside, 1e-12))


def _principal_basis(x: np.ndarray, widest: int, rng: np.random.Generator) -> np.ndarray | None:
    """(width, size): a random orthonormal basis of the subspace where `x` varies most, if it is narrow enough."""
    held, x = _held_and_fitted(x)
    if x.shape[1] > _SEARCHED_SUBSPACE:
        span = np.linalg.qr(x.T @ (x @ x[:_SEARCHED_SUBSPACE].T))[0]
        axes = span @ np.linalg.eigh((narrow := x @ span).T @ narrow)[1][:, : -widest - 1 : -1]
    else:
        axes = np.linalg.eigh(x.T @ x)[1][:, : -widest - 1 : -1]
    kept = np.square(held @ axes).sum(axis=0).cumsum() / max(np.square(held).sum(), 1e-12)
    width = next((w for w in range(_FEWEST_BITS, widest, 32) if kept[w - 1] >= _VARIANCE), widest)
    if kept[width - 1] < _LEAST_VARIANCE or (width < _MOST_BITS and kept[width - 1] < _VARIANCE):
        return None
    axes = axes[:, :width] * np.copysign(1, axes[0, :width])  # LAPACK's choice of signs is its own
    return np.linalg.qr(rng.standard_normal((width, width)))[0] @ axes.T


def _projected(frame: Frame, sample: Store, widest: int, rng: np.random.Generator) -> Frame:
    """`frame` with a basis, if one is narrow enough. Every row of the sample gets the same weight."""
    codes, facts = encode_points(replace(frame, keep=frame.keep[:0]), sample, 0)
    lengths = np.where(facts[:, LENGTH] > 0, facts[:, LENGTH], 1)
    whole = codes[:, : frame.size] * (facts[:, SCALE] / lengths)[:, None]
    if (basis := _principal_basis(whole, widest, rng)) is None:
        return frame
    projected = replace(frame, basis=_rounded(basis), width=len(basis), hidden=sample.d - len(basis))
    if not frame.hidden:
        return projected
    codes, facts = encode_points(frame, sample, 0)
    folded, leak = _folded(basis, whole, codes[:, : frame.size] * (facts[:, SCALE] / lengths)[:, None])
    return replace(projected, basis=_rounded(folded), query_basis=projected.basis, leak=leak)


def fit_frame(store: Store, kept: np.ndarray, rng: np.random.Generator) -> Frame:
    """The frame for a store whose rows are all live."""
    sample = compacted(store, rng.choice(len(store.data), min(len(store.data), _SAMPLE), replace=False))
    x = vectors(sample, np.arange(len(sample.data)))
    lengths = np.einsum("ij,ij->i", x, x, dtype=np.float64)
    ordinary = lengths <= 16 * np.quantile(lengths, 0.9)  # a few huge rows would drag the centre from the rest
    centre = x[ordinary].mean(axis=0, dtype=np.float64)
    axis = centre / (math.sqrt(np.square(centre).sum()) or 1)
    size, hidden = rotated_size(store.d), store.d - len(kept)
    keep = np.isin(np.arange(size if hidden else 0), kept)
    signs = rng.choice([-1, 1], sign_count(size))
    centre, axis, keep, signs = (aligned(values, np.float32) for values in (centre, axis, keep, signs))
    frame = Frame(
        centre, axis, keep, signs, _IDENTITY, _IDENTITY, 0.0, size, size, hidden, int(store.metric == METRIC_L2)
    )
    widest = min(int(_NARROWING * size) // 32 * 32, _MOST_BITS)
    if widest < _FEWEST_BITS:
        return frame
    with one_blas_thread():
        return _projected(frame, sample, widest, rng)
