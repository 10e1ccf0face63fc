import faiss
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.datasets import VectorSet
from benchmarks.oracle import Oracle


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(1, 8), st.sampled_from([faiss.METRIC_INNER_PRODUCT, faiss.METRIC_L2]))
def test_recall_counts_distinct_ids_that_score_as_well_as_the_kth(seed, k, metric):
    rng = np.random.default_rng(seed)
    base, queries = (rng.integers(-2, 3, (n, 3)).astype(np.float32) for n in (20, 5))  # full of ties
    found = rng.integers(-1, 20, (5, k))
    scores = -((queries[:, None] - base) ** 2).sum(2) if metric == faiss.METRIC_L2 else queries @ base.T
    hits = sum(row[i] >= np.sort(row)[-k] for row, ids in zip(scores, found, strict=True) for i in set(ids) - {-1})
    assert Oracle(VectorSet("", base, queries, metric), 8).recall(found) == pytest.approx(hits / (5 * k))


def test_another_copy_of_a_true_neighbour_counts(tiny):
    true = Oracle(tiny, 1).ids
    doubled = Oracle(VectorSet("", np.vstack([tiny.base, tiny.base]), tiny.queries), 1)
    assert doubled.recall(true) == doubled.recall(true + len(tiny.base)) == 1


def test_results_deeper_than_the_oracle_are_refused(tiny):
    with pytest.raises(ValueError, match="do not fit"):
        Oracle(tiny, 5).recall(np.zeros((50, 6), np.int64))
