import copy

import faiss
import numpy as np
import pytest

import adapter
from tests.index.support import HASHED, L2, D, assert_same_results, filled, flat, pairs, plain, vectors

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
