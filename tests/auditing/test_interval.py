import numpy as np
import pytest

from adapter.auditing.interval import mean_interval


@pytest.mark.parametrize("n", [1, 10, 100, 1000])
def test_a_perfect_sample_leaves_room_for_queries_that_it_missed(n):
    low, high = mean_interval(np.ones(n))
    assert 1 - low == pytest.approx(1 - 0.025 ** (1 / n), rel=0.03) and high == pytest.approx(1)


def test_zeros_and_ones_get_the_exact_binomial_interval():
    assert mean_interval(np.arange(20) < 18) == pytest.approx((0.6830, 0.9877), abs=0.005)


def test_many_queries_get_the_normal_interval():
    values = np.random.default_rng(0).binomial(10, 0.8, 10_000) / 10
    error = 1.96 * values.std() / 100
    assert mean_interval(values) == pytest.approx((values.mean() - error, values.mean() + error), abs=0.1 * error)


@pytest.mark.parametrize("n", [5, 100])
def test_it_covers_a_mean_that_rare_failures_pull_down(n):
    samples = np.random.default_rng(0).choice([1, 0.9, 0], (200, n), p=[0.93, 0.05, 0.02])
    assert np.mean([low <= 0.975 <= high for low, high in map(mean_interval, samples)]) >= 0.95
