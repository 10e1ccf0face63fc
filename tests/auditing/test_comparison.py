import faiss
import numpy as np
import pytest

import adapter
from adapter.auditing import comparison
from tests.index.support import HASHED, IP, L2, D, filled, flat, masked, oracle, plain, vectors

XB, XQ = vectors(HASHED), vectors(30, seed=1)
TEXTBOOK = {"planes": "gaussian", "n_tables": 1, "n_bits": 8}  # which misses many neighbours


def shares(ids, true_ids):
    return (true_ids[:, :, None] == ids[:, None, :]).any(axis=2).mean(axis=1)


@pytest.mark.parametrize("metric", [IP, L2])
@pytest.mark.parametrize("storage", ["float32", "float16", "int8"])
@pytest.mark.parametrize("options", [TEXTBOOK, {"n_probes": 1}], ids=["textbook", "fitted"])
def test_each_recall_is_the_share_of_the_neighbours_that_faiss_finds(metric, storage, options):
    index = filled(plain(metric, storage=storage, **options), XB, 7 * np.arange(HASHED))
    index.remove_ids(7 * np.arange(100))
    truth = oracle(index.reconstruct_batch(index.ids), index.ids, metric)
    expected = shares(index.search(XQ, 10)[1], truth.search(XQ, 10)[1])
    report = adapter.audit(index, XQ)
    np.testing.assert_array_equal(report.recalls, expected)
    assert report.interval[0] < report.recall == expected.mean() <= report.interval[1]
    assert report.setting == "n_probes=1" if "n_probes" in options else report.recall < 0.9


def test_ids_that_repeat_change_nothing():
    by_position, alike = filled(plain(**TEXTBOOK), XB), filled(plain(**TEXTBOOK), XB, [5] * HASHED)
    np.testing.assert_array_equal(adapter.audit(alike, XQ).recalls, adapter.audit(by_position, XQ).recalls)


def test_a_result_that_ties_with_the_kth_counts_as_found():
    index = filled(plain(L2, 2, planes="gaussian", n_tables=1, n_bits=16), [[-1, 0], [0, 1], [1, 0]])
    query = [[1e-20, 0]]  # as far from all three in float32, and hashed with the last
    assert index.search(query, 1)[1] == 2
    assert adapter.audit(index, query, 1).recall == 1
    assert adapter.audit(index, query, 3).recall == 1 / 3


@pytest.mark.parametrize("rescore", [True, False])
def test_a_masked_index_is_compared_with_what_it_stores(rescore):
    index, exact = (filled(masked(rescore=rescore, **options), XB) for options in (TEXTBOOK, {"recall": 1}))
    expected = shares(index.search(XQ, 10)[1], exact.search(XQ, 10)[1])
    np.testing.assert_array_equal(adapter.audit(index, XQ).recalls, expected)


@pytest.mark.parametrize("n", [0, 1, 7])
def test_k_may_exceed_the_vectors_there_are(n):
    report = adapter.audit(filled(plain(), XB[:n]), XQ, 2**24)
    assert (report.k, report.recall) == (2**24, 1)


def test_recall_sets_the_setting_for_the_audit_alone():
    index = filled(plain(n_probes=1), XB)
    report = adapter.audit(index, XQ, recall=1)
    assert (report.setting, report.recall, index.n_probes) == ("recall=1", 1, 1)
    assert str(report).split()[:5] == ["setting", "recall=1", "recall@10", "1.0000", "95%"]


def test_wrappers_are_audited_through_their_transforms():
    rotation = faiss.RandomRotationMatrix(D, 16)
    rotation.init(1)
    with adapter.patch_faiss():
        wrapper = faiss.IndexIDMap(faiss.IndexPreTransform(rotation, plain(d=16, **TEXTBOOK)))
    report = adapter.audit(filled(wrapper, XB, np.arange(HASHED)[::-1]), XQ)
    bare = adapter.audit(filled(plain(d=16, **TEXTBOOK), rotation.apply(XB)), rotation.apply(XQ))
    assert report.setting == "textbook" and report.recalls.tolist() == bare.recalls.tolist()


def test_queries_may_be_a_tensor_or_one_vector():
    torch, index = pytest.importorskip("torch"), filled(plain(**TEXTBOOK), XB)
    expected = adapter.audit(index, XQ).recalls.tolist()
    assert adapter.audit(index, torch.tensor(XQ, requires_grad=True)).recalls.tolist() == expected
    assert adapter.audit(index, XQ[0]).recalls.tolist() == expected[:1]


def test_the_times_leave_out_compilation(monkeypatch):
    """On a clock that each search moves by its cost, and by 100 more the first time."""
    costs = []

    class Clocked(adapter.IndexHyperplaneLSH):
        def search(self, x, k, **options):
            costs.extend([1] if 1 in costs else [100, 1])
            return super().search(x, k, **options)

        def _search_exactly(self, x, k):
            costs.extend([4] if 4 in costs else [100, 4])
            return super()._search_exactly(x, k)

    monkeypatch.setattr(comparison, "perf_counter", lambda: sum(costs))
    report = adapter.audit(filled(Clocked(D), XB[:50]), XQ)
    assert (report.seconds, report.exact_seconds, report.speedup) == (1, 4, 4)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"xq": XQ[:0]}, "at least one query"),
        ({"xq": XQ[:, 1:]}, "xq must have shape"),
        ({"xq": XQ * np.nan}, "row 0 of xq"),
        ({"xq": XQ, "k": 0}, "k must be"),
        ({"xq": XQ, "recall": 95}, "recall must be"),
    ],
)
def test_bad_input_is_named(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        adapter.audit(plain(), **arguments)


def test_a_faiss_index_is_pointed_to_from_faiss():
    with pytest.raises(TypeError, match="from_faiss"):
        adapter.audit(flat(), XQ)
