"""The metrics: what each is called, and how it scores a pair of vectors.

Inside the package a greater score is always better, so a distance is negated. It becomes a distance again on its
way into FAISS's `D`. A new metric needs a member of `Metric` and a case in each function here. That gives it exact
search; the fitted tables must also learn to estimate it.
"""

from enum import IntEnum
from typing import Any

import numpy as np

from adapter.compiler.jit import inline, loops_as_written
from adapter.compiler.simd import fma
from adapter.vectors.select import LOWEST


class Metric(IntEnum):
    """The values are those of FAISS's constants."""

    INNER_PRODUCT = 0
    L2 = 1  # the squared distance


METRIC_INNER_PRODUCT, METRIC_L2 = int(Metric.INNER_PRODUCT), int(Metric.L2)


@inline
def is_distance(metric: Metric) -> bool:
    """Whether FAISS ranks the smallest values first."""
    return metric == METRIC_L2


@inline
def add_terms(metric: Metric, sums: Any, q: Any, x: Any) -> Any:
    """Add the term of one dimension to each lane of `sums`."""
    return fma(q - x, q - x, sums) if metric == METRIC_L2 else fma(q, x, sums)


@inline
def for_metric(metric: Metric, function: Any, arguments: Any) -> Any:
    """Call `function(*arguments, metric)` with a constant, so that each metric gets a compiled loop of its own."""
    loops_as_written()
    if metric == METRIC_L2:
        return function(*arguments, METRIC_L2)
    return function(*arguments, METRIC_INNER_PRODUCT)


def flipped(metric: Metric, values: Any) -> Any:
    """Scores as FAISS reports them, or FAISS's values as scores: the conversion is its own inverse."""
    return 0 - values if is_distance(metric) else values


def padding(metric: Metric) -> np.float32:
    """What FAISS puts in `D` for a missing neighbour."""
    return flipped(metric, LOWEST)
