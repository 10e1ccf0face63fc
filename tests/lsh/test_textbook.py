import numpy as np
import pytest

from tests.index.support import IP, L2, assert_identical, filled, masked, plain
from tests.lsh.support import embeddings, true_scores

XB, XQ = embeddings(3000), embeddings(20, seed=1)


def union_of_buckets(planes, xb, q):
    """The rule, as the tutorial states it."""
    ids = set()
    for table in planes.astype(float):
        ids |= set(np.flatnonzero(((xb @ table.T >= 0) == (table @ q >= 0)).all(axis=1)))
    return sorted(ids)


@pytest.mark.parametrize("metric", [IP, L2])
@pytest.mark.parametrize("make", [plain, masked])
def test_a_search_reranks_the_union_of_the_querys_buckets(make, metric):
    index = filled(filled(make(metric, 64, planes="gaussian", n_tables=4, n_bits=9), XB[:2900]), XB[2900:])
    kept = index.mask.kept if make is masked else slice(None)
    for q, candidates, ids in zip(XQ, index.candidates(XQ), index.search(XQ, 3)[1], strict=True):
        assert candidates.tolist() == union_of_buckets(index.planes, XB[:, kept], q[kept])
        scores = true_scores(XB, q[None], candidates[None], metric)[0]
        assert ids.tolist() == candidates[np.argsort(-scores)[:3]].tolist()


@pytest.mark.parametrize(("n", "n_bits"), [(0, 1), (32, 1), (33, 2), (3000, 8)])
def test_by_default_there_are_25_tables_and_about_16_rows_a_bucket(n, n_bits):
    assert filled(plain(IP, 64, planes="gaussian"), XB[:n]).planes.shape == (25, n_bits, 64)


def test_many_adds_give_the_results_of_one():
    index = plain(IP, 64, planes="gaussian")
    for part in np.split(XB, 100):
        index.add(part)
    assert_identical(index.search(XQ, 5), filled(plain(IP, 64, planes="gaussian"), XB).search(XQ, 5))


def test_a_second_probe_flips_the_least_certain_bit():
    index = filled(plain(IP, 64, planes="gaussian", n_tables=1, n_bits=5, n_probes=2), XB)
    (planes,) = index.planes.astype(float)
    for q, candidates in zip(XQ, index.candidates(XQ), strict=True):
        others = np.delete(planes, np.abs(planes @ q).argmin(), axis=0)
        assert candidates.tolist() == union_of_buckets(others[None], XB, q)


def test_empty_buckets_give_padding():
    index = filled(plain(IP, 64, planes="gaussian", n_tables=1, n_bits=64), XB)
    assert index.search(XB[7], 2)[1].tolist() == [[7, -1]]
