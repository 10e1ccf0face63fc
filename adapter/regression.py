"""Ridge regression, which predicts what a mask drops from what it keeps."""

import numpy as np

_PENALTY = 0.02  # of the mean variance: a smaller one fits the sample closer, but serves other vectors worse


def ridge_regression(xx: np.ndarray, xy: np.ndarray, variance: float) -> np.ndarray:
    """The `A` for which `x @ A` best predicts `y`, given `xx = x.T @ x` and `xy = x.T @ y`.

    `variance` scales the penalty. It is a typical entry on the diagonal of `xx`.
    """
    penalised = xx.copy()
    penalised[np.diag_indices_from(xx)] += max(_PENALTY * variance, 1e-12)
    return np.linalg.solve(penalised, xy)
