"""The tables of a replaced index follow every change, and are built only where they pay."""

import faiss
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import adapter
from adapter.integrations.replacement import follower
from tests.index.support import HASHED, L2, D, assert_same_results, filled, oracle, recall, vectors
from tests.integrations.replacement.support import has_tables, is_replaced, made

XB, XQ = vectors(HASHED), vectors(30, seed=1)
STEPS = st.lists(
    st.tuples(
        st.sampled_from(["add", "add", "remove", "remove", "remove a range", "merge", "give away", "refill", "load"]),
        st.sampled_from([1, 100, 1500]),
        st.booleans(),
    ),
    max_size=6,
)


def emptied(index):
    (clone := faiss.clone_index(index)).reset()
    return clone


def changed(index, kind, step, count, seed):
    """The index after one step of a program."""

    def add(target, count):
        ids = seed * 10_000 + np.arange(count) if "IDMap" in kind or ("IVF" in kind and seed % 2) else None
        return filled(target, vectors(count, seed), ids)

    if step == "refill":
        count = index.ntotal
        index.reset()
    if step in ("add", "refill"):
        add(index, count)
    elif step == "load":
        return faiss.deserialize_index(faiss.serialize_index(index))
    elif "HNSW" in kind:  # FAISS can neither remove from it nor merge it
        pass
    elif step == "remove":
        index.remove_ids(np.random.default_rng(seed).integers(HASHED, size=count))
    elif step == "remove a range":
        index.remove_ids(faiss.IDSelectorRange(50, 50 + count))
    elif step == "merge":
        index.merge_from(add(emptied(index), count), 0)
    else:
        emptied(index).merge_from(index, 0)
    return index


