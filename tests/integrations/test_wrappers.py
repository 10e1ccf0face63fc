import copy
import pickle

import faiss
import numpy as np
import pytest

import adapter
from tests.index.support import (
    HASHED,
    L2,
    D,
    assert_identical,
    assert_same_results,
    filled,
    flat,
    masked,
    pairs,
    plain,
    vectors,
)

XB, XQ, IDS = vectors(HASHED), vectors(30, seed=1), np.arange(HASHED) * 3 + 1


@pytest.fixture(autouse=True)
def _patched():
    with adapter.patch_faiss():
        yield


@pytest.mark.parametrize("cls", [faiss.IndexIDMap, faiss.IndexIDMap2])
def test_an_id_map_behaves_as_around_a_flat_index(cls):
    ours, theirs = cls(inner := plain()), cls(flat())
    ours.recall = 1
    for index, other in (ours, plain()), (theirs, flat()):
        assert isinstance(index, cls)
        filled(index, XB[:100], IDS[:100]).merge_from(filled(cls(other), XB[100:], IDS[100:]))
        assert index.remove_ids(IDS[:9]) == 9
        assert (index.d, index.ntotal, index.is_trained, index.metric_type) == (D, index.index.ntotal, True, 0)
        with pytest.raises(RuntimeError, match="add does not make sense"):
            index.add(XB)
        with pytest.raises(RuntimeError, match="must be empty"):
            cls(index.index)
        with pytest.raises(AttributeError):
            index.recal = 1
    assert (ours.index, inner.recall) == (inner, 1)
    np.testing.assert_array_equal(faiss.vector_to_array(ours.id_map), faiss.vector_to_array(theirs.id_map))
    assert_same_results(ours.search(XQ, 5), theirs.search(XQ, 5))


def reversing(index):
    order = np.arange(D, dtype=np.int32)[::-1].copy()
    return faiss.IndexPreTransform(faiss.RemapDimensionsTransform(D, D, faiss.swig_ptr(order)), index)


def rotating(index):
    (rotation := faiss.RandomRotationMatrix(D, D)).init(1)
    return faiss.IndexPreTransform(rotation, index)


COPIES = {
    "itself": lambda index: index,
    "saved": lambda index: faiss.deserialize_index(faiss.serialize_index(index)),
    "pickled": lambda index: pickle.loads(pickle.dumps(index)),
    "cloned": lambda index: faiss.clone_index(index),
    "there and back": lambda index: adapter.from_faiss(adapter.to_faiss(index), recall=1),
}


@pytest.mark.parametrize("way", COPIES)
@pytest.mark.parametrize("between", [lambda index: index, reversing], ids=["directly", "behind a transform"])
@pytest.mark.parametrize("make", [plain, masked])
def test_the_inner_index_of_an_id_map_answers_in_positions(make, between, way):
    ids = np.random.default_rng(0).permutation(HASHED)
    ours, theirs = (faiss.IndexIDMap2(between(index)) for index in (make(recall=1), flat()))
    params = faiss.SearchParameters(sel=faiss.IDSelectorBatch(np.arange(900)))
    for change in (
        lambda index: index.add_with_ids(XB[:3], ids[:3]),
        lambda index: index.add_with_ids(XB[3:-9], ids[3:-9]),
        lambda index: index.remove_ids(ids[1:20]),
        lambda index: index.add_with_ids(XB[-9:], ids[-9:]),
        lambda index: index.remove_ids(ids[100:900]),
    ):
        assert change(ours) == change(theirs)
        ours = COPIES[way](ours)
        assert_identical(
            *([faiss.vector_to_array(i.id_map), i.index.reconstruct_n(0, i.ntotal)] for i in (ours, theirs))
        )
        for a, b in (ours, theirs), (ours.index, theirs.index), (COPIES[way](ours.index), theirs.index):
            assert_same_results(a.search(XQ, 3), b.search(XQ, 3))
            assert_same_results(a.search(XQ, 3, params=params), b.search(XQ, 3, params=params))


