"""A confidence interval for the mean of values that lie between 0 and 1."""

import numpy as np

CONFIDENCE = 0.95
_DRAWS = 20_000


def mean_interval(values: np.ndarray) -> tuple[float, float]:
    """Gaffke's interval, which for values that are all 0 or 1 is Clopper and Pearson's.

    A normal interval shrinks to a point if every query of a small sample finds all its neighbours. This one allows
    for a kind of query that the sample has missed. It adds one more value, 0 for the lower end and 1 for the upper,
    and takes a quantile of the mean under weights that are drawn uniformly from those that sum to 1.
    """
    rng = np.random.default_rng(0)
    extra = rng.standard_exponential(_DRAWS)
    sums, weights = np.zeros(_DRAWS), extra.copy()
    for value, count in zip(*np.unique(values, return_counts=True), strict=True):
        weight = rng.standard_gamma(count, _DRAWS)  # the sum of an exponential weight for each of the equal values
        sums += value * weight
        weights += weight
    tail = (1 - CONFIDENCE) / 2
    return float(np.quantile(sums / weights, tail)), float(np.quantile((sums + extra) / weights, 1 - tail))
