"""Read a benchmark set: stored vectors, queries and a metric."""

from dataclasses import dataclass
from pathlib import Path

import faiss
import numpy as np

from adapter.validation import as_vectors

N_QUERIES = 1_000

# The `distance` attribute of ann-benchmarks and VIBE files: the metric, and whether to normalise first.
HDF5_DISTANCES = {
    "angular": (faiss.METRIC_INNER_PRODUCT, True),
    "cosine": (faiss.METRIC_INNER_PRODUCT, True),
    "normalized": (faiss.METRIC_INNER_PRODUCT, False),
    "ip": (faiss.METRIC_INNER_PRODUCT, False),
    "dot": (faiss.METRIC_INNER_PRODUCT, False),
    "euclidean": (faiss.METRIC_L2, False),
}


@dataclass(frozen=True)
class VectorSet:
    name: str
    base: np.ndarray  # (n, d) float32
    queries: np.ndarray  # (n_queries, d) float32
    metric: int = faiss.METRIC_INNER_PRODUCT

    @property
    def d(self) -> int:
        return int(self.base.shape[1])

    def __str__(self) -> str:
        metric = "L2" if self.metric == faiss.METRIC_L2 else "inner product"
        return f"{self.name}: {len(self.base):,} x {self.d}, {len(self.queries):,} queries, {metric}"


def load_set(path: str | Path, n_queries: int = N_QUERIES) -> VectorSet:
    """An ann-benchmarks or VIBE HDF5 file, or a `.npy` array whose last `n_queries` rows are the queries."""
    path = Path(path)
    readers = {".npy": _read_npy, ".hdf5": _read_hdf5, ".h5": _read_hdf5}
    if path.suffix.lower() not in readers:
        raise ValueError(f"{path} must end in {', '.join(readers)}")
    return readers[path.suffix.lower()](path, n_queries)


def _read_npy(path: Path, n_queries: int) -> VectorSet:
    rows = np.load(path)
    if rows.ndim != 2 or len(rows) <= n_queries:
        raise ValueError(f"{path} must hold more rows than its {n_queries:,} queries, got shape {rows.shape}")
    rows = as_vectors(rows, rows.shape[1], str(path))
    return VectorSet(path.stem, rows[:-n_queries], rows[-n_queries:])


def _read_hdf5(path: Path, n_queries: int) -> VectorSet:
    import h5py

    with h5py.File(path) as file:
        distance = file.attrs.get("distance")
        if distance not in HDF5_DISTANCES:
            raise ValueError(f"{path} has distance {distance!r}, not one of {', '.join(HDF5_DISTANCES)}")
        if "train" not in file or "test" not in file:
            raise ValueError(f"{path} must hold the arrays 'train' and 'test', got {list(file)}")
        d = file["train"].shape[-1]
        base = as_vectors(file["train"][:], d, f"'train' in {path}")
        queries = as_vectors(file["test"][:n_queries], d, f"'test' in {path}")
    metric, normalize = HDF5_DISTANCES[distance]
    if normalize:
        faiss.normalize_L2(base)
        faiss.normalize_L2(queries)
    return VectorSet(path.stem, base, queries, metric)
