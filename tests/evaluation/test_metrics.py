import faiss
import numpy as np
import pytest

from adapter.evaluation import metrics


def test_neighbour_overlap_ignores_order_repeats_and_padding():
    found, true = [[3, 1, 1], [-1, 7, 9]], [[1, 2, 3], [7, -1, -1]]
    assert metrics.neighbour_overlap(found, true) == 3 / 4
    with pytest.raises(ValueError, match="one row for each query"):
        metrics.neighbour_overlap(found[:1], true)


def test_mean_per_class_recall_weighs_the_classes_that_occur_alike():
    assert metrics.mean_per_class_recall(np.array([0, 0, 0, 1]), np.array([0, 0, 0, 5])) == 0.5


@pytest.mark.parametrize("k", [1, 10, 99])
def test_best_ids_are_those_of_exact_search(k, monkeypatch):
    monkeypatch.setattr(metrics, "BLOCK_SCORES", 200)
    queries, stored = np.random.default_rng(0).normal(size=(2, 50, 8)).astype("f4")
    expected = faiss.knn(queries, stored, min(k, 50), faiss.METRIC_INNER_PRODUCT)[1]
    np.testing.assert_array_equal(metrics.best_ids(queries, stored, k), expected)
