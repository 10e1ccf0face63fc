"""What the harness needs from an index."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, Self, TypeVar

import faiss
import numpy as np

from benchmarks.datasets import VectorSet

T = TypeVar("T")
Options = dict[str, Any]
WARM_UP_ROWS = 8_192


class Contender(ABC):
    """One built index. The constructor builds it, from one entry of `builds`.

    Search has up to two knobs, and recall rises with both: `effort` (probes, or the breadth of a graph
    search) and `shortlist` (rows that are rescored).
    """

    title: ClassVar[str]
    module: ClassVar[str] = "faiss"
    min_d: ClassVar[int] = 1
    has_shortlist: ClassVar[bool] = False
    scans_all: ClassVar[bool] = False  # every query costs the same, and a lot

    first_effort = 16  # where the search for the least effort starts
    max_effort = 1

    def __init__(self, data: VectorSet, threads: int, **options: Any) -> None:
        self.threads = threads
        self.k = 1
        self.build(data, **options)

    @staticmethod
    def builds(data: VectorSet) -> list[Options]:
        """The build parameters worth trying on this set."""
        return [{}]

    @classmethod
    def warm_up(cls, data: VectorSet, threads: int, **options: Any) -> None:
        """Build and search a small index, so that what a process does only once is not counted as part of a build."""
        small = replace(data, base=data.base[:WARM_UP_ROWS])
        cls.ready(small, threads, **options | cls.builds(small)[0])

    @classmethod
    def ready(cls, data: VectorSet, threads: int, **options: Any) -> Self:
        """Build, and answer one query, since some libraries put work off until then."""
        index = cls(data, threads, **options)
        index.configure(index.first_effort, 1)
        index.search_one(data.queries[:1])
        return index

    @abstractmethod
    def build(self, *args: Any, **options: Any) -> None:
        """Takes the set, then one entry of `builds` as keywords."""

    @abstractmethod
    def configure(self, effort: int, shortlist: int) -> str:
        """Set the knobs, and name them in the library's own terms."""

    @abstractmethod
    def search(self, queries: np.ndarray) -> np.ndarray:
        """Ids of shape (n, k) for queries of shape (n, d)."""

    def search_one(self, query: np.ndarray) -> np.ndarray:
        """Ids for one query of shape (1, d), by the library's quickest call for that."""
        return self.search(query)

    def search_all(self, base: np.ndarray) -> np.ndarray:
        """Ids for as many queries as there are stored vectors."""
        return self.search(base)


def is_l2(data: VectorSet) -> bool:
    return bool(data.metric == faiss.METRIC_L2)


def l2_ranks_alike(data: VectorSet) -> bool:
    """Whether L2 gives the set's true neighbours, as it does for inner products of unit vectors."""
    return is_l2(data) or bool(np.ptp(np.einsum("ij,ij->i", data.base, data.base)) < 1e-4)


def n_lists(data: VectorSet, factor: float = 1) -> int:
    """Lists for an inverted file, with 39 rows or more in each for k-means.

    Fitted to FAISS's quickest counts: 128 for 10,000 to 26,000 rows, 512 for 120,000, 2,048 for a million.
    """
    n = len(data.base)
    return max(1, min(round(factor * 2 ** round(math.log2(0.24 * n**0.65))), n // 39))


def sample(data: VectorSet, rows: int) -> np.ndarray:
    n = len(data.base)
    return data.base if n <= rows else data.base[np.random.default_rng(0).choice(n, rows, replace=False)]


def pca_widths(data: VectorSet, *shares: float) -> list[int]:
    """For each share, the principal components that keep that much of the queries, as a multiple of 32.

    Scanning a few components and rescoring whole vectors is what makes most peers fastest. Queries that
    are unlike the stored vectors need more components, and get them.
    """
    rows = sample(data, 10_000)
    components = np.linalg.eigh(np.atleast_2d(np.cov(rows.T)))[1][:, ::-1]
    kept = np.cumsum((((data.queries - rows.mean(axis=0)) @ components) ** 2).sum(axis=0))
    widths = np.searchsorted(kept, np.multiply(shares, kept[-1])) + 1
    return sorted({min(max(32 * round(width / 32), 96), data.d) for width in widths.tolist()})


def by_size(data: VectorSet, small: T, medium: T, large: T) -> T:
    """Larger sets get fewer builds, as each takes longer."""
    return small if len(data.base) < 50_000 else medium if len(data.base) < 400_000 else large
