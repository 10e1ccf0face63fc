"""The rest of FAISS's interface, on both classes, and what changes must leave intact."""

import sys

import faiss
import numpy as np
import pytest

import adapter
from adapter.lsh.kinds import KINDS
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
    plain,
    recall,
    vectors,
)

XB, XQ = vectors(HASHED), vectors(40, seed=1)

both = pytest.mark.parametrize("make", [plain, masked])


@both
def test_train_checks_its_input_and_stores_nothing(make):
    index = make()
    index.train(XB)
    assert index.ntotal == 0
    with pytest.raises(ValueError, match="shape"):
        index.train(XB[:, 1:])


@both
def test_assign_gives_the_ids_of_search(make):
    assert_identical([filled(make(recall=1), XB).assign(XQ, 2)], [oracle(XB).assign(XQ, 2)])


@both
@pytest.mark.parametrize("n", [3, HASHED])
def test_search_and_reconstruct_pads_with_nan(make, n):
    *result, found = filled(make(recall=1), XB[:n]).search_and_reconstruct(XQ, 5)
    *truth, true_vectors = oracle(XB[:n]).search_and_reconstruct(XQ, 5)
    assert_same_results(result, truth)
    np.testing.assert_array_equal(found, true_vectors, strict=True)


@both
def test_reconstruction_gives_copies_of_whole_vectors(make):
    index, truth = filled(make(), XB), oracle(XB)
    for each in index, truth:
        each.remove_ids(np.array([3, 900]))
    for name, *arguments in [
        ("reconstruct", 3),
        ("reconstruct_n", 2, 5),
        ("reconstruct_n", 7, 0),
        ("reconstruct_n",),
        ("reconstruct_n", 2000),
        ("reconstruct_batch", np.array([950, 0, 950])),
    ]:
        getattr(index, name)(*arguments)[:] = 0
        assert_identical([getattr(index, name)(*arguments)], [getattr(truth, name)(*arguments)])
    out = np.empty(D, np.float32)
    assert index.reconstruct(np.int32(0), out) is out
    np.testing.assert_array_equal(out, XB[0])
    for call in lambda: index.reconstruct_n(2490, 9), lambda: index.reconstruct_batch([0, 2498]):
        with pytest.raises(RuntimeError, match="key 2498 not found"):
            call()


def test_without_rescoring_dropped_dimensions_come_back_as_zeros_as_behind_a_faiss_transform():
    index = filled(masked(rescore=False, recall=1), XB)
    truth = filled(index.mask.to_faiss(faiss.IndexFlatIP(index.mask.d_out)), XB)
    assert index.d == truth.d == D
    np.testing.assert_allclose(index.reconstruct(4), truth.reconstruct(4), atol=1e-6)
    assert not index.reconstruct(4)[index.mask.dropped].any()
    assert_same_results(index.search(XQ, 5), truth.search(XQ, 5))


@both
@pytest.mark.parametrize(("ids", "add_id"), [(None, 0), (np.arange(HASHED) * 2, 1)])
def test_merge_from_moves_everything_and_empties_the_other(make, ids, add_id):
    halves = [(XB[s], None if ids is None else ids[s]) for s in (slice(300), slice(300, None))]
    ours, theirs = [filled(make(recall=1), *half) for half in halves], [oracle(*half) for half in halves]
    for first, second in ours, theirs:
        second.remove_ids(np.array([700]))
        first.merge_from(second, add_id)
        assert (first.ntotal, second.ntotal) == (HASHED - 1, 0)
    assert_same_results(ours[0].search(XQ, 5), theirs[0].search(XQ, 5))


def test_a_bad_merge_is_a_runtime_error_that_loses_nothing():
    index = filled(plain(), XB[:5])
    for other, cause in [
        (filled(plain(L2), XB[:2]), "metric_type"),
        (filled(plain(d=4), XB[:2, :4]), "d is 32 here and 4 there"),
        (filled(plain(), XB[:2], [8, 9]), "cannot mix"),
        (filled(masked(rescore=False), XB[:2]), "same mask"),
        (oracle(XB[:2], metric=L2), "metric_type"),
        (oracle(XB[:2], np.array([8, 9])), "cannot mix"),
        (filled(faiss.index_factory(D, "SQfp16", IP), XB[:2]), "original vectors from a faiss.IndexScalarQuantizer"),
        (filled(faiss.index_factory(D, "L2norm,Flat", IP), XB[:2]), "faiss.IndexPreTransform"),
    ]:
        with pytest.raises(RuntimeError, match=cause):
            index.merge_from(other)
        assert (index.ntotal, other.ntotal) == (5, 2)
    with pytest.raises(RuntimeError, match="another"):
        index.merge_from(index)


