"""The recall promise. The tables answer every query here, also where an exact scan would be quicker."""

import numpy as np
import pytest

import adapter
from adapter.lsh import fitted
from tests.index.support import IP, filled, masked, plain
from tests.lsh.support import assert_promise, both_metrics, embeddings, reached, share_probed, unit

pytestmark = pytest.mark.usefixtures("through_the_tables")
N = 12_000
XB, XQ = embeddings(N), embeddings(1000, seed=1)


@both_metrics
@pytest.mark.parametrize("make", [plain, masked])
def test_every_recall_and_k_is_kept_without_probing_most_rows(make, metric):
    index = filled(make(metric, 64), XB)
    assert_promise(index, XB, XQ, (0.99, 0.95, 0.9), (1, 10, 100))
    assert share_probed(index, XQ[:100]) < 0.15


@pytest.mark.parametrize("storage", ["float32", "float16", "int8"])
def test_wide_vectors_keep_the_recall_of_the_vectors_as_stored(storage):
    index = filled(plain(IP, 384, storage=storage), embeddings(6000, 384))
    assert_promise(index, index.reconstruct_n(), embeddings(500, 384, seed=1))


@both_metrics
@pytest.mark.parametrize("drop", [0, 100, 256])
def test_queries_from_another_modality_keep_the_recall(metric, drop):
    xb = embeddings(6000, 512)
    xq = unit(0.3 * embeddings(500, 512, seed=1) + embeddings(500, 512, model=1))
    mask = adapter.DimensionMask(512, range(drop))
    index = adapter.IndexMaskedLSH(mask, metric) if drop else plain(metric, 512)
    assert_promise(filled(index, xb), xb, xq)


@pytest.mark.parametrize(("n", "clusters"), [(3000, 100), (60_000, 3000)])
def test_far_queries_keep_the_recall_where_stored_rows_need_only_their_own_bucket(n, clusters):
    rng = np.random.default_rng(0)
    xb = unit(rng.standard_normal((clusters, 32))[rng.integers(clusters, size=n)] + 0.3 * rng.standard_normal((n, 32)))
    assert_promise(filled(plain(), xb), xb, unit(rng.standard_normal((1000, 32))))


def uneven(x):
    return x * 10 ** np.random.default_rng(len(x)).uniform(-1, 1, (len(x), 1))


def noise(x):
    return np.random.default_rng(len(x)).standard_normal(x.shape)


@both_metrics
@pytest.mark.parametrize(
    "change",
    [uneven, noise, np.abs, lambda x: unit(x + 0.5), lambda x: x * 1e-15, lambda x: x * 1e15],
    ids=["norms differ a hundredfold", "noise", "all positive", "a narrow cone", "tiny", "huge"],
)
def test_raw_vectors_keep_the_recall(change, metric):
    xb, xq = change(XB).astype(np.float32), change(XQ).astype(np.float32)
    assert_promise(filled(plain(metric, 64), xb), xb, xq)


@both_metrics
def test_many_copies_of_one_vector_cost_other_queries_neither_recall_nor_work(metric):
    xb = np.random.default_rng(0).permutation(np.vstack([embeddings(20_000), XB[[0] * 20_000]]))
    index = filled(plain(metric, 64), xb)
    assert_promise(index, xb, XQ)
    assert np.median([len(ids) for ids in index.candidates(XQ[:100])]) < 0.3 * 20_000


@pytest.mark.parametrize("step", [1, 1000])
def test_an_index_grown_from_one_vector_keeps_the_recall(step):
    index = plain(IP, 64)
    for part in np.split(XB, range(1, N, step)):
        index.add(part)
    assert_promise(index, XB, XQ)


@both_metrics
@pytest.mark.parametrize("later", [300, 1200, 4000])
def test_later_rows_from_another_model_keep_the_recall(metric, later):
    index, other = filled(plain(metric, 64), XB), embeddings(later + 500, model=1)
    for part in np.split(other[:later], later // 100):
        index.add(part)
    for xq in other[later:], XQ[:500]:
        assert_promise(index, np.vstack([XB, other[:later]]), xq)


def test_more_fixed_probes_find_more():
    index, recalls = filled(plain(IP, 64), XB), []
    for index.n_probes in 1, 4, 64:
        recalls.append(reached(index, XB, XQ, 10))
    assert recalls[0] < recalls[1] < recalls[2] > 0.985


def test_an_index_is_built_when_only_stored_rows_can_be_rehearsed(monkeypatch):
    rehearsal_queries = fitted.rehearsal_queries

    def only_rows(*arguments):
        queries = rehearsal_queries(*arguments)
        return queries.some(queries.kinds == 0)

    monkeypatch.setattr(fitted, "rehearsal_queries", only_rows)
    xb = embeddings(20_000)
    assert_promise(filled(plain(d=64), xb), xb, embeddings(1000, seed=1))
