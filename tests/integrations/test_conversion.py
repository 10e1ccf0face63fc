import gc
import io
import pickle

import faiss
import numpy as np
import pytest

import adapter
from tests.index.support import HASHED, IP, L2, D, assert_same_results, filled, masked, oracle, plain, vectors

XB, XQ, IDS = vectors(HASHED), vectors(30, seed=1), np.arange(HASHED)[::-1] * 3 + 1


@pytest.mark.parametrize("metric", [IP, L2])
@pytest.mark.parametrize("ids", [None, IDS], ids=["positions", "ids"])
@pytest.mark.parametrize("mask", [None, masked().mask], ids=["plain", "masked"])
def test_a_flat_index_goes_there_and_back(metric, ids, mask):
    truth = oracle(XB, ids, metric)
    index = adapter.from_faiss(truth, mask, recall=1)
    assert type(index) is type(masked() if mask else plain())
    assert index.remove_ids(np.array([4, 7])) == truth.remove_ids(np.array([4, 7])) == 2
    back = adapter.to_faiss(index)
    assert type(back) is type(truth)
    for each in index, back:
        assert_same_results(each.search(XQ, 5), truth.search(XQ, 5))


@pytest.mark.parametrize(
    ("recipe", "ids"),
    [("HNSW8", None), ("IVF4,Flat", IDS), ("IDMap,IVF4,Flat", IDS), ("IDMap,HNSW8", IDS), ("SQ4,RFlat", None)],
)
def test_an_index_that_holds_whole_vectors_gives_them_with_their_ids(recipe, ids):
    source, ids = faiss.index_factory(D, recipe), None if ids is None else ids[:200]
    source.train(XB)
    index = adapter.from_faiss(filled(source, XB[:200], ids))
    assert_same_results(index.search(XQ, 5), oracle(XB[:200], ids, L2).search(XQ, 5))


@pytest.mark.parametrize("recipe", ["L2norm,Flat", "IDMap,PCA8,L2norm,Flat", "RR32,IDMap2,Flat"])
def test_transforms_come_along_and_outlive_their_source(recipe):
    source = faiss.index_factory(D, recipe, IP)
    source.train(XB)
    expected = filled(source, 3 * XB[:200], IDS[:200] if "IDMap" in recipe else None).search(2 * XQ, 5)
    index = adapter.from_faiss(source)
    del source
    gc.collect()
    assert_same_results(index.search(2 * XQ, 5), expected)
    back = adapter.to_faiss(index)
    del index
    gc.collect()
    assert_same_results(back.search(2 * XQ, 5), expected)


def saved(index):
    adapter.write_index(index, file := io.BytesIO())
    return adapter.read_index(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("again", [lambda i: i, saved, adapter.clone_index, lambda i: pickle.loads(pickle.dumps(i))])
@pytest.mark.parametrize(("n", "ids"), [(0, None), (100, None), (100, IDS[:100])])
@pytest.mark.parametrize("recipe", ["IVF1,Flat", "RR32,IVF1,Flat"])
def test_a_converted_ivf_index_numbers_new_vectors_as_the_original_does(recipe, n, ids, again):
    (theirs := faiss.index_factory(D, recipe)).train(XB)
    ours = again(adapter.from_faiss(filled(theirs, XB[:n], ids)))
    for index in ours, theirs:
        filled(index, XB[100:150]).remove_ids(np.array([3, 110]))
        filled(filled(index, XB[150:160], IDS[150:160]), XB[160:200])
    assert_same_results(ours.search(XB[:200], 3), theirs.search(XB[:200], 3))


def test_an_empty_index_goes_there_and_back():
    back = adapter.to_faiss(adapter.from_faiss(faiss.IndexIDMap(faiss.IndexFlatL2(D))))
    assert (back.d, back.ntotal, back.metric_type) == (D, 0, L2)


def test_what_cannot_be_converted_is_refused_with_the_cause():
    with pytest.raises(TypeError, match=r"original vectors from a faiss\.IndexPQ"):
        adapter.from_faiss(faiss.IndexPQ(D, 4, 4))
    with pytest.raises(ValueError, match="metric must be"):
        adapter.from_faiss(faiss.IndexFlat(D, faiss.METRIC_L1))
    with pytest.raises(ValueError, match="mask takes vectors of width 16, and the index has d=32"):
        adapter.from_faiss(faiss.IndexFlatIP(D), masked(d=16).mask)
    with pytest.raises(TypeError, match="must be a FAISS index"):
        adapter.from_faiss(plain())
    with pytest.raises(TypeError, match="must be an lsh-adapter index"):
        adapter.to_faiss(faiss.IndexFlatIP(D))
    with pytest.raises(ValueError, match="unit length"):
        adapter.to_faiss(filled(masked(L2, rescore=False), 2 * XQ))


@pytest.mark.parametrize(
    ("index", "length"),
    [
        (plain(normalize=True), 5),
        (plain(storage="int8"), 1),
        (masked(L2, rescore=False), 1),
        (masked(rescore=False, normalize=True), 5),
    ],
)
def test_to_faiss_takes_the_same_queries_and_gives_the_same_scores(index, length):
    filled(index, length * XB[:200], IDS[:200])
    assert_same_results(adapter.to_faiss(index).search(length * XQ, 5), index.search(length * XQ, 5))


def test_masked_vectors_of_uneven_length_keep_their_order_by_inner_product():
    index = filled(masked(rescore=False), XB[:200] * np.linspace(1, 3, 200)[:, None])
    np.testing.assert_array_equal(adapter.to_faiss(index).search(XQ, 5)[1], index.search(XQ, 5)[1])