@pytest.mark.parametrize("kind", ["Flat", "IDMap2,Flat", "IVF8,Flat", "IDMap2,HNSW8"])
@settings(max_examples=8, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(steps=STEPS, eager=st.booleans())
def test_any_program_finds_what_it_would_with_faiss_searching_exhaustively(kind, through_the_tables, steps, eager):
    theirs, ours = made(kind.replace("HNSW8", "Flat"), L2), None
    params = faiss.SearchParametersIVF(nprobe=8) if "IVF" in kind else None
    for seed, (step, count, searches) in enumerate([("add", HASHED, True), *steps, ("add", 1, True)]):
        theirs = changed(theirs, kind, step, count, seed)
        with adapter.replace_faiss(eager=eager):
            ours = changed(ours or made(kind, L2), kind, step, count, seed)
        if not theirs.ntotal:  # which FAISS 1.12 answers with uninitialised memory
            assert (ours.search(XQ, 5)[1] == -1).all()
        elif searches:
            queries = np.vstack([XQ, vectors(count, seed)[:10]])
            truth = theirs.search(queries, 5, params=params)
            assert recall(ours.search(queries, 5)[1], truth[1]) > 0.93
            assert_same_results(ours.search(queries, 5, recall=1), truth)
        assert is_replaced(ours) and ours.ntotal == theirs.ntotal


def test_a_flat_index_is_scanned_until_tables_would_have_paid_and_is_never_copied():
    with adapter.replace_faiss():
        index = filled(faiss.IndexFlatL2(D), XB)
    for _ in range(follower._BUILD // len(XQ)):
        index.search(XQ, 5)
    assert not has_tables(index)
    index.search(XQ, 5)
    filled(index, XQ).search(XQ, 5)
    assert has_tables(index)
    assert index._follower._state.store.data.ctypes.data == int(index._plain.get_xb())


def test_no_tables_are_built_for_an_index_that_is_refilled_between_searches_or_searched_exactly():
    with adapter.replace_faiss():
        index = faiss.IndexFlatL2(D)
    for _ in range(3):
        index.reset()
        filled(index, XB).search(XB[: follower._BUILD // 2], 1)
        assert not has_tables(index)
    index.recall = 1
    index.search(np.vstack([XB, XB]), 1)
    assert not has_tables(index)


@pytest.mark.parametrize("kind", ["IVF8,Flat", "HNSW8"])
def test_ivf_and_hnsw_get_tables_at_the_first_search_unless_they_were_loaded_or_reset(kind):
    with adapter.replace_faiss():
        loaded = faiss.deserialize_index(faiss.serialize_index(index := filled(made(kind, L2), XB)))
    for each in index, loaded:
        each.search(XQ, 5)
    assert has_tables(index) and not has_tables(loaded)
    index.reset()
    filled(index, XB).search(XQ, 5)
    assert not has_tables(index)


@pytest.mark.parametrize("kind", ["Flat", "IDMap2,Flat", "IVF8,Flat"])
def test_small_changes_keep_the_tables(kind, monkeypatch, through_the_tables):
    theirs = changed(made(kind, L2), kind, "add", HASHED, 0)
    params = faiss.SearchParametersIVF(nprobe=8) if "IVF" in kind else None
    with adapter.replace_faiss(eager=True):
        (index := faiss.clone_index(theirs)).search(XQ, 5)
    monkeypatch.delattr(follower, "fresh_state")
    for seed, step in enumerate(["add", "remove", "add", "remove a range"], 1):
        found, truth = (changed(each, kind, step, 70, seed).search(XQ, 5, params=params)[1] for each in (index, theirs))
        assert recall(found, truth) > 0.95
    assert has_tables(index)


@pytest.mark.parametrize("dtype", [np.uint64, str])
@pytest.mark.parametrize("kind", ["IVF8,Flat", "IDMap2,Flat"])
def test_ids_are_cast_as_faiss_casts_them(kind, dtype):
    ids = (np.arange(len(XQ)) + np.iinfo(np.int64).min).astype(dtype)
    with adapter.replace_faiss(eager=True):
        (index := filled(made(kind, L2), XB, np.arange(HASHED))).search(XQ, 5)
    index.add_with_ids(XQ, ids)
    assert index.remove_ids(ids[:5]) == 5 and has_tables(index)
    found = index.search(XQ, 1)[1].ravel()
    assert (found[:5] >= 0).all() and (found[5:] == ids[5:].astype(np.int64)).all()


@pytest.mark.parametrize("rows", [0, HASHED])
def test_an_ivf_index_numbers_on_past_the_rows_with_nan_that_it_dropped(rows):
    def program():
        index = filled(filled(made("IVF8,Flat", L2), XB[:rows]), np.full((2, D), np.nan, np.float32))
        index.search(XQ, 1)
        return filled(index, XQ).search(XQ, 1)[1]

    with adapter.replace_faiss():
        ours = program()
    np.testing.assert_array_equal(ours, program())


def test_an_ivf_index_without_tables_is_copied_again_only_when_half_of_it_is_removed():
    with adapter.replace_faiss(recall=1):
        (index := filled(made("IVF8,Flat", L2), XB)).search(XQ, 5)
    for gone, rows in (10, HASHED), (100, HASHED), (HASHED - 100, 100):
        index.remove_ids(np.arange(gone))
        assert_same_results(index.search(XB[:20], 5), oracle(XB[gone:], np.arange(gone, HASHED), L2).search(XB[:20], 5))
        assert len(index._follower._state.store.data) == rows


def test_updated_vectors_and_rewritten_ids_are_seen():
    with adapter.replace_faiss(eager=True):
        ivf, mapped = filled(made("IVF8,Flat", L2), XB), filled(made("IDMap,Flat", L2), XB, np.arange(HASHED))
    ivf.make_direct_map()
    id_map = mapped.id_map
    assert ivf.search(XB[:1], 1)[1] == mapped.search(XB[:1], 1)[1] == 0
    ivf.update_vectors(np.array([7]), XQ[:1])
    faiss.copy_array_to_vector(np.arange(HASHED) + 5, id_map)
    assert (ivf.search(XQ[:1], 1)[1], mapped.search(XB[:1], 1)[1]) == (7, 5)
    assert has_tables(ivf) and has_tables(mapped)


def test_nan_that_is_added_after_the_tables_are_built_is_never_found():
    with adapter.replace_faiss(eager=True):
        index = filled(faiss.IndexFlatL2(D), XB)
    index.search(XQ, 5)
    index.add(np.full((100, D), np.nan, np.float32))
    assert_same_results(index.search(XQ, 5), oracle(XB, metric=L2).search(XQ, 5))
