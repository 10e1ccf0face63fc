"""FAISS's indexes."""

from typing import Any

import faiss
import numpy as np

from benchmarks.contenders.base import Contender, Options, by_size, l2_ranks_alike, n_lists, pca_widths, sample
from benchmarks.datasets import VectorSet

HNSW_M = 32
HNSW_EF_CONSTRUCTION = 100
TRAINING_ROWS = 131_072  # more rows, or more for each list, lengthen the build and barely speed the search
ROWS_PER_LIST = 64


class FaissContender(Contender):
    """Any index with FAISS's `search`."""

    index: faiss.Index

    def search(self, queries: np.ndarray) -> np.ndarray:
        return self.index.search(queries, self.k)[1]


class Flat(FaissContender):
    title = "FAISS flat (the oracle)"
    scans_all = True

    def build(self, data: VectorSet) -> None:
        self.index = faiss.IndexFlat(data.d, data.metric)
        self.index.add(data.base)

    def configure(self, effort: int, shortlist: int) -> str:
        return ""


class SignBits(FaissContender):
    """`IndexLSH` ranks by Hamming distance alone, so it needs rescoring to reach any target."""

    title = "FAISS IndexLSH, refined"
    scans_all = True
    first_effort = 100

    @staticmethod
    def builds(data: VectorSet) -> list[Options]:
        return [{"nbits": 512}]

    def build(self, data: VectorSet, nbits: int) -> None:
        self.max_effort = min(len(data.base), 5_000)
        self.codes = faiss.IndexLSH(data.d, nbits, True, True)  # rotated, and split at the medians
        self.codes.train(sample(data, TRAINING_ROWS // 8))
        self.codes.metric_type = data.metric  # IndexRefine takes the order of its results from here
        self.index = self.refined = faiss.IndexRefineFlat(self.codes)
        self.index.add(data.base)

    def configure(self, effort: int, shortlist: int) -> str:
        self.refined.k_factor = max(1, effort / self.k)
        return f"k_factor={self.refined.k_factor:.3g}"


class HNSW(FaissContender):
    title = "FAISS HNSW"
    first_effort = 32
    max_effort = 4_096

    def build(self, data: VectorSet) -> None:
        self.index = self.graph = faiss.IndexHNSWFlat(data.d, HNSW_M, data.metric)
        self.graph.hnsw.efConstruction = HNSW_EF_CONSTRUCTION
        self.index.add(data.base)

    def configure(self, effort: int, shortlist: int) -> str:
        self.graph.hnsw.efSearch = effort
        return f"efSearch={effort}"


class RefinedIVF(FaissContender):
    """An inverted file with rescoring, from an `index_factory` string."""

    has_shortlist = True

    def build(self, data: VectorSet, factory: str, metric: str) -> None:
        metric_type = faiss.METRIC_L2 if metric == "l2" else faiss.METRIC_INNER_PRODUCT
        self.index: Any = faiss.index_factory(data.d, factory, metric_type)
        self.ivf = faiss.extract_index_ivf(self.index)
        self.max_effort = self.ivf.nlist
        self.first_effort = round(self.ivf.nlist**0.5)
        self.index.train(sample(data, max(TRAINING_ROWS, ROWS_PER_LIST * self.ivf.nlist)))
        self.index.add(data.base)

    def configure(self, effort: int, shortlist: int) -> str:
        self.ivf.nprobe = effort
        self.index.k_factor = (shortlist + 0.5) / self.k  # FAISS rounds k * k_factor down
        return f"nprobe={effort}, k_factor={shortlist / self.k:.3g}"

    def search_all(self, base: np.ndarray) -> np.ndarray:
        """In parts: one huge batch is slower for IVF-PQ, and crashes FAISS's RaBitQ fast-scan."""
        return np.vstack([self.search(base[start : start + 2_000]) for start in range(0, len(base), 2_000)])


class IVFPQ(RefinedIVF):
    title = "FAISS IVF-PQ fast-scan"

    @staticmethod
    def builds(data: VectorSet) -> list[Options]:
        def factory(width: int, residual: str = "") -> str:
            blocks = width if width <= 128 or width % 2 else width // 2
            return f"IVF{n_lists(data)},PQ{blocks}x4fs{residual}"

        if not l2_ranks_alike(data):  # FAISS's PCA centres the vectors, which changes inner products
            return [{"factory": f"{factory(data.d, r)},RFlat", "metric": "ip"} for r in ("", "r")]
        shares = by_size(data, (0.82, 0.91), (0.89, 0.96), (0.85,))
        return [_reduced(data, width, factory(width)) for width in pca_widths(data, *shares)]


class RaBitQ(RefinedIVF):
    title = "FAISS IVF-RaBitQ fast-scan"

    @staticmethod
    def builds(data: VectorSet) -> list[Options]:
        factory = f"IVF{n_lists(data, by_size(data, 1, 0.5, 0.5))},RaBitQfs"
        if not l2_ranks_alike(data):
            return [{"factory": f"RR,{factory},RFlat", "metric": "ip"}]
        return [_reduced(data, width, factory) for width in pca_widths(data, 0.95)]


def _reduced(data: VectorSet, width: int, factory: str) -> Options:
    """`factory` behind a rotated PCA. Rescoring reads float16, where the values suit it."""
    refine = "Refine(SQfp16)" if 1e-2 < np.abs(sample(data, 10_000)).max() < 1e3 else "RFlat"
    return {"factory": f"PCAR{width},{factory},{refine}", "metric": "l2"}