@both
@pytest.mark.parametrize(("ids", "add_id"), [(None, 0), (np.arange(HASHED) * 2, 1)])
def test_merge_from_takes_an_index_of_faiss(make, ids, add_id):
    first, second = ((XB[s], None if ids is None else ids[s]) for s in (slice(300), slice(300, None)))
    ours, theirs = filled(make(recall=1), *first), oracle(*first)
    for index in ours, theirs:
        index.check_compatible_for_merge(other := oracle(*second))
        index.merge_from(other, add_id)
        assert (index.ntotal, other.ntotal) == (HASHED, 0)
    assert_same_results(ours.search(XQ, 5), theirs.search(XQ, 5))


@pytest.mark.parametrize("recipe", ["Flat", "HNSW8", "L2norm,Flat"])
def test_vectors_merged_from_faiss_are_scaled_and_masked_as_if_added(recipe):
    merged, added = (masked(rescore=False, normalize=True) for _ in range(2))
    merged.merge_from(filled(faiss.index_factory(D, recipe, IP), 3 * XB[:50]))
    assert_same_results(merged.search(XQ, 5), filled(added, 3 * XB[:50]).search(XQ, 5))


def test_a_merge_of_vectors_that_cannot_be_scored_leaves_them_with_faiss():
    index, other = plain(), oracle(np.full((2, D), np.nan, np.float32))
    with pytest.raises(ValueError, match="NaN"):
        index.merge_from(other)
    assert (index.ntotal, other.ntotal) == (0, 2)


@both
def test_an_index_lists_its_ids_as_an_id_map_does(make):
    ids = np.array([2, 0, 1, 7, 0])
    ours, theirs, by_position = filled(make(), XB[:5], ids), oracle(XB[:5], ids), filled(make(), XB[:5])
    for index in ours, theirs, by_position:
        index.remove_ids(np.array([1]))
    ours.ids[:] = 9
    assert_identical([ours.ids, faiss.vector_to_array(ours.id_map)], [faiss.vector_to_array(theirs.id_map)] * 2)
    assert (by_position.ids.tolist(), hasattr(by_position, "id_map"), make().ids.size) == ([0, 1, 2, 3], False, 0)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, object])
def test_ids_and_vectors_as_pandas_gives_them_are_taken_as_by_faiss(dtype):
    x, ids = XB[:50].astype(object), (np.arange(50) * 3).astype(dtype)
    ours, theirs = filled(plain(), x, ids), oracle(x, ids)
    assert ours.remove_ids(ids[:9]) == theirs.remove_ids(ids[:9]) == 9
    assert_same_results(ours.search(x, 5), theirs.search(x, 5))
    assert_identical([ours.reconstruct_batch(ids[9:])], [theirs.reconstruct_batch(ids[9:])])


@both
def test_reset_empties_the_index(make):
    index = filled(make(), XB, np.arange(HASHED) + 5)
    index.reset()
    assert (index.ntotal, index.nbytes) == (0, 0)
    assert_same_results(filled(index, XQ).search(XQ, 3), oracle(XQ).search(XQ, 3))


@both
def test_tensors_in_give_tensors_out(make):
    torch = pytest.importorskip("torch")
    xb, xq = torch.tensor(XB, requires_grad=True), torch.tensor(XQ)
    index = filled(make(), xb, torch.arange(HASHED))
    for call in (
        lambda x: index.search(x, 3, allowed=torch.arange(900)),
        lambda x: index.search_and_reconstruct(x, 3),
        lambda x: index.range_search(x, 0.9),
    ):
        for tensor, array in zip(call(xq), call(XQ), strict=True):
            assert isinstance(tensor, torch.Tensor)
            np.testing.assert_array_equal(tensor.numpy(), array)
    assert torch.equal(index.reconstruct_batch(torch.tensor([4])), xb[4:5])
    index.search(xq.bfloat16(), 1, D=(scores := torch.zeros(40, 1)))
    assert scores.min() > 0.5


