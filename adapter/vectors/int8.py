"""Round vectors to one byte a dimension.

A model's embeddings share a large centre, and a few of their dimensions vary far more than the rest. So a row is
rounded on a *grid* that is fitted to the stored rows:

    x ~ values * scale * steps + origin        `values` are (d,) int8 and `scale` is the row's own float32

A store has two grids, which never change once a row uses them. The plain one has origin 0 and steps of 1. It serves the
first few rows, and any row that it suits better. A negative scale marks a row on the fitted grid.
"""

import numpy as np

from adapter.limits import MAX_LENGTH

FEWEST_ROWS = 64  # to fit a grid to. Its origin then gives away no single row, which may be removed later.
MOST_ROWS = 1024  # more would not improve it
_SMALLEST_STEP = 0.5  # a dimension that was quiet in the sample may be loud in a later row
_TINY = np.finfo(np.float32).tiny

ORIGIN, STEPS = range(2)
FITTED = 2  # the grids are one array: the plain one starts at row 0, and the fitted one at this row


def plain_grids(d: int) -> np.ndarray:
    """(4, d): the grids of a store that has fitted none."""
    return np.tile(np.array([[0], [1]], np.float32), (2, d))


def is_fitted(grids: np.ndarray) -> bool:
    return not np.array_equal(grids[:FITTED], grids[FITTED:])


def is_valid(grids: np.ndarray) -> bool:
    """Whether `fit_grids` could have given these."""
    origin, steps = grids[FITTED:]
    return bool(np.abs(origin).max() <= 2 * MAX_LENGTH and _SMALLEST_STEP <= steps.min() <= steps.max() <= len(steps))


def fit_grids(sample: np.ndarray) -> np.ndarray:
    """The grids for vectors like `sample`.

    Equal steps would be stretched by the widest dimension. Steps in proportion to each dimension's spread would be
    coarsest where queries are largest. The square root of the spread lies between the two.
    """
    grids = plain_grids(sample.shape[1])
    grids[FITTED + ORIGIN] = origin = np.median(sample, axis=0)  # unlike a mean, it ignores a few huge rows
    if (spreads := np.abs(sample - origin).mean(axis=0, dtype=np.float64)).any():
        grids[FITTED + STEPS] = np.sqrt(spreads / spreads.mean()).clip(_SMALLEST_STEP)
    return grids


def _peaks(x: np.ndarray) -> np.ndarray:
    return np.maximum(np.abs(x).max(axis=1, keepdims=True), 127 * _TINY)


def _products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a * b).sum(axis=1, keepdims=True)


def _stretch(x: np.ndarray, rounded: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The share by which to lengthen `rounded`, so that its error is nearly perpendicular to `x`.

    A query that finds `x` points much the same way, so it feels little of such an error (Guo et al., 2020). This is
    the least-squares answer when the error along `x` counts `d` times as much as that in any other direction.
    """
    along, spread = _products(x, rounded), _products(x, x) * _products(rounded, rounded) / x.shape[1]
    return _products(x, errors) * along / np.maximum(along * along + spread, _TINY)


def round_rows(grids: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The int8 values (n, d) and the float32 scales (n, 1) of the float32 vectors `x`."""
    origin, steps = grids[FITTED:]
    moved = (x - origin) / steps
    plain_peaks, peaks = _peaks(x), _peaks(moved)
    is_plain = plain_peaks <= peaks * np.sqrt(np.square(steps).mean())  # it has the smaller error
    scales = np.where(is_plain, plain_peaks, -peaks) / np.float32(127)
    exact = np.where(is_plain, x, moved) / scales
    values, steps = np.rint(exact), np.where(is_plain, np.float32(1), steps)
    scales *= 1 + _stretch(x / plain_peaks, values * steps, (exact - values) * steps)
    return values.astype(np.int8), scales


def restore_rows(grids: np.ndarray, values: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """The inverse of `round_rows`."""
    grid = FITTED * (scales[:, 0] < 0)
    return values * scales * grids[grid + STEPS] + grids[grid + ORIGIN]
