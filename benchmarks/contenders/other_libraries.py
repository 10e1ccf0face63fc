"""Indexes from optional packages. Each is imported when built, so that a missing one can be skipped."""

from typing import Any, Literal

import numpy as np

from benchmarks.contenders.base import Contender, Options, by_size, is_l2, l2_ranks_alike, n_lists, pca_widths
from benchmarks.contenders.faiss_indexes import HNSW_EF_CONSTRUCTION, HNSW_M
from benchmarks.datasets import VectorSet


class Hnswlib(Contender):
    title = module = "hnswlib"
    first_effort = 32
    max_effort = 4_096

    def build(self, data: VectorSet) -> None:
        import hnswlib

        self.index = hnswlib.Index("l2" if is_l2(data) else "ip", data.d)
        self.index.init_index(len(data.base), M=HNSW_M, ef_construction=HNSW_EF_CONSTRUCTION)
        self.index.add_items(data.base, num_threads=self.threads)

    def configure(self, effort: int, shortlist: int) -> str:
        self.index.set_ef(effort)
        return f"ef={max(effort, self.k)}"

    def search(self, queries: np.ndarray) -> np.ndarray:
        return self.index.knn_query(queries, self.k, self.threads)[0]


class ScaNN(Contender):
    title = "ScaNN"
    module = "scann"
    has_shortlist = True

    @staticmethod
    def builds(data: VectorSet) -> list[Options]:
        if is_l2(data):  # ScaNN refuses a PCA with L2
            return [{"leaves": n_lists(data), "pca": 0, "block": 4 if data.d >= 256 else 2, "reorder": "FLOAT32"}]
        choices = by_size(data, [(0.82, "FLOAT32"), (0.9, "BFLOAT16")], [(0.96, "FLOAT32")], [(0.93, "FLOAT32")])
        return [
            {"leaves": n_lists(data), "pca": pca_widths(data, share)[0] % data.d, "block": 2, "reorder": reorder}
            for share, reorder in choices
        ]

    def build(self, data: VectorSet, leaves: int, pca: int, block: int, reorder: str) -> None:
        import scann

        self.max_effort = leaves
        self.first_effort = round(leaves**0.5)
        builder = scann.scann_ops_pybind.builder(data.base, 10, "squared_l2" if is_l2(data) else "dot_product")
        builder.set_n_training_threads(self.threads)
        if pca:
            builder.pca(pca, None)
        builder.tree(leaves, 1, spherical=not is_l2(data), quantize_centroids=True)
        threshold = np.nan if is_l2(data) else 0.2 * np.linalg.norm(data.base[:1_000], axis=1).mean()
        builder.score_ah(block, anisotropic_quantization_threshold=threshold, training_sample_size=20_000)
        self.index = builder.reorder(100, quantize=scann.ReorderType[reorder]).build()

    def configure(self, effort: int, shortlist: int) -> str:
        self.index.set_num_threads(self.threads)
        self.knobs = (self.k, shortlist, effort)
        return f"leaves_to_search={effort}, pre_reorder_num_neighbors={shortlist}"

    def search(self, queries: np.ndarray) -> np.ndarray:
        search = self.index.search_batched_parallel if self.threads > 1 else self.index.search_batched
        return search(queries, *self.knobs)[0]

    def search_one(self, query: np.ndarray) -> np.ndarray:
        return self.index.search(query[0], *self.knobs)[0]


class LoRANN(Contender):
    title = "LoRANN"
    module = "lorann"
    min_d = 64
    has_shortlist = True

    @staticmethod
    def builds(data: VectorSet) -> list[Options]:
        choices = by_size(data, [(1, 0.82), (2, 0.82), (1, 0.91)], [(2, 0.96)], [(2, 0.93)])
        return [
            {"clusters": n_lists(data, factor), "global_dim": pca_widths(data, share)[0] // 32 * 32}
            for factor, share in choices
        ]

    def build(self, data: VectorSet, clusters: int, global_dim: int) -> None:
        import lorann

        self.max_effort = clusters
        self.first_effort = round(clusters**0.5)
        distance = lorann.L2 if is_l2(data) else lorann.IP
        self.index = lorann.LorannIndex(data.base, clusters, global_dim, distance=distance, copy=True)
        self.index.build(n_threads=self.threads)

    def configure(self, effort: int, shortlist: int) -> str:
        self.knobs = (self.k, effort, shortlist, False, self.threads)
        return f"clusters_to_search={effort}, points_to_rerank={shortlist}"

    def search(self, queries: np.ndarray) -> np.ndarray:
        return self.index.search(queries, *self.knobs)

    def search_one(self, query: np.ndarray) -> np.ndarray:
        return self.index.search(query[0], *self.knobs)


def _rabitq_metric(data: VectorSet) -> Literal["l2", "ip"]:
    """L2 wherever it will do: on unit vectors, it gives SymphonyQG a far better graph."""
    return "l2" if l2_ranks_alike(data) else "ip"


class RabitqIVF(Contender):
    title = "rabitqlib IVF"
    module = "rabitqlib"
    min_d = 64

    @staticmethod
    def builds(data: VectorSet) -> list[Options]:
        """Codes of 5 bits are quicker; only whole vectors (32) are sure to reach 0.99."""
        return [{"clusters": n_lists(data, 2), "nbits": nbits} for nbits in (5, 32)]

    def build(self, data: VectorSet, clusters: int, nbits: int) -> None:
        import rabitqlib

        self.max_effort = clusters
        self.first_effort = round(clusters**0.5)
        self.index = rabitqlib.IvfIndex(
            data.d, clusters, nbits=nbits, metric=_rabitq_metric(data), routing="flat_rabitq", seed=0
        )
        self.index.add(data.base, num_threads=self.threads, fast_quantization=True)

    def configure(self, effort: int, shortlist: int) -> str:
        self.nprobe = effort
        return f"nprobe={effort}"

    def search(self, queries: np.ndarray) -> np.ndarray:
        return self.index.search(queries, self.k, self.nprobe, high_accuracy=False, num_threads=self.threads)[0]


class SymphonyQG(Contender):
    title = "rabitqlib SymphonyQG"
    module = "rabitqlib"
    min_d = 64
    first_effort = 32
    max_effort = 4_096

    @staticmethod
    def builds(data: VectorSet) -> list[Options]:
        """Codes of 8 bits are no quicker than whole vectors, and may not reach 0.99."""
        return [{"max_degree": 32, "ef_construction": 200}]

    def build(self, data: VectorSet, **options: Any) -> None:
        import rabitqlib

        self.index = rabitqlib.SymqgIndex(data.d, metric=_rabitq_metric(data), seed=0, **options)
        self.index.add(data.base, num_threads=self.threads)

    def configure(self, effort: int, shortlist: int) -> str:
        self.ef = max(effort, self.k)
        return f"ef_search={self.ef}"

    def search(self, queries: np.ndarray) -> np.ndarray:
        return self.index.search(queries, self.k, self.ef, num_threads=self.threads)[0]
