"""`recall=` sets the recall for one call."""

from concurrent.futures import ThreadPoolExecutor

import faiss
import numpy as np
import pytest

import adapter
from tests.index.support import HASHED, D, assert_identical, filled, masked, plain, vectors

XB, XQ = vectors(HASHED), vectors(30, seed=1)
CALLS = [("search", 10), ("search_and_reconstruct", 10), ("range_search", 0.7)]


def wrapped(**options):
    with adapter.patch_faiss():
        return faiss.IndexIDMap(faiss.IndexPreTransform(faiss.NormalizationTransform(D), plain(**options)))


@pytest.mark.parametrize("make", [plain, masked, wrapped])
@pytest.mark.parametrize("recall", [0.5, np.float32(0.9), 1])
def test_it_acts_as_the_attribute_does_and_changes_no_setting(make, recall):
    index = filled(make(recall=0.8, n_probes=1), XB, np.arange(HASHED))
    found = [getattr(index, method)(XQ, limit, recall=recall) for method, limit in CALLS]
    assert (index.recall, index.n_probes) == (0.8, 1)
    index.recall = recall
    for (method, limit), result in zip(CALLS, found, strict=True):
        assert_identical(result, getattr(index, method)(XQ, limit))


@pytest.mark.parametrize(("method", "limit"), CALLS)
@pytest.mark.parametrize("recall", [0, -1, 1.01, np.nan, True, "0.9", [0.9]])
def test_it_is_checked_as_the_attribute_is(method, limit, recall):
    with pytest.raises(ValueError, match="recall must be a number above 0 and at most 1"):
        getattr(plain(), method)(XQ, limit, recall=recall)


def test_threads_can_ask_for_different_recalls():
    index, recalls = filled(plain(n_probes=1), XB), [0.3, 1, None] * 20
    expected = {recall: index.search(XQ, 10, recall=recall) for recall in recalls[:3]}
    with ThreadPoolExecutor(3) as pool:
        for recall, found in zip(recalls, pool.map(lambda r: index.search(XQ, 10, recall=r), recalls), strict=True):
            assert_identical(found, expected[recall])