def test_a_filter_that_allows_5_of_100_000_gives_those_5_in_order():
    xb, wanted = vectors(100_000, d=8), np.array([99_999, 3, 50_000, 77, 12_345])
    params = faiss.SearchParameters(sel=faiss.IDSelectorBatch(wanted))
    found = filled(plain(d=8), xb).search(xb[:9], 10, params=params)
    assert_same_results(found, oracle(xb).search(xb[:9], 10, params=params))
    assert (np.sort(found[1][:, :5]) == np.sort(wanted)).all()


def interrupted(call, error, after):
    """Raise `error` from within the library's `after`th function call. Return how many there were."""
    calls = 0

    def trace(frame, event, argument):
        nonlocal calls
        calls += frame.f_globals["__name__"].startswith("adapter.") and frame.f_code.co_name[0] != "<"
        if calls == after:
            raise error

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        call()
    finally:
        sys.settrace(previous)
    return calls


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
@pytest.mark.parametrize("n", [1, 200, HASHED], ids=["appending", "hashing", "refitting"])
def test_an_interrupted_add_leaves_the_index_as_it_was(error, n, monkeypatch):
    monkeypatch.setattr(adapter.threads, "_count", 1)  # so that this thread makes the same calls each time
    monkeypatch.setattr(adapter.threads, "_PART_SECONDS", 1e9)  # and in parts that do not follow the clock
    index = filled(filled(plain(), XB, np.arange(HASHED)), XQ, np.arange(40))
    untouched, trial, new, ids = (adapter.clone_index(index), adapter.clone_index(index), vectors(n, 2), [9] * n)
    calls = interrupted(lambda: trial.add_with_ids(new, ids), error, -1)
    for after in np.unique(np.linspace(1, 0.9 * calls, 12).astype(int)):
        with pytest.raises(error):
            interrupted(lambda: index.add_with_ids(new, ids), error, after)
        assert index.ntotal == HASHED + 40
        assert_identical(index.search(new[:50], 5), untouched.search(new[:50], 5))
    other = vectors(100, 3), np.arange(100)
    assert_identical(filled(index, *other).search(XQ, 5), filled(untouched, *other).search(XQ, 5))


def test_replacing_a_tenth_100_times_leaves_the_size_work_and_recall_of_a_fresh_index():
    index, truth, xq = filled(plain(), XB), oracle(XB), vectors(200, seed=1)
    for turn in range(100):
        for each in index, truth:
            each.add(vectors(HASHED // 10, seed=turn + 2))
            each.remove_ids(np.random.default_rng(turn).choice(HASHED, HASHED // 10, replace=False))
    fresh = filled(plain(), truth.reconstruct_n())
    assert index.ntotal == HASHED
    assert index.nbytes < 1.5 * fresh.nbytes
    assert sum(map(len, index.candidates(xq))) < 1.5 * sum(map(len, fresh.candidates(xq)))
    assert recall(index.search(xq, 10)[1], truth.search(xq, 10)[1]) >= 0.98


def test_100_000_single_adds_fit_and_copy_each_row_a_few_times(monkeypatch):
    index, xb, fitted, copied, build = plain(L2, d=8), vectors(100_000, d=8), [], 0, KINDS["fitted"].build
    monkeypatch.setattr(KINDS["fitted"], "build", lambda s, r: fitted.append(len(s.data)) or build(s, r))
    for row, x in enumerate(xb[:, None]):
        before = index._state.store.data
        index.add(x)
        copied += 0 if np.may_share_memory(before, index._state.store.data) else row
        assert copied <= 10 * row + 1000
        assert row % 10 or index.search(x, 1)[1] == row
    assert 0 < sum(fitted) <= 5 * len(xb)


def test_the_metrics_are_those_of_faiss():
    assert (adapter.METRIC_INNER_PRODUCT, adapter.METRIC_L2) == (IP, L2)
