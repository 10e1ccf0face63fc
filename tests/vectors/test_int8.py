import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import adapter
from adapter.evaluation.metrics import neighbour_overlap
from adapter.vectors import int8
from tests.index.support import IP, filled, oracle, plain
from tests.lsh.support import both_metrics, unit
from tests.storage.samples import as_bytes

D = 256


def like_clip(n, seed=0):
    """Unit vectors in a narrow cone, with one dimension that is far larger than the rest."""
    shared, rng = np.random.default_rng(99), np.random.default_rng(seed)
    centre = 1.5 * shared.standard_normal(D)
    centre[7] = 25
    return unit(centre + rng.standard_normal((n, 24)) @ shared.standard_normal((24, D)) / 24**0.5)


def stored(index):
    return index.reconstruct_n(0, index.ntotal)


def errors(index, x):
    return np.linalg.norm(stored(index) - x, axis=1)


@both_metrics
@pytest.mark.parametrize("batch", [1, 50, 2000])
def test_rows_with_a_shared_centre_keep_their_neighbours_however_they_are_added(metric, batch):
    xb, xq, index = like_clip(2000), like_clip(500, 1), plain(metric, D, storage="int8")
    for first in range(0, len(xb), batch):
        index.add(xb[first : first + batch])
    assert neighbour_overlap(index.search(xq, 10)[1], oracle(xb, metric=metric).search(xq, 10)[1]) >= 0.99


def test_the_error_is_nearly_perpendicular_to_the_vector():
    index = filled(plain(IP, D, storage="int8"), x := like_clip(500))
    along = np.abs(((stored(index) - x) * x).sum(axis=1))
    assert along.mean() < 0.1 * errors(index, x).mean() / D**0.5


def test_rows_unlike_those_that_the_grid_was_fitted_to_are_no_worse_than_without_it():
    others = np.vstack([-like_clip(20, 1), 1e-6 * like_clip(20, 2), np.zeros((1, D), "f")])
    index = filled(filled(plain(IP, D, storage="int8"), like_clip(200)), others)
    np.testing.assert_array_equal(stored(index)[200:], stored(filled(plain(IP, D, storage="int8"), others)))
    assert not stored(index)[-1].any()


def test_adding_and_removing_leave_the_other_rows_as_they_were():
    x, index = like_clip(400), plain(IP, D, storage="int8")
    first = stored(filled(index, x[:10]))
    before = stored(filled(index, x[10:]))
    np.testing.assert_array_equal(before[:10], first)
    index.remove_ids(np.arange(100, 400))
    np.testing.assert_array_equal(stored(filled(index, -x))[:100], before[:100])


def test_a_vector_that_is_reconstructed_and_added_again_hardly_moves():
    index = filled(plain(IP, D, storage="int8"), x := like_clip(200))
    first_error = errors(index, x).mean()
    for _ in range(10):
        index.add(stored(index)[-200:])
    assert np.linalg.norm(stored(index)[-200:] - stored(index)[:200], axis=1).max() < 0.1 * first_error


def test_the_grid_keeps_no_trace_of_a_few_rows_or_of_an_emptied_index():
    for n in int8.FEWEST_ROWS - 1, 500:
        index = filled(plain(IP, D, storage="int8"), like_clip(n))
        assert int8.is_fitted(index._state.store.grids) == (n == 500)
        index.remove_ids(np.arange(n))
        assert as_bytes(index) == as_bytes(plain(IP, D, storage="int8"))


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 40), st.integers(-30, 16), st.integers(-12, 0), st.floats(0, 1), st.integers(0, 99))
def test_any_rows_come_back_from_a_file_within_a_step_of_what_was_added(d, size, spread, zeros, seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal(d) + 10.0**spread * rng.standard_normal((100, d)) * rng.lognormal(0, 1, d)
    x = (10.0**size * x * (rng.random(x.shape) >= zeros)).astype("f")
    index = filled(plain(IP, d, storage="int8"), x)
    copy = adapter.read_index(io.BytesIO(as_bytes(index)))
    np.testing.assert_array_equal(stored(copy), stored(index))
    peaks = np.maximum(np.abs(x).max(axis=1), 1e-35)
    assert (np.linalg.norm((stored(index) - x) / peaks[:, None], axis=1) <= d**0.5 / 127).all()
