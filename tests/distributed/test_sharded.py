"""A sharded index answers as a single one does."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import faiss
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapter import audit
from adapter.distributed import ShardedIndex
from tests.distributed.support import XB, XQ, assert_alike, node_of
from tests.index.support import (
    HASHED,
    IP,
    L2,
    assert_identical,
    filled,
    flat,
    masked,
    oracle,
    plain,
    recall,
    run_python,
    vectors,
)
from tests.index.test_contract import Contract


class TestTwoShards(Contract):
    pass


def test_the_shards_are_spread_over_the_nodes_and_filled_evenly(make, nodes):
    index = make(IP)
    for n in 1, 1, 1, 700, 3, 2000:
        index.add(XB[:n])
        assert np.ptp(index.shard_sizes) <= 1
    assert {node_of(index, 0), node_of(index, 1)} == set(nodes.workers)


# Few distinct vectors and ids, so that most scores tie and most ids repeat.
steps = st.lists(st.tuples(st.booleans(), st.lists(st.integers(0, 11), max_size=9)), max_size=8)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(steps=steps, labelled=st.booleans())
def test_any_adds_and_removals_give_the_results_of_a_single_index(make, steps, labelled):
    pair = make(IP, recall=1), plain(recall=1)
    for adding, numbers in steps:
        numbers = np.array(numbers, np.int64)
        if adding:
            for index in pair:
                filled(index, XB[numbers % 3], numbers[::-1] if labelled else None)
        else:
            assert pair[0].remove_ids(numbers[:3]) == pair[1].remove_ids(numbers[:3])
    assert_alike(*pair)


@pytest.mark.parametrize("labelled", [False, True])
def test_hashed_shards_keep_their_order_through_removals_that_do_and_do_not_compact(make, labelled):
    pair, rng = (make(L2, recall=1), plain(L2, recall=1)), np.random.default_rng(0)
    for n, removed in (3 * HASHED, 50), (200, 2000), (1, 1), (HASHED, 300):
        x, ids, gone = XB[rng.integers(0, 900, n)], rng.integers(0, 5000, n), rng.integers(0, 5000, removed)
        assert len({filled(index, x, ids if labelled else None).remove_ids(gone) for index in pair}) == 1
        assert_alike(*pair)


@pytest.mark.parametrize("sorted_by_topic", [False, True])
def test_the_recall_asked_for_is_kept(make, sorted_by_topic):
    xb, xq = vectors(12 * HASHED), vectors(500, seed=1)
    xb = xb[np.argsort(xb[:, 0])] if sorted_by_topic else xb
    index, truth = filled(make(IP), xb), oracle(xb).search(xq, 10)[1]
    found = []
    for index.recall in 0.8, 0.95, 0.99, 1:
        found.append(recall(index.search(xq, 10)[1], truth))
        assert found[-1] >= index.recall - 0.005
    assert found[0] < found[-1]


@pytest.mark.parametrize("ids", [None, np.arange(HASHED)[::-1] % 2000])
@pytest.mark.parametrize(
    "selector",
    [
        faiss.IDSelectorRange(1000, 1400),
        faiss.IDSelectorArray(np.array([3, 1999, 10**6])),
        faiss.IDSelectorBitmap(np.arange(200, dtype=np.uint8)),
        faiss.IDSelectorNot(faiss.IDSelectorBatch(np.arange(0, HASHED, 3))),
        faiss.IDSelectorBatch(np.arange(0, HASHED, 3)),
        faiss.PyCallbackIDSelector(lambda id: id % 7 == 0),
    ],
    ids=lambda selector: type(selector).__name__,
)
def test_every_kind_of_selector_filters_and_removes_as_in_a_single_index(make, ids, selector):
    pair = filled(make(IP, recall=1), XB, ids), filled(plain(recall=1), XB, ids)
    params = faiss.SearchParameters(sel=selector)
    for allowed in None, np.arange(0, HASHED, 2), faiss.IDSelectorRange(0, 1300):
        assert_identical(*(index.search(XQ, 5, params=params, allowed=allowed) for index in pair))
        assert_identical(*(index.range_search(XQ, 0.7, params=params, allowed=allowed) for index in pair))
    for index in pair:
        index.remove_ids([1])
    assert pair[0].remove_ids(selector) == pair[1].remove_ids(selector) > 0
    assert_alike(*pair)


def test_bad_input_gets_the_errors_of_a_single_index(make):
    pair = filled(make(IP), XB), filled(plain(), XB)
    for call in (
        lambda index: index.add(np.vstack([XB, XB[:1] * 1e30])),
        lambda index: index.add([["a"] * 32]),
        lambda index: index.add_with_ids(XB[:2], [0.5, 1]),
        lambda index: index.search(XQ * np.nan, 1),
        lambda index: index.search(XQ, 1, params=[1, 2]),
        lambda index: index.search(XQ, 1, allowed=[True]),
        lambda index: index.range_search(XQ, "near"),
        lambda index: index.remove_ids(None),
        lambda index: index.reconstruct([1, 2]),
        lambda index: index.reconstruct_batch([1, HASHED]),
        lambda index: setattr(index, "recall", 2),
        lambda index: setattr(index, "nprobe", 2),
    ):
        errors = []
        for index in pair:
            with pytest.raises((ValueError, RuntimeError, AttributeError)) as caught:
                call(index)
            errors.append((caught.type, str(caught.value)))
        assert errors[0] == errors[1]


def test_a_masked_index_keeps_its_options_in_every_shard(nodes):
    single = masked(rescore=False, normalize=True, storage="float16", recall=1)
    with ShardedIndex(single, 3) as index:
        assert_alike(filled(index, 3 * XB), filled(single, 3 * XB))
    with pytest.raises(RuntimeError, match="closed"):
        index.search(XQ, 1)


def test_int8_shards_round_on_grids_of_their_own_as_finely_as_a_single_index(nodes):
    single = plain(storage="int8")
    with ShardedIndex(single, 2) as index:
        ids = np.arange(len(XB))
        errors = [np.abs(filled(each, XB).reconstruct_batch(ids) - XB).mean() for each in (index, single)]
    assert 0 < errors[0] < 1.1 * errors[1]


def test_only_an_empty_index_of_ours_can_be_sharded():
    with pytest.raises(TypeError, match="got IndexFlatIP"):
        ShardedIndex(flat(), 2)
    with pytest.raises(ValueError, match="holds 3 vectors"):
        ShardedIndex(filled(plain(), XB[:3]), 2)
    with pytest.raises(ValueError, match="n_shards must be a whole number from 1 to 4,096, got 0"):
        ShardedIndex(plain(), 0)


def test_stable_ids_do_not_shift_and_results_go_into_arrays_given_by_position(nodes):
    single = plain(recall=1, stable_ids=True)
    with ShardedIndex(single, 2) as index:
        for each in index, single:
            filled(each, XB[:50]).remove_ids([3, 40])
            filled(filled(each, XB[50:60]), XB[60:62], [100, 101])
        assert_alike(index, single)
        index.search(XB[41:42], 1, np.empty((1, 1), np.float32), ids := np.empty((1, 1), np.int64))
    assert ids.item() == 41


def test_pickling_and_a_misspelt_attribute_are_refused(make):
    with pytest.raises(TypeError, match="use save and load"):
        pickle.dumps(make(IP))
    with pytest.raises(AttributeError):
        make(IP).recal = 0.5


def test_searches_in_other_threads_see_each_change_whole_or_not_at_all(make):
    index = make(IP, recall=1)

    def change(number):
        for _ in range(10):
            index.add_with_ids(XB[:6], [number] * 6)
            assert index.remove_ids([number]) == 6

    with ThreadPoolExecutor(4) as pool:
        changes = [pool.submit(change, number) for number in (1, 2)]
        for ids in pool.map(lambda _: index.search(XQ[0], 20)[1], range(60)):
            assert {(ids == 1).sum(), (ids == 2).sum()} <= {0, 6}
    assert [change.result() for change in changes] == [None, None]
    assert index.ntotal == 0


def test_importing_the_package_does_not_import_ray():
    assert run_python("import adapter, sys; print('ray' in sys.modules)") == "False\n"


def test_recall_can_be_set_for_one_call(make):
    sharded, single = filled(make(IP, 0.1), xb := vectors(2 * HASHED)), filled(plain(recall=1), xb)
    assert_identical(sharded.search(XQ, 30, recall=1), single.search(XQ, 30))
    assert_identical(sharded.range_search(XQ, 0.6, recall=1), single.range_search(XQ, 0.6))
    assert sharded.recall == 0.1
    with pytest.raises(ValueError, match="recall must be"):
        sharded.search(XQ, 1, recall=0)


def test_an_audit_compares_with_an_exact_search_of_every_shard(nodes):
    with ShardedIndex(plain(planes="gaussian", n_tables=1, n_bits=8), 2) as sharded:
        expected = recall(filled(sharded, XB).search(XQ, 10)[1], oracle(XB).search(XQ, 10)[1])
        assert audit(sharded, XQ).recall == pytest.approx(expected) and expected < 0.9
