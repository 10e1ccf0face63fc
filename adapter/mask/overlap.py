"""The greedy overlap rule, from Rohan Sidankar's "Optimizing Search with Dimensionality Reduction" (2024)."""

from typing import Any, Literal, get_args

import numpy as np

from adapter.mask.kernels import shared_weight
from adapter.validation import as_array, one_of, whole_number

Method = Literal["overlap", "weighted"]

MAX_WIDTH = 16_384  # the matrix of overlaps grows with the square of the width


def as_weights(W: Any) -> np.ndarray:
    """`W` as a finite float64 array of shape (inputs, outputs)."""
    W = as_array(W, "W")
    if W.dtype.kind not in "fiub":
        raise ValueError(f"W must hold real numbers, got dtype {W.dtype}")
    if W.ndim != 2 or not all(1 <= side <= MAX_WIDTH for side in W.shape):
        raise ValueError(f"W must have shape (inputs, outputs), each from 1 to {MAX_WIDTH:,}, got {W.shape}")
    if not np.isfinite(W).all():
        raise ValueError("W holds NaN or infinity")
    return W.astype(np.float64, copy=False)


def overlaps(W: Any, top_k: int | None = None, method: Method = "overlap") -> np.ndarray:
    """H, of shape (outputs, outputs): how much of their `top_k` strongest inputs each two outputs share.

    overlap:   H[i, j] = |top(i) & top(j)|.         `top_k` defaults to a third of the inputs.
    weighted:  H[i, j] = sum(min(p[i], p[j])), where p[i] is |W[:, i]| scaled to sum to 1.
               `top_k` defaults to all the inputs.
    """
    strength = np.abs(as_weights(W).T, order="C")  # (outputs, inputs)
    inputs = strength.shape[1]
    weighted = one_of(method, "method", get_args(Method)) == "weighted"
    if top_k is None:
        top_k = inputs if weighted else max(1, inputs // 3)
    top_k = whole_number(top_k, "top_k", 1, inputs)

    top = np.ones(strength.shape, np.float32)
    if top_k < inputs:  # a stable sort gives ties to the lower input
        np.put_along_axis(top, np.argsort(-strength, kind="stable")[:, top_k:], 0, axis=1)
    if not weighted:
        return top @ top.T
    strength[~strength.any(axis=1)] = 1  # an output with no weight leans on every input alike
    strength *= top
    return shared_weight(strength / strength.sum(axis=1, keepdims=True))


def drop_order(H: np.ndarray, drop: int) -> list[int]:
    """Up to `drop` outputs, most overlapping first. Fewer once the remaining outputs share nothing."""
    scores = H.sum(axis=1, dtype=np.float64)
    partners = np.count_nonzero(H, axis=1) - 1  # the other remaining outputs that each shares with
    remaining = np.ones(len(H), bool)
    dropped: list[int] = []
    while len(dropped) < drop and partners[remaining].any():
        worst = int(np.argmax(np.where(remaining, scores, -np.inf)))
        dropped.append(worst)
        remaining[worst] = False
        scores -= H[worst]
        partners -= H[worst] > 0
    return dropped
