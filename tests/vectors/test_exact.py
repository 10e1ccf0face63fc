import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.index.support import IP, L2, assert_identical, filled, plain


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(
    st.integers(1, 70),
    st.integers(1, 300),
    st.integers(1, 9),
    st.sampled_from([1, 5, 129, 400]),
    st.sampled_from([IP, L2]),
    st.sampled_from(["float32", "float16", "int8"]),
)
def test_a_scan_gives_the_best_scores_of_the_vectors_as_stored(d, n, queries, k, metric, storage):
    rng = np.random.default_rng(n)
    index = filled(plain(metric, d, storage=storage), rng.standard_normal((n, d)))
    xb, xq = index.reconstruct_n().astype(float), rng.standard_normal((queries, d), np.float32)
    true = np.square(xq[:, None] - xb).sum(axis=2) if metric == L2 else xq @ xb.T
    D, I = index.search(xq, k)
    best = np.sort(true) if metric == L2 else -np.sort(-true)
    np.testing.assert_allclose(D[:, :n], best[:, :k], rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(D[:, :n], np.take_along_axis(true, I[:, :n], 1), rtol=1e-5, atol=1e-5)
    assert (I[:, n:] == -1).all()


@pytest.mark.parametrize("metric", [IP, L2])
@pytest.mark.parametrize("d", [7, 100])
def test_a_score_has_the_same_bits_in_any_batch(metric, d):
    xb, xq = np.split(np.random.default_rng(0).standard_normal((537, d), np.float32), [500])
    index = filled(plain(metric, d), xb)
    singles = [index.search(q, 20) for q in xq]
    assert_identical(index.search(xq, 20), [np.vstack(parts) for parts in zip(*singles, strict=True)])
