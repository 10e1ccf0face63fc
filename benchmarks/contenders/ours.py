"""Our indexes, tuned through `recall` alone."""

from typing import Any

import numpy as np

import adapter
from benchmarks.contenders.base import Contender
from benchmarks.datasets import VectorSet

EFFORT_SCALE = 50  # effort e asks for a recall of 1 - EFFORT_SCALE / (e + EFFORT_SCALE)


def effort_asking(recall: float) -> int:
    return round(EFFORT_SCALE * recall / (1 - recall))


class Hyperplane(Contender):
    title = "IndexHyperplaneLSH"
    module = "adapter"
    first_effort = effort_asking(0.95)
    max_effort = effort_asking(0.9999)

    def build(self, data: VectorSet, mask: Any = None, **options: Any) -> None:
        options = {"metric": data.metric, "recall": 0.95, **options}
        if mask is None:
            self.index: Any = adapter.IndexHyperplaneLSH(data.d, **options)
        else:
            self.index = adapter.IndexMaskedLSH(mask, **options)
        self.index.add(data.base)

    def configure(self, effort: int, shortlist: int) -> str:
        self.index.recall = round(effort / (effort + EFFORT_SCALE), 5)
        return f"recall={self.index.recall:g}"

    def search(self, queries: np.ndarray) -> np.ndarray:
        return self.index.search(queries, self.k)[1]


class Masked(Hyperplane):
    """Built with the option `mask`."""

    title = "IndexMaskedLSH"
