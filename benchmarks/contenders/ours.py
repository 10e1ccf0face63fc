"""Our indexes, tuned through `recall` alone."""

from dataclasses import replace
from typing import Any

import numpy as np

import adapter
from benchmarks.contenders.base import Contender
from benchmarks.datasets import VectorSet

WARM_UP_ROWS = 20_000  # enough to be hashed, so that every kernel is loaded
EFFORT_SCALE = 50  # effort e asks for a recall of 1 - EFFORT_SCALE / (e + EFFORT_SCALE)


def effort_asking(recall: float) -> int:
    return round(EFFORT_SCALE * recall / (1 - recall))


class Hyperplane(Contender):
    title = "IndexHyperplaneLSH"
    module = "adapter"
    first_effort = effort_asking(0.95)
    max_effort = effort_asking(0.9999)

    @classmethod
    def warm_up(cls, data: VectorSet, threads: int, **options: Any) -> None:
        index = cls(replace(data, base=data.base[:WARM_UP_ROWS]), threads, **options)
        index.search(data.queries)
        index.search_one(data.queries[:1])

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
