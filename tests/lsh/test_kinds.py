"""The recall promise on a sample of the kinds of data and query that `python -m benchmarks.recall_sweep` crosses."""

import numpy as np
import pytest

import adapter
from benchmarks.kinds import DATA, QUERIES, make_queries, make_rows
from benchmarks.promise import cells, promised
from tests.index.support import filled, masked, pairs, plain
from tests.lsh.support import reached

N = 20_000
CROSSED = {
    "embeddings": ["rows", "means of 20", "negations", "another modality"],
    "TF-IDF": ["rows", "means of 3"],
    "a table": ["rows", "differences"],
    "places": ["rows", "half the values"],
    "nested clusters": ["rows", "five times a row"],
    "rare topics": ["rows", "means of 500"],
    "uneven norms": ["rows", "negations"],
}


def built(kind, make=plain, n=N, **options):
    xb, fresh = make_rows(DATA[kind], n)
    return filled(make(DATA[kind].metric, xb.shape[1], **options), xb), xb, fresh


def assert_holds(index, xq, ks=(1, 10, 100), **filters):
    found = list(cells(index, xq, "", ks, **filters))
    assert [(cell.asked, cell.k, cell.recalls.mean()) for cell in found if not cell.holds] == []
    assert all((cell.recalls < 0.5).sum() <= 1 for cell in found if (cell.asked, cell.k) == (0.99, 10))


@pytest.mark.parametrize("kind", CROSSED)
def test_the_tables_keep_the_promise(kind, through_the_tables, scanned_exactly):
    index, xb, fresh = built(kind)
    for queries in CROSSED[kind]:
        xq = make_queries(queries, xb, fresh)
        assert_holds(index, xq)
        scanned_exactly.clear()
        index.search(xq, 100)
        assert not scanned_exactly


@pytest.mark.parametrize("queries", QUERIES)
def test_faiss_agrees_on_the_recall_of_every_kind_of_query(queries):
    index, xb, fresh = built("embeddings", n=8000)
    assert reached(index, xb, make_queries(queries, xb, fresh), 10) >= promised(index.recall)


@pytest.mark.parametrize("storage", ["float32", "float16", "int8"])
def test_a_mask_and_any_storage_keep_the_promise(storage, through_the_tables):
    index, xb, fresh = built("rare topics", masked, 8000, storage=storage)
    for queries in "rows", "differences":
        assert_holds(index, make_queries(queries, xb, fresh), (10,))


@pytest.mark.parametrize("kind", ["embeddings", "a table", "uneven norms"])
def test_filters_keep_the_promise_whether_or_not_they_follow_the_data(kind, through_the_tables):
    index, xb, fresh = built(kind)
    by_direction = np.argsort((xb - xb.mean(axis=0)) @ (xb[5] - xb.mean(axis=0)))
    for allowed in np.arange(0, N, 3), by_direction[: N // 3], by_direction[N // 3 :]:
        assert_holds(index, fresh, (10,), allowed=allowed)


def test_queries_about_a_removed_topic_keep_the_promise(through_the_tables):
    index, xb, fresh = built("embeddings")
    index.remove_ids(np.argsort(xb @ xb[0])[-N // 9 :])
    assert_holds(index, fresh[np.argsort(fresh @ xb[0])[-300:]], (10,))


@pytest.mark.parametrize("kind", ["embeddings", "TF-IDF"])
@pytest.mark.parametrize("hits", [2, 10, 100])
def test_ranges_keep_the_promise(kind, hits, through_the_tables):
    index, _, fresh = built(kind, n=10_000)
    floor = np.sort(index.search(fresh, 128, recall=1)[0].ravel())[-hits * len(fresh)]
    true = pairs(index.range_search(fresh, floor, recall=1)).items()
    for recall in 0.9, 0.99:
        found = pairs(index.range_search(fresh, floor, recall=recall)).items()
        assert found <= true and len(found) >= promised(recall) * len(true)


def test_rows_like_the_stored_ones_get_little_more_than_they_ask_for(scanned_exactly):
    index, xb, fresh = built("a cube", recall=0.9)
    assert 0.89 <= reached(index, xb, fresh, 10) <= 0.96 and not scanned_exactly


def test_queries_that_no_sketch_can_serve_are_left_to_an_exact_scan(scanned_exactly):
    """The rows hardly vary along these queries, so the errors of the sketches dwarf the differences in score."""
    xb = make_rows(DATA["embeddings"], N)[0] @ np.random.default_rng(0).standard_normal((64, 256), np.float32)
    xb[:, 128:] = 1e-4 * np.random.default_rng(1).standard_normal((N, 128))
    index = filled(adapter.IndexHyperplaneLSH(256), xb)
    index.search(xb[:100], 10)
    assert not scanned_exactly
    xq = xb[:100] * (np.arange(256) >= 128)
    assert reached(index, xb, xq, 10) == 1 and sum(scanned_exactly) == len(xq)
