"""Measures of search results, and the exact search that they are taken on."""

import numpy as np

BLOCK_SCORES = 2**23  # scores held at once


def neighbour_overlap(found_ids: np.ndarray, true_ids: np.ndarray) -> float:
    """The share of the true neighbours (n, k) that are among those found (n, any). Id -1 is padding."""
    found_ids, true_ids = np.asarray(found_ids), np.asarray(true_ids)
    if found_ids.ndim != 2 or true_ids.ndim != 2 or len(found_ids) != len(true_ids):
        raise ValueError(f"ids must have one row for each query, got {found_ids.shape} and {true_ids.shape}")
    real = true_ids != -1
    if not real.any():
        raise ValueError("true_ids holds no neighbours")
    met = np.zeros(true_ids.shape, bool)
    for column in found_ids.T:
        met |= true_ids == column[:, None]
    return float(met[real].mean())


def accuracy(predicted: np.ndarray, labels: np.ndarray) -> float:
    """The share of right predictions."""
    return float(np.mean(predicted == labels))


def mean_per_class_recall(predicted: np.ndarray, labels: np.ndarray) -> float:
    """The accuracy within each class that occurs in `labels`, averaged over those classes."""
    classes = np.unique(labels, return_inverse=True)[1]
    return float(np.mean(np.bincount(classes, predicted == labels) / np.bincount(classes)))


def recall_at_k(found: np.ndarray, wanted: np.ndarray, k: int) -> float:
    """The share of queries with `wanted` (n,) among the first `k` of `found` (n, any)."""
    return float((found[:, :k] == wanted[:, None]).any(axis=1).mean())


def best_ids(queries: np.ndarray, stored: np.ndarray, k: int) -> np.ndarray:
    """For each query, the `min(k, len(stored))` rows of `stored` with the largest inner products."""
    k = min(k, len(stored))
    ids = np.empty((len(queries), k), np.int64)
    step = max(1, BLOCK_SCORES // len(stored))
    for start in range(0, len(queries), step):
        losses = -queries[start : start + step] @ stored.T
        best = np.sort(np.argpartition(losses, k - 1)[:, :k])
        order = np.argsort(np.take_along_axis(losses, best, 1), kind="stable")
        ids[start : start + step] = np.take_along_axis(best, order, 1)
    return ids
