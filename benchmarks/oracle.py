"""Recall against FAISS's exact search, with ties counted fairly."""

import faiss
import numpy as np

from benchmarks.datasets import VectorSet

PAIRS_AT_ONCE = 4_096  # bounds the memory for gathered rows


def true_neighbours(data: VectorSet, k: int) -> np.ndarray:
    """The ids that `IndexFlatIP` or `IndexFlatL2` returns, shape (n_queries, min(k, n))."""
    return faiss.knn(data.queries, data.base, min(k, len(data.base)), metric=data.metric)[1]


class Oracle:
    """Judges results for `data.queries`, for any number of neighbours up to `k`.

    Comparing ids would punish an index for returning another copy of a repeated vector. Here a result
    counts if it scores at least as well as the worst of the true neighbours.
    """

    def __init__(self, data: VectorSet, k: int) -> None:
        self.data = data
        self.ids = true_neighbours(data, k)
        queries = np.repeat(np.arange(len(self.ids)), self.ids.shape[1])
        self.scores = self._score(queries, self.ids.ravel()).reshape(self.ids.shape)

    def recall(self, found: np.ndarray) -> float:
        """The mean share of the true top k in `found`, shape (n_queries, k). Padding and repeats miss."""
        n = len(self.data.base)
        k = min(found.shape[1], n)
        if len(found) != len(self.ids) or k > self.ids.shape[1]:
            raise ValueError(f"results of shape {found.shape} do not fit an oracle of shape {self.ids.shape}")
        found = found.astype(np.int64)
        offsets = np.arange(len(found))[:, None] * n  # offset + id names a (query, id) pair
        pairs = np.sort((offsets + found)[(found >= 0) & (found < n)])
        pairs = pairs[np.diff(pairs, prepend=-1) > 0]
        others = np.setdiff1d(pairs, offsets + self.ids[:, :k], assume_unique=True)
        queries, ids = np.divmod(others, n)
        misses = np.count_nonzero(self._score(queries, ids) < self.scores[:, :k].min(axis=1)[queries])
        return float((len(pairs) - misses) / (len(found) * k))

    def _score(self, queries: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """Higher is better. Equal vectors get equal scores, which BLAS does not promise."""
        scores = np.empty(len(ids), np.float32)
        for start in range(0, len(ids), PAIRS_AT_ONCE):
            part = slice(start, start + PAIRS_AT_ONCE)
            q, x = self.data.queries[queries[part]], self.data.base[ids[part]]
            if self.data.metric == faiss.METRIC_L2:
                q, x = q - x, x - q
            scores[part] = np.einsum("ij,ij->i", q, x)
        return scores
