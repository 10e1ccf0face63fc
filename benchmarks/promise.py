"""The recall promise, and whether an index keeps it for some queries."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import adapter

RECALLS = (0.9, 0.95, 0.99)
KS = (1, 10, 100)


def promised(recall: float) -> float:
    return recall - min(0.01, (1 - recall) / 2)


class Cell(NamedTuple):
    queries: str
    asked: float
    k: int
    recalls: np.ndarray  # of each query

    @property
    def holds(self) -> bool:
        """At k = 1 each query is a single draw, so two standard errors are allowed for."""
        luck = 2 * math.sqrt(self.asked * (1 - self.asked) / len(self.recalls)) if self.k == 1 else 0
        return self.recalls.mean() >= promised(self.asked) - luck


def cells(index: Any, xq: np.ndarray, name: str, ks: tuple[int, ...] = KS, **filters: Any) -> Iterator[Cell]:
    """The recall against exact search for each recall asked and each `k`. A tie with the last neighbour counts."""
    sign = -1 if index.metric_type == adapter.METRIC_L2 else 1
    exact = sign * index.search(xq, max(ks), recall=1, **filters)[0]
    for asked in RECALLS:
        for k in ks:
            found = sign * index.search(xq, k, recall=asked, **filters)[0] >= exact[:, k - 1 : k]
            yield Cell(name, asked, k, found.mean(axis=1))