def test_the_inner_index_is_changed_only_through_its_id_map():
    wrapper = filled(faiss.IndexIDMap(inner := plain()), XB[:3], [2, 0, 1])
    for change in lambda: inner.add(XB), lambda: inner.remove_ids([0]), lambda: inner.add_with_ids(XB, IDS):
        with pytest.raises(RuntimeError, match="inside an IndexIDMap"):
            change()
    with pytest.raises(RuntimeError, match="another index"):
        inner.merge_from(wrapper)
    assert (wrapper.ids.tolist(), inner.ids.tolist()) == ([2, 0, 1], [0, 1, 2])
    assert filled(copy.copy(inner), XB[:1]).ntotal == 4
    del wrapper
    assert filled(inner, XB[:1]).ids.tolist() == [0, 1, 2, 3]


def test_an_id_map_takes_over_the_ids_of_a_filled_index_and_gives_them_to_a_merge():
    wrapper, bare = faiss.IndexIDMap2(filled(plain(), XB[:3], [2, 0, 1])), plain()
    assert (wrapper.assign(XB[0]), wrapper.index.assign(XB[0])) == (2, 0)
    bare.merge_from(wrapper)
    assert (bare.ids.tolist(), wrapper.ntotal) == ([2, 0, 1], 0)
    with pytest.raises(RuntimeError, match="need ids"):
        wrapper.merge_from(filled(flat(), XB[:1]))


@pytest.mark.parametrize(("wrap", "ids"), [(faiss.IndexIDMap, IDS[:200]), (rotating, None)])
def test_a_wrapper_merges_from_its_namesake_in_faiss(wrap, ids):
    ours, theirs = wrap(plain()), wrap(flat())
    for index in ours, theirs:
        index.merge_from(other := filled(wrap(flat()), XB[:200], ids))
        assert (index.ntotal, other.index.ntotal) == (200, 0)
    assert_same_results(ours.search(XQ, 5), theirs.search(XQ, 5))


def test_a_pre_transform_behaves_as_around_a_flat_index():
    ours, theirs = (faiss.IndexPreTransform(faiss.PCAMatrix(D, 12), i) for i in (plain(L2, 12, recall=1), flat(L2, 12)))
    for index in ours, theirs:
        index.prepend_transform(faiss.CenteringTransform(D))
        assert isinstance(index, faiss.IndexPreTransform)
        assert (index.d, index.is_trained, index.chain.size()) == (D, False, 2)
        with pytest.raises(RuntimeError):
            index.add(XB)
        index.train(XB)
        filled(index, XB).remove_ids(np.array([5]))
    ours.merge_from(copy.copy(ours))
    assert ours.remove_ids(np.arange(HASHED - 1, 2 * HASHED)) == ours.ntotal == theirs.ntotal
    assert_same_results(ours.search(XQ, 5), theirs.search(XQ, 5))
    assert pairs(ours.range_search(XQ, 0.2)) == pytest.approx(pairs(theirs.range_search(XQ, 0.2)), abs=1e-5)
    for call in (
        lambda index: index.reconstruct(7),
        lambda index: index.reconstruct_n(3, 4),
        lambda index: index.reconstruct_batch([9, 1]),
        lambda index: index.search_and_reconstruct(XQ, 2)[2],
        lambda index: index.assign(XQ, 1),
    ):
        np.testing.assert_allclose(call(ours), call(theirs), atol=1e-5, strict=True)
    with pytest.raises(RuntimeError, match="equal IndexPreTransform"):
        ours.merge_from(faiss.IndexPreTransform(faiss.RemapDimensionsTransform(D, 12), plain(L2, 12)))


def test_code_in_cpp_refuses_a_wrapper_and_never_skips_it():
    wrapper = faiss.IndexIDMap2(plain())
    for call in faiss.IndexRefineFlat, faiss.IndexShards(D).add_shard, lambda index: index.sa_code_size():
        with pytest.raises(TypeError):
            call(wrapper)
