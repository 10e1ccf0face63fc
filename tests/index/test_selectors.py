import faiss
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.index.support import HASHED, filled, oracle, plain, recall, vectors

XB = vectors(80)
numbers = st.integers(-3, 90) | st.sampled_from([-(2**63), 2**31, 2**32 + 5, 2**63 - 1])
arrays = st.lists(numbers, max_size=30).map(lambda ids: np.array(ids, np.int64))
selectors = st.recursive(
    st.builds(faiss.IDSelectorRange, numbers, numbers)
    | st.builds(faiss.IDSelectorArray, arrays)
    | st.builds(faiss.IDSelectorBatch, arrays)
    | st.builds(faiss.IDSelectorBitmap, st.binary(max_size=12).map(lambda b: np.array(list(b), np.uint8)))
    | st.builds(faiss.IDSelectorAll),
    lambda inner: (
        st.builds(faiss.IDSelectorNot, inner)
        | st.builds(faiss.IDSelectorAnd, inner, inner)
        | st.builds(faiss.IDSelectorOr, inner, inner)
        | st.builds(faiss.IDSelectorXOr, inner, inner)
    ),
    max_leaves=3,
)


def found(index, **options):
    ids = index.search(XB[0], 100, **options)[1]
    return sorted(ids[ids != -1].tolist())


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(selectors, st.booleans(), st.lists(st.integers(0, 70), max_size=6))
def test_a_selector_picks_the_ids_that_it_calls_members(selector, labelled, removed):
    ids = np.append(np.arange(76) % 60, [-2, -(2**63), 2**32 + 5, 2**63 - 1]) if labelled else None
    index, params = filled(plain(), XB, ids), faiss.SearchParameters(sel=selector)
    for change in (
        lambda: None,
        lambda: index.remove_ids(removed),
        lambda: filled(index, XB[:3], [85, 2, 85] if labelled else None),
    ):
        change()
        members = [id for id in found(index) if selector.is_member(id)]
        assert found(index, params=params) == members
        assert sorted(index.range_search(XB[0], -2, params=params)[2]) == members
    assert index.remove_ids(selector) == len(members)


@pytest.mark.parametrize("spread", [1, 3, 2**50], ids=["consecutive", "dense", "sparse"])
@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize("n_allowed", [0, 9, 20, 900])
def test_allowed_ids_in_any_order_pick_what_faiss_picks(spread, repeats, n_allowed):
    rng, x = np.random.default_rng(n_allowed), vectors(2000)
    ids = (rng.choice(2000, 2000, replace=repeats) * 2 - 1000) * spread
    ours, theirs = plain(), faiss.IndexIDMap(faiss.IndexFlatIP(x.shape[1]))
    for change in (
        lambda index: index.add_with_ids(x[:1900], ids[:1900]),
        lambda index: index.remove_ids(ids[5:40]),
        lambda index: index.add_with_ids(x[1900:], ids[1900:]),
    ):
        assert change(ours) == change(theirs)
        picked = ids[np.sort(rng.choice(2000, n_allowed, replace=False))]
        unknown = np.r_[picked, picked[:3], -(2**63), 2**63 - 1, 1]
        for allowed in picked, np.sort(picked), rng.permutation(picked), unknown, np.sort(unknown):
            params = faiss.SearchParameters(sel=faiss.IDSelectorBatch(allowed))
            expected = theirs.range_search(x[:1], -2, params=params)[2]
            np.testing.assert_array_equal(ours.range_search(x[:1], -2, allowed=allowed)[2], expected)


@pytest.mark.parametrize("allowed", [range(3, 9), range(3, 9, 2), range(9, 3), range(-5, 2**70)])
def test_a_range_allows_its_members(allowed):
    for ids in None, np.arange(80):
        assert found(filled(plain(), XB, ids), allowed=allowed) == [id for id in range(80) if id in allowed]


def test_a_callback_is_asked_about_each_id_and_may_fail():
    index = filled(plain(), XB, np.arange(80) * 2)
    thirtieths, failing = (faiss.PyCallbackIDSelector(f) for f in (lambda id: id % 60 == 0, lambda id: 1 / id))
    assert found(index, params=faiss.SearchParameters(sel=thirtieths)) == [0, 60, 120]
    with pytest.raises((ZeroDivisionError, RuntimeError)):
        index.remove_ids(failing)
    assert index.ntotal == 80


def test_a_selector_and_an_array_both_apply():
    params = faiss.SearchParameters(sel=faiss.IDSelectorRange(10, 20))
    assert found(filled(plain(), XB), params=params, allowed={5, 12, 19, 20}) == [12, 19]


def test_a_selector_that_changes_between_searches_is_read_again():
    index, bitmap, span = filled(plain(), XB), np.array([1], np.uint8), faiss.IDSelectorRange(20, 21)
    either = faiss.IDSelectorOr(faiss.IDSelectorBitmap(bitmap), span)
    params = faiss.SearchParameters(sel=either)
    assert found(index, params=params) == [0, 20]
    bitmap[0], span.imax = 2, 22
    assert found(index, params=params) == [1, 20, 21]
    either.rhs = other = faiss.IDSelectorRange(30, 31)
    assert found(index, params=params) == [1, 30]
    params.sel = other
    assert found(index, params=params) == [30]
    params.sel = None
    assert found(index, params=params) == list(range(80))


def test_one_selector_serves_several_indexes():
    params = faiss.SearchParametersIVF(sel=faiss.IDSelectorBatch([1, 101]))
    first, second = filled(plain(), XB), filled(plain(), XB, np.arange(80) + 50)
    assert [found(index, params=params) for index in (first, second, first)] == [[1], [101], [1]]


@pytest.mark.parametrize("share", [0.05, 0.3, 0.9])
def test_a_filter_that_leaves_only_far_rows_keeps_the_recall(share):
    xb, xq = vectors(4 * HASHED), vectors(300, seed=1)
    xq, far = xq[np.argsort(xq[:, 0])[-60:]], np.argsort(xb[:, 0])[: int(share * len(xb))]
    index, truth, params = (filled(plain(), xb), oracle(xb), faiss.SearchParameters(sel=faiss.IDSelectorBatch(far)))
    for each in index, truth:
        each.remove_ids(np.array([len(xb) - 5]))
    true_ids = truth.search(xq, 10, params=params)[1]
    assert recall(index.search(xq, 10, params=params)[1], true_ids) >= 0.98
    assert recall(np.vstack([index.search(q, 10, allowed=far)[1] for q in xq]), true_ids) >= 0.98


def test_what_is_not_a_filter_is_refused():
    index = filled(plain(), XB)
    with pytest.raises(ValueError, match="pass ids as allowed="):
        index.search(XB, 1, params=[1, 2])
    with pytest.raises(ValueError, match="integers"):
        index.search(XB, 1, allowed=np.ones(80, bool))
