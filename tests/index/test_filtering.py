import gc
import weakref

import faiss
import numpy as np
import pytest

from adapter.index import filtering
from tests.index.support import filled, plain, vectors

XB = vectors(40)


def found(index, **options):
    ids = index.search(XB[0], 40, **options)[1]
    return sorted(ids[ids != -1].tolist())


def by(selector):
    return {"params": faiss.SearchParameters(sel=selector)}


@pytest.mark.parametrize(
    "options",
    [
        {"allowed": [1, 2]},
        by(faiss.IDSelectorRange(1, 3)),
        by(faiss.IDSelectorBatch(np.array([1, 2]))),
        by(faiss.IDSelectorBitmap(np.array([6], np.uint8))),
    ],
)
def test_a_filter_is_prepared_once_for_each_state_of_the_index(options, monkeypatch):
    index, calls, selected_rows = filled(plain(), XB, np.arange(40)), [], filtering.selected_rows
    monkeypatch.setattr(filtering, "selected_rows", lambda *given: calls.append(1) or selected_rows(*given))
    assert found(index, **options) == found(index, **options) == [1, 2] and len(calls) == 1
    index.remove_ids([1])
    assert found(index, **options) == found(index, **options) == [2] and len(calls) == 2


def test_a_filter_that_is_changed_in_place_is_read_again():
    index, ids, bitmap, span = (
        filled(plain(), XB),
        np.array([1, 2]),
        np.array([6], np.uint8),
        faiss.IDSelectorRange(1, 3),
    )
    filters = {"allowed": ids}, by(faiss.IDSelectorBitmap(bitmap)), by(span)
    assert [found(index, **options) for options in filters] == [[1, 2]] * 3
    ids[1], bitmap[0], span.imax = 1, 2, 2
    assert [found(index, **options) for options in filters] == [[1]] * 3


def test_ids_and_a_bitmap_with_the_same_bytes_are_told_apart():
    index, ids = filled(plain(), XB), np.array([5])
    assert found(index, allowed=ids) == [5]
    assert found(index, **by(faiss.IDSelectorBitmap(ids.view(np.uint8)))) == [0, 2]


def test_a_remembered_filter_does_not_keep_an_index_alive():
    index = filled(plain(), vectors(20_000))
    index.search(XB, 5, allowed=np.arange(19_000))
    data = weakref.ref(index._state.store.data)
    del index
    gc.collect()
    assert data() is None
