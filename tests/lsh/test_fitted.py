"""What the default tables return, beyond the mean recall."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import adapter
from tests.index.support import (
    IP,
    L2,
    ROOT,
    assert_identical,
    assert_same_results,
    filled,
    masked,
    oracle,
    plain,
    run_python,
)
from tests.lsh.support import assert_promise, both_metrics, embeddings, reached, unit

pytestmark = pytest.mark.usefixtures("through_the_tables")
XB, XQ = embeddings(8000), embeddings(200, seed=1)


@both_metrics
@pytest.mark.parametrize("make", [plain, masked])
@pytest.mark.parametrize("d", [64, 384])
def test_a_stored_vector_finds_itself_first_at_any_recall(make, metric, d):
    xb = embeddings(4000, d)
    index = filled(filled(make(metric, d, recall=0.1), xb[:3500]), xb[3500:])
    np.testing.assert_array_equal(index.search(xb, 1)[1].ravel(), np.arange(len(xb)))


def test_behind_a_mask_the_filter_passes_every_live_row_and_few_other_vectors():
    xb = embeddings(4000, 384)
    index = filled(filled(masked(IP, 384, recall=0.1), xb[:3500]), xb[3500:])
    index.remove_ids(np.arange(100))
    loaded = pickle.loads(pickle.dumps(index))
    np.testing.assert_array_equal(loaded.search(xb[100:], 1)[1].ravel(), np.arange(3900))
    assert 0.02 < np.unpackbits(loaded._state.tables.stages.members).mean() < 0.04


def test_one_probe_still_gives_k_distinct_ids():
    assert reached(filled(plain(IP, 64, n_probes=1), XB), XB, -XQ, 1000) > 0


@both_metrics
@pytest.mark.parametrize("k", [5000, 9000])
def test_a_huge_k_is_exact_and_padded_as_the_oracle_pads(metric, k):
    ours, theirs = filled(plain(metric, 64), XB), oracle(XB, metric=metric)
    assert_same_results(ours.search(XQ[:5], k), theirs.search(XQ[:5], k))


@both_metrics
def test_of_equal_scores_the_first_added_wins_whatever_k(metric):
    index = filled(plain(metric, 64), np.vstack([XB, np.tile(XB[:20], (30, 1))]))
    copies = np.arange(20)[:, None] + [0, *range(8000, 8600, 20)]
    for k in 1, 7, 31:
        np.testing.assert_array_equal(index.search(XB[:20], k)[1], copies[:, :k])


def test_results_depend_on_neither_the_batch_nor_earlier_searches_nor_the_threads(monkeypatch):
    results = []
    for threads in 1, 3:
        monkeypatch.setattr(adapter.threads, "_count", threads)
        index = filled(plain(IP, 64, recall=0.9), XB)
        singles = [index.search(q, 10) for q in XQ[::-1]][::-1]
        results += [index.search(XQ, 10), [np.vstack(parts) for parts in zip(*singles, strict=True)]]
    for result in results[1:]:
        assert_identical(result, results[0])


def test_sorting_a_batch_by_bucket_changes_no_result_and_hides_no_bad_query(monkeypatch):
    index, xq = filled(plain(IP, 64), XB), embeddings(300, seed=1)
    unsorted = index.search(xq, 10)
    monkeypatch.setattr("adapter.lsh.search.batches._CACHE_BYTES", 0)
    monkeypatch.setattr("adapter.lsh.search.batches._READS", 0)
    assert_identical(index.search(xq, 10), unsorted)
    xq[123, 4] = np.nan
    with pytest.raises(ValueError, match="row 123"):
        index.search(xq, 10)


def test_the_seed_decides_the_results_in_any_process_and_leaves_numpys_generator_alone():
    code = """
import adapter, numpy as np
from tests.lsh.support import embeddings
before = np.random.get_state()[1].copy()
(index := adapter.IndexHyperplaneLSH(300, recall=0.7, seed=5)).add(embeddings(3000, 300))
print(index.search(embeddings(50, 300, 1), 10)[1].tolist(), (np.random.get_state()[1] == before).all())
"""
    same, other = (
        filled(plain(IP, 300, recall=0.7, seed=seed), embeddings(3000, 300)).search(embeddings(50, 300, 1), 10)
        for seed in (5, 6)
    )
    assert run_python(code, cwd=ROOT) == f"{same[1].tolist()} True\n"
    assert (same[1] != other[1]).any()


@both_metrics
@pytest.mark.parametrize("zeros", [100, 4000, 8000])
def test_zero_vectors_give_the_oracles_scores(metric, zeros):
    xb, xq = XB.copy(), np.vstack([np.zeros(64, np.float32), XQ])
    xb[:zeros] = 0
    index = filled(plain(metric, 64), xb)
    np.testing.assert_allclose(index.search(xq[:1], 10)[0], oracle(xb, None, metric).search(xq[:1], 10)[0])
    assert_promise(index, xb, xq)


@both_metrics
@pytest.mark.parametrize("d", [1, 3, 100, 412, 4097])
def test_any_width_works(metric, d):
    x = embeddings(2700, d) * np.random.default_rng(0).uniform(0.5, 1, (2700, 1)).astype(np.float32)
    assert_promise(filled(plain(metric, d), x[:2500]), x[:2500], x[2500:])


@pytest.mark.parametrize(
    "options", [{"n_bits": 1}, {"n_bits": 7}, {"n_bits": 33}, {"n_tables": 1}, {"n_tables": 5}], ids=str
)
def test_any_depth_and_number_of_tables_keep_the_recall(options):
    assert_promise(filled(plain(IP, 64, **options), XB), XB, embeddings(1000, seed=1))


def test_results_come_from_the_candidates():
    index = filled(plain(IP, 64, recall=0.9), XB)
    for ids, candidates in zip(index.search(XQ, 10)[1], index.candidates(XQ), strict=True):
        assert set(ids) <= set(candidates) and (np.diff(candidates) > 0).all()


@pytest.mark.parametrize(("storage", "most"), [("float32", 1.25), ("float16", 0.65), ("int8", 0.4)])
def test_the_index_is_little_larger_than_its_vectors(storage, most):
    xb = embeddings(20_000, 384)
    assert filled(plain(IP, 384, storage=storage), xb).nbytes <= most * xb.nbytes


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(
    st.sampled_from([2, 17, 64, 130, 290]),
    st.sampled_from([IP, L2]),
    st.sampled_from([1, 3, 500, 3000]),
    st.sampled_from([lambda x: x, np.sign, lambda x: x**9, lambda x: x * (x > 2), lambda x: unit(x + 1000)]),
    st.integers(1, 40),
    st.integers(0, 2**32),
)
def test_odd_data_gives_distinct_ids_exact_scores_and_about_the_recall(d, metric, distinct, change, k, seed):
    rng = np.random.default_rng(seed)
    xb = change(rng.standard_normal((distinct, d)))[rng.integers(distinct, size=3000)].astype(np.float32)
    xq = change(rng.standard_normal((100, d))).astype(np.float32)
    index = filled(filled(plain(metric, d, seed=seed), xb[:2500]), xb[2500:])
    assert reached(index, xb, xq, k) >= 0.95
