"""What FAISS code relies on in any index, with FAISS as the judge.

To hold another class to it, subclass `Contract` and give it a `make(metric, **options)` fixture.
"""

import faiss
import numpy as np
import pytest

from tests.index.support import (
    HASHED,
    IP,
    L2,
    D,
    assert_identical,
    assert_same_results,
    filled,
    masked,
    oracle,
    pairs,
    plain,
    recall,
    vectors,
)

XB, XQ = vectors(HASHED), vectors(40, seed=1)
IDS = np.random.default_rng(0).permutation(HASHED) * 3 + 10
RADIUS = {IP: 0.8, L2: 0.4}
LARGEST = np.finfo(np.float32).max

metrics = pytest.mark.parametrize("metric", [IP, L2], ids=["ip", "l2"])
namings = pytest.mark.parametrize("ids", [None, IDS], ids=["positions", "ids"])


def selecting(ids):
    return faiss.SearchParameters(sel=faiss.IDSelectorBatch(ids))


class Contract:
    @metrics
    def test_an_empty_index_is_truthy_has_no_len_and_pads(self, make, metric):
        index = make(metric)
        assert index
        assert (index.d, index.ntotal, index.metric_type, index.is_trained) == (D, 0, metric, True)
        with pytest.raises(TypeError):
            len(index)
        assert_identical(index.search(XQ, 3), oracle(XB[:0], None, metric).search(XQ, 3))
        assert_identical(index.range_search(XQ, 0.5), oracle(XB[:0], None, metric).range_search(XQ, 0.5))

    @metrics
    @namings
    def test_search_at_recall_one_gives_the_results_of_faiss(self, make, metric, ids):
        index = filled(make(metric, recall=1), XB, ids)
        assert index.ntotal == HASHED
        assert_same_results(index.search(XQ, 10), oracle(XB, ids, metric).search(XQ, 10))

    @metrics
    def test_search_by_default_finds_nearly_all_neighbours_with_exact_scores(self, make, metric):
        scores, ids = filled(make(metric), XB).search(XQ, 10)
        assert recall(ids, oracle(XB, None, metric).search(XQ, 10)[1]) >= 0.97
        exact = np.square(XB[ids] - XQ[:, None]) if metric == L2 else XB[ids] * XQ[:, None]
        np.testing.assert_allclose(scores, exact.sum(axis=2), atol=1e-5)

    def test_no_queries_give_no_rows(self, make):
        index = filled(make(IP), XB)
        assert_identical(index.search(XQ[:0], 4), oracle(XB).search(XQ[:0], 4))
        assert [array.tolist() for array in index.range_search(XQ[:0], 0.5)] == [[0], [], []]

    @metrics
    @pytest.mark.parametrize("n", [5, HASHED])
    def test_padding_trails_with_the_id_and_score_of_faiss(self, make, metric, n):
        scores, ids = filled(make(metric), XB[:n]).search(XQ[:3], n + 2)
        assert_same_results((scores, ids), oracle(XB[:n], None, metric).search(XQ[:3], n + 2))
        assert (ids[:, n:] == -1).all()
        assert (scores[:, n:] == (LARGEST if metric == L2 else -LARGEST)).all()

    def test_given_outputs_are_filled_in_place(self, make):
        index, out = filled(make(IP), XB), (np.empty((40, 5), np.float32), np.empty((40, 5), np.int64))
        scores, ids = index.search(XQ, 5, D=out[0], I=out[1])
        assert scores is out[0]
        assert ids is out[1]
        assert_identical(out, index.search(XQ, 5))
        with pytest.raises(ValueError, match=r"D must be a float32 array of shape \(40, 6\)"):
            index.search(XQ, 6, D=out[0])

    @pytest.mark.parametrize(
        "convert",
        [np.float16, np.float64, np.int32, np.asfortranarray, lambda x: x.repeat(2, 1)[:, ::2], np.ndarray.tolist],
        ids=["float16", "float64", "int32", "fortran", "strided", "list"],
    )
    def test_other_arrays_are_converted_and_never_normalised(self, make, convert):
        xb, xq = convert(XB[:200] * 50), convert(XQ * 50)
        true_scores, true_ids = oracle(np.float32(xb)).search(np.float32(xq), 5)
        scores, ids = filled(make(IP), xb).search(xq, np.int16(5))
        assert_same_results((scores / 2500, ids), (true_scores / 2500, true_ids))

    def test_one_vector_is_one_row(self, make):
        index = filled(make(IP), XB[0])
        assert index.ntotal == 1
        assert_identical(index.search(XQ[0], 2), index.search(XQ[:1], 2))

    def test_zero_vectors_score_zero(self, make):
        index = filled(make(IP), np.vstack([np.abs(XB), np.zeros((1, D))]))
        assert_identical(index.search(-np.ones(D), 1), (np.zeros((1, 1), np.float32), np.array([[HASHED]])))
        assert_identical(index.search(np.zeros(D), 3), (np.zeros((1, 3), np.float32), np.array([[0, 1, 2]])))

    def test_ties_go_to_the_lower_position(self, make):
        index = filled(make(IP), np.vstack([XB, XB[[7] * 20]]))
        for k in 1, 5, 21:
            assert index.search(XB[[7] * k], k)[1].tolist() == [[7, *range(HASHED, HASHED + k - 1)]] * k

    @pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
    def test_a_value_that_is_not_finite_is_refused_by_row_and_changes_nothing(self, make, bad):
        index, x = filled(make(IP), XB), XQ.copy()
        before, x[39, 1] = index.search(XQ, 5), bad
        for call in index.add, lambda x: index.search(x, 5), lambda x: index.range_search(x, 0.5):
            with pytest.raises(ValueError, match=r"row 39 .* NaN or infinity"):
                call(x)
        assert index.ntotal == HASHED
        assert_identical(index.search(XQ, 5), before)

    def test_a_wrong_width_or_k_is_refused_with_the_values(self, make):
        index = make(IP)
        for call in index.add, lambda x: index.search(x, 1):
            with pytest.raises(ValueError, match=r"\(n, 32\), got \(40, 31\)"):
                call(XQ[:, 1:])
        for k in 0, -1, 2.5, 2**24 + 1:
            with pytest.raises(ValueError, match=f"k must be .* from 1 to 16,777,216, got {k}"):
                index.search(XQ, k)

    def test_overwriting_the_array_after_add_changes_nothing(self, make):
        x, ids = XB.copy(), IDS.copy()
        index = filled(make(IP, recall=1), x, ids)
        x[:], ids[:] = 0, 0
        assert_same_results(index.search(XQ, 5), oracle(XB, IDS).search(XQ, 5))

    @metrics
    @namings
    def test_range_search_at_recall_one_gives_the_pairs_of_faiss(self, make, metric, ids):
        result = filled(make(metric, recall=1), XB, ids).range_search(XQ, RADIUS[metric])
        assert [array.dtype for array in result] == [np.uint64, np.float32, np.int64]
        assert len(result[1]) == len(pairs(result)) > 100
        assert pairs(result) == pytest.approx(pairs(oracle(XB, ids, metric).range_search(XQ, RADIUS[metric])), abs=1e-5)

    @metrics
    def test_range_search_compares_strictly(self, make, metric):
        index = filled(make(metric), np.eye(D)[[0, 1]])
        assert index.range_search(np.eye(D)[0], 2 if metric == L2 else 0)[2].tolist() == [0]

    @pytest.mark.parametrize("radius", [0.9, 0.7, 0, -np.inf])
    @pytest.mark.parametrize("step", [1, 2, 50])
    def test_range_search_by_default_finds_nearly_all_pairs_and_no_others(self, make, radius, step):
        params = None if step == 1 else selecting(np.arange(0, HASHED, step))
        xq = XB[: 200 if radius > 0.5 else 10]
        found = pairs(filled(make(IP), XB).range_search(xq, radius, params=params))
        truth = pairs(oracle(XB).range_search(xq, radius, params=params))
        assert len(found.keys() & truth.keys()) >= 0.98 * len(truth) > 0
        assert all(found[pair] < radius + 1e-5 for pair in found.keys() - truth.keys())

    @namings
    @pytest.mark.parametrize("count", [0, 5, 100, 1200, HASHED])
    def test_a_filter_keeps_the_recall_and_lets_nothing_else_through(self, make, ids, count):
        wanted = np.append((np.arange(HASHED) if ids is None else ids)[::-1][:count], 10**7)
        index, true_ids = (filled(make(IP), XB, ids), oracle(XB, ids).search(XQ, 10, params=selecting(wanted))[1])
        for found in (index.search(XQ, 10, params=selecting(wanted))[1], index.search(XQ, 10, allowed=wanted)[1]):
            np.testing.assert_array_equal(found == -1, true_ids == -1)
            assert np.isin(found[found != -1], wanted).all()
            assert not count or recall(found, true_ids) >= 0.98

    def test_removal_after_add_closes_the_gaps(self, make):
        index, truth = filled(make(IP, recall=1), XB), oracle(XB)
        for ids in [0], [5, 5, 2498, 10**6, -3], range(100, 700, 2), []:
            assert index.remove_ids(np.array(ids, np.int64)) == truth.remove_ids(np.array(ids, np.int64))
            assert index.ntotal == truth.ntotal
            assert_same_results(index.search(XQ, 5), truth.search(XQ, 5))
            np.testing.assert_array_equal(index.reconstruct(1000), truth.reconstruct(1000))

    @namings
    def test_removal_takes_a_selector(self, make, ids):
        index, truth = filled(make(IP, recall=1), XB, ids), oracle(XB, ids)
        selector = faiss.IDSelectorRange(50, 200)
        assert index.remove_ids(selector) == truth.remove_ids(selector) > 0
        assert_same_results(index.search(XQ, 5), truth.search(XQ, 5))

    def test_repeated_ids_reconstruct_the_last_and_are_removed_together(self, make):
        index, truth = filled(make(IP, recall=1), XB, IDS % 1000), oracle(XB, IDS % 1000)
        assert_same_results(index.search(XQ, 5), truth.search(XQ, 5))
        np.testing.assert_array_equal(index.reconstruct(13), truth.reconstruct(13))
        assert index.remove_ids(np.array([13])) == truth.remove_ids(np.array([13])) == 3

    def test_an_id_that_is_removed_and_added_again_has_only_its_new_vector(self, make):
        index = filled(make(L2), XB, IDS)
        index.remove_ids(IDS[:1])
        index.add_with_ids(XQ[:1], IDS[:1])
        assert index.search(XQ[:1], 1)[1] == IDS[0]
        assert index.search(XB[:1], 1)[0] > 0
        np.testing.assert_array_equal(index.reconstruct(IDS[0]), XQ[0])

    def test_any_int64_but_minus_one_is_an_id(self, make):
        ids = np.append([2**63 - 1, 2**32 + 1, -(2**63), -2], IDS[4:])
        index = filled(make(L2), XB, ids)
        assert index.search(XB[:4], 1)[1].ravel().tolist() == ids[:4].tolist()
        assert index.search(XB[9], 1, allowed=ids[:1])[1] == 2**63 - 1
        np.testing.assert_array_equal(index.reconstruct(2**63 - 1), XB[0])
        with pytest.raises(ValueError, match="row 1 has the id -1"):
            index.add_with_ids(XB[:2], [1, -1])
        with pytest.raises(ValueError, match="1 ids for 2 vectors"):
            index.add_with_ids(XB[:2], [1])

    def test_add_and_add_with_ids_mix_only_once_the_index_is_empty(self, make):
        index = filled(make(IP), XB[:2])
        with pytest.raises(RuntimeError, match="cannot mix add_with_ids"):
            index.add_with_ids(XB[:1], [7])
        index.remove_ids([0, 1])
        index.add_with_ids(XB[:1], [7])
        with pytest.raises(RuntimeError, match="cannot mix add "):
            index.add(XB[:1])
        assert index.search(XB[0], 2)[1].tolist() == [[7, -1]]

    @namings
    def test_an_unknown_key_is_a_runtime_error(self, make, ids):
        index = filled(make(IP), XB, ids)
        for key in -1, 10**6, 2**40:
            with pytest.raises(RuntimeError, match=f"key {key} not found"):
                index.reconstruct(key)


class TestBothClasses(Contract):
    @pytest.fixture(params=[plain, masked])
    def make(self, request):
        return request.param
