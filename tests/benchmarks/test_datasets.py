import faiss
import h5py
import numpy as np
import pytest

from benchmarks.datasets import load_set


def write_hdf5(path, data, distance):
    with h5py.File(path, "w") as file:
        file.attrs["distance"] = distance
        file["train"], file["test"] = 3 * data.base, 3 * data.queries
    return path


def test_the_last_rows_of_an_array_are_the_queries(tiny, tiny_file):
    data = load_set(tiny_file, 50)
    assert np.array_equal(data.base, tiny.base)
    assert np.array_equal(data.queries, tiny.queries)


@pytest.mark.parametrize(
    ("distance", "metric", "length"),
    [
        ("angular", faiss.METRIC_INNER_PRODUCT, 1),
        ("ip", faiss.METRIC_INNER_PRODUCT, 3),
        ("euclidean", faiss.METRIC_L2, 3),
    ],
)
def test_an_hdf5_file_sets_the_metric_and_the_normalisation(tiny, tmp_path, distance, metric, length):
    data = load_set(write_hdf5(tmp_path / "set.HDF5", tiny, distance), 20)
    assert data.metric == metric
    assert np.allclose(data.base, length * tiny.base, atol=1e-6)
    assert np.allclose(data.queries, length * tiny.queries[:20], atol=1e-6)


def test_an_unsupported_distance_is_named(tiny, tmp_path):
    with pytest.raises(ValueError, match="hamming"):
        load_set(write_hdf5(tmp_path / "set.hdf5", tiny, "hamming"))


def test_an_array_without_room_for_the_queries_is_refused(tiny_file):
    with pytest.raises(ValueError, match="more rows than its 2,000 queries"):
        load_set(tiny_file, 2_000)
