import numpy as np
import pytest

from adapter import threads
from adapter.vectors import blocks
from tests.index.support import IP, L2, assert_identical, filled, plain


def blocks_of(n_queries, n_rows, d):
    seen = []
    blocks.in_blocks(lambda some, *span: seen.append((range(n_queries)[some], range(*span))), n_queries, n_rows, d)
    return seen


@pytest.mark.parametrize("n_threads", [1, 3])
@pytest.mark.parametrize("n_queries", [1, 5, 257, 1000])
def test_each_query_gets_every_row_in_order_in_short_blocks(monkeypatch, n_threads, n_queries):
    monkeypatch.setattr(threads, "_count", n_threads)
    done = np.zeros(n_queries, int)
    for queries, rows in blocks_of(n_queries, 10**7, 512):
        assert (done[queries] == rows.start).all() and len(queries) * len(rows) * 512 <= 2**31
        done[queries] = rows.stop
    assert (done == 10**7).all()


def test_one_thread_reads_the_rows_once_for_as_many_queries_as_it_can(monkeypatch):
    monkeypatch.setattr(threads, "_count", 1)
    assert {len(queries) for queries, _ in blocks_of(1000, 10**6, 512)} == {250}


@pytest.mark.parametrize("metric", [IP, L2])
@pytest.mark.parametrize("span", [3, 128, 200])
@pytest.mark.parametrize("allowed", [None, range(1, 600, 3), [], [7]])
def test_results_have_the_same_bits_in_any_blocks(monkeypatch, metric, span, allowed):
    rng = np.random.default_rng(0)
    xb, xq = rng.integers(-1, 2, (600, 8)) / 3, rng.integers(-1, 2, (40, 8)) / 3  # with many ties, and scores of 0
    index = filled(plain(metric, 8, recall=1), xb)
    index.remove_ids([*range(100, 140), 0, 599])

    def results():
        found = [index.search(x, k, allowed=allowed) for k in (1, 10, 128, 200) for x in (xq, xq[:1])]
        return [*found, *(index.range_search(x, 0.4, allowed=allowed) for x in (xq, xq[:1], xq[:0]))]

    whole = results()
    monkeypatch.setattr(threads, "_count", 2)
    monkeypatch.setattr(blocks, "THREAD_WORTHY", 1)
    monkeypatch.setattr(blocks, "_BLOCK_COST", span * blocks._SMALL_GROUP * (8 + blocks._ROW_COST))
    for ours, theirs in zip(results(), whole, strict=True):
        assert_identical(ours, theirs)
    xq[-1] = np.nan
    with pytest.raises(ValueError, match="row 39"):
        index.search(xq, 1)
