import numba
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from adapter.vectors.select import FIRST, LOWEST, SPARE, clear, cutoff, key_row, key_score, make_key, offer, take

SCORES = st.lists(st.floats(-(2.0**120), 2.0**120, width=32) | st.sampled_from([-1.0, -0.0, 0.0, 1.0]), max_size=300)
seeded = settings(derandomize=True, deadline=None, database=None)


@numba.njit
def best(scores, k):
    ranking = np.empty(k + SPARE, np.int64)
    clear(ranking, k)
    for row, score in enumerate(scores):
        offer(ranking, k, make_key(score, row))
    return [(key_score(key), key_row(key)) for key in ranking[FIRST : FIRST + k]]


@numba.njit
def chosen(values, n, fewest, most):
    places = np.empty(n + 16, np.int32)
    return places[: take(values, n, cutoff(values, n, LOWEST, fewest, most), places)]


@seeded
@given(SCORES, st.integers(1, 200))
def test_a_ranking_is_a_stable_sort_padded_with_minus_one(scores, k):
    rows = sorted(range(len(scores)), key=lambda row: -scores[row])
    expected = [(scores[row], row) for row in rows] + [(LOWEST, -1)] * k
    assert best(np.array(scores, np.float32), k) == expected[:k]


@seeded
@given(SCORES, st.integers(1, 100), st.integers(0, 30))
def test_a_cutoff_takes_the_best_values_and_too_many_only_for_ties(scores, fewest, slack):
    values = np.array(scores, np.float32)
    taken = values[chosen(np.pad(values, (0, 16)), len(values), fewest, fewest + slack)]
    assert sorted(taken) == sorted(values)[len(values) - len(taken) :]
    assert len(taken) >= min(fewest, len(values))
    assert len(taken) <= fewest + slack or (taken > taken.min()).sum() < fewest
