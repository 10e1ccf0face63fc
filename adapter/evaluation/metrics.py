"""Measures of search results. Each takes the ids that a search returned, best first."""

import numpy as np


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
