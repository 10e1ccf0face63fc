"""Fold what the dropped dimensions carry into the kept ones.

Ridge regression on a sample gives x[dropped] ~ x[kept] @ A, so vectors lie near the span of the rows of
B = [I, A]. A folded mask projects onto that span, in the orthonormal basis nearest to the kept axes:

    z = x @ B.T @ (B @ B.T) ** -0.5

An inner product then loses only the product of the two vectors' residuals. With the singular value
decomposition A = U diag(s) V.T and c = 1 / sqrt(1 + s**2), this is x[kept] plus a correction of low rank:

    z = x[kept] + ((x[kept] @ U) * (c - 1) + (x[dropped] @ V) * s * c) @ U.T
      = x[kept] + x @ read.T @ write
"""

from typing import NamedTuple

import numpy as np

from adapter.regression import ridge_regression

MAX_SAMPLE = 32_768  # more rows no longer change the fit


class Fold(NamedTuple):
    """The correction's two factors, as the bytes of float16 values. A query has half as much to read as in float32."""

    read: np.ndarray  # `rank` rows of `d_in` values
    write: np.ndarray  # transposed: `d_out` rows of `rank` values


def fold_of(factors: np.ndarray, d_in: int) -> Fold:
    """`factors` are (rank, d_in + d_out): `read` and `write` side by side."""
    read, write = np.hsplit(factors.astype(np.float16), [d_in])
    return Fold(read.copy().view(np.uint8), write.T.copy().view(np.uint8))


def factors_of(fold: Fold) -> np.ndarray:
    """The inverse of `fold_of`, as float16."""
    return np.hstack([fold.read.view(np.float16), fold.write.view(np.float16).T])


def fit_fold(sample: np.ndarray, kept: np.ndarray, dropped: np.ndarray) -> Fold:
    """The fold for vectors like `sample`. Each row counts the same, whatever its length."""
    x = sample[np.linspace(0, len(sample) - 1, min(len(sample), MAX_SAMPLE), dtype=int)].astype(np.float64)
    lengths = np.linalg.norm(x, axis=1, keepdims=True)
    if not lengths.any():
        raise ValueError("sample must hold at least one vector that is not zero")
    x /= np.where(lengths > 0, lengths, 1)
    moments = x.T @ x
    A = ridge_regression(moments[np.ix_(kept, kept)], moments[np.ix_(kept, dropped)], moments.diagonal().mean())

    U, s, Vt = np.linalg.svd(A, full_matrices=False)
    c = 1 / np.sqrt(1 + s**2)
    read = np.empty((len(s), x.shape[1]))
    read[:, kept] = (c - 1)[:, None] * U.T
    read[:, dropped] = (s * c)[:, None] * Vt
    return fold_of(np.hstack([read, U.T]), x.shape[1])
