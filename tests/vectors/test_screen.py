import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapter.vectors import search
from tests.index.support import IP, L2, assert_identical, filled, plain
from tests.lsh.support import embeddings

KINDS = {
    "Gaussian": lambda rng, n, d: rng.standard_normal((n, d)),
    "far from the origin": lambda rng, n, d: 1000 + rng.standard_normal((n, d)),
    "ties": lambda rng, n, d: rng.integers(3, size=(n, d)),
    "sparse": lambda rng, n, d: rng.random((n, d)) * (rng.random((n, d)) < 0.1),
    "uneven norms": lambda rng, n, d: rng.standard_normal((n, d)) * 10 ** rng.uniform(-8, 2, (n, 1)),
    "uneven columns": lambda rng, n, d: rng.standard_normal((n, d)) * 10 ** rng.uniform(-3, 2, d),
    "zeros": lambda rng, n, d: np.zeros((n, d)),
}
kinds, scales = st.sampled_from(list(KINDS)), st.sampled_from([1e-40, 1e-22, 1e-15, 1, 1, 1, 1e7, 3e14])


def in_small_batches(index, xq, k, **options):
    """Too few queries at a time for the screen."""
    parts = [index.search(some, k, recall=1, **options) for some in np.array_split(xq, len(xq) // 16)]
    return [np.vstack(arrays) for arrays in zip(*parts, strict=True)]


@pytest.fixture
def screened(monkeypatch):
    """The spans of rows that the screen has dealt with."""
    spans, screen_span = [], search.screen_span

    def watched(store, only, start, *rest):
        spans.append(range(start, stop := screen_span(store, only, start, *rest)))
        return stop

    monkeypatch.setattr(search, "screen_span", watched)
    return spans


@settings(derandomize=True, deadline=None, database=None, max_examples=120)
@given(kinds, kinds, scales, scales, st.integers(17, 100), st.sampled_from([1, 9]), st.sampled_from([IP, L2]))
def test_the_screen_changes_no_bit_of_a_result(rows, queries, row_scale, query_scale, d, k, metric):
    rng = np.random.default_rng(d)
    index = filled(plain(metric, d), KINDS[rows](rng, 2001, d) * row_scale)
    xq = KINDS[queries](rng, 420 + d, d) * query_scale
    assert_identical(index.search(xq, k), in_small_batches(index, xq, k))


@pytest.mark.parametrize("storage", ["float32", "float16", "int8"])
@pytest.mark.parametrize("metric", [IP, L2])
def test_it_rules_out_most_embeddings_also_behind_a_filter_and_removals(metric, storage, screened):
    index, xq = filled(plain(metric, 64, storage=storage), embeddings(9000)), embeddings(256, seed=1)
    index.remove_ids(np.arange(0, 9000, 11))
    for options in {}, {"allowed": np.arange(1, 8000, 2)}:
        screened.clear()
        found = index.search(xq, 10, recall=1, **options)
        assert max(map(len, screened)) > 3000
        assert_identical(found, in_small_batches(index, xq, 10, **options))


def test_it_gives_way_to_the_plain_scan_where_every_row_passes(screened):
    index = filled(plain(IP, 64), np.ones((2000, 64)))
    assert (index.search(np.ones((256, 64)), 3)[1] == [0, 1, 2]).all()
    assert 0 < sum(map(len, screened)) < 1000
