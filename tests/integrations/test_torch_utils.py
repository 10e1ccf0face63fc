"""Importing `faiss.contrib.torch_utils` changes FAISS for good, so this runs in a process of its own."""

import numpy as np
import pytest

import adapter
from tests.index.support import D, filled, flat, in_child, plain, vectors

XB, XQ = vectors(50), vectors(4, seed=1)


def results(index, torch):
    for array in np.asarray, torch.tensor:
        scores, ids, found = (
            array(np.zeros(shape, dtype)) for shape, dtype in [((4, 3), "f4"), ((4, 3), "i8"), ((4, 3, D), "f4")]
        )
        assert index.search(array(XQ), 3, scores, ids)[1] is ids
        yield from (scores + 0, ids + 0)
        assert index.search_and_reconstruct(array(XB[:4]), 3, scores, ids, found)[2] is found
        yield from (scores, ids, found, index.assign(array(XQ), 2), index.reconstruct(3, array(XB[0].copy())))
        yield index.reconstruct_n(1, 4, array(XQ.copy()))
    yield from (index.reconstruct(3), index.reconstruct_n(1, 2), index.reconstruct_n(), index.reconstruct_batch([3, 1]))


def compare_with_faiss():
    import faiss.contrib.torch_utils
    import torch

    adapter.patch_faiss()
    for wrap, ids in [
        (lambda index: index, None),
        (faiss.IndexIDMap2, np.arange(50)[::-1].copy()),
        (lambda index: faiss.IndexPreTransform(faiss.RemapDimensionsTransform(D, D), index), None),
    ]:
        theirs = filled(wrap(flat()), XB, ids)
        with adapter.replace_faiss():
            replaced = filled(wrap(flat()), XB, ids)
        for ours in filled(wrap(plain()), XB, ids), adapter.from_faiss(theirs), replaced:
            for a, b in zip(results(ours, torch), results(theirs, torch), strict=True):
                assert type(a) is type(b)
                np.testing.assert_allclose(np.asarray(a), np.asarray(b), atol=1e-5, strict=True)


def test_outputs_by_position_and_tensors_from_reconstruct_are_as_in_faiss():
    pytest.importorskip("torch")
    in_child(compare_with_faiss, method="spawn")
