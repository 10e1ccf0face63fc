import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapter.mask import DimensionMask
from adapter.mask.overlap import overlaps


def literal_overlaps(W, top_k, method):
    inputs, outputs = W.shape
    tops = [sorted(range(inputs), key=lambda k: (-abs(W[k, i]), k))[:top_k] for i in range(outputs)]
    totals = [sum(abs(W[k, i]) for k in tops[i]) for i in range(outputs)]
    H = [[0] * outputs for _ in range(outputs)]
    for i in range(outputs):
        for j in range(outputs):
            for k in set(tops[i]) & set(tops[j]):
                H[i][j] += 1 if method == "overlap" else min(abs(W[k, o]) / totals[o] for o in (i, j))
    return H


def literal_rule(H, drop):
    scores = [sum(row) for row in H]
    remaining, dropped = list(range(len(H))), []
    for _ in range(drop):
        if not any(H[i][j] for i in remaining for j in remaining if i != j):
            break
        worst = max(remaining, key=lambda i: scores[i])
        dropped.append(worst)
        remaining.remove(worst)
        for j in range(len(H)):
            scores[j] -= H[worst][j]
    return dropped


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.integers(1, 20), st.integers(1, 16), st.integers(1, 50), st.data())
def test_the_rule_matches_its_literal_version_ties_included(inputs, outputs, levels, data):
    W = np.random.default_rng(data.draw(st.integers(0, 999))).integers(-levels, levels + 1, (inputs, outputs))
    top_k, drop = data.draw(st.integers(1, inputs)), data.draw(st.integers(0, outputs - 1))
    with warnings.catch_warnings(action="ignore"):
        mask = DimensionMask.from_weights(W, drop, top_k)
    assert mask.dropped.tolist() == literal_rule(literal_overlaps(W, top_k, "overlap"), drop)
    assert mask.kept.tolist() == sorted(set(range(outputs)) - set(mask.dropped))


@pytest.mark.parametrize(
    ("method", "top_k", "meant"), [("overlap", None, 20), ("weighted", None, 62), ("weighted", 9, 9)]
)
def test_both_methods_match_their_literal_versions(method, top_k, meant):
    W = np.random.default_rng(0).normal(size=(62, 41))
    H = literal_overlaps(W, meant, method)
    np.testing.assert_allclose(overlaps(W, top_k, method), H)
    assert DimensionMask.from_weights(W, 15, top_k, method).dropped.tolist() == literal_rule(H, 15)


@pytest.mark.parametrize("method", ["overlap", "weighted"])
def test_dropping_stops_and_says_so_once_nothing_is_shared(method):
    W = np.eye(5)[:, [0, 1, 2, 1, 3]]
    with pytest.warns(UserWarning, match="1 of 3 dimensions dropped"):
        assert DimensionMask.from_weights(W, 3, 1, method).dropped.tolist() == [1]


def test_an_output_with_no_weight_is_dropped_first_by_the_weighted_method():
    W = np.random.default_rng(0).normal(size=(200, 12))
    W[:, 7] = 0
    assert DimensionMask.from_weights(W, 1, method="weighted").dropped.tolist() == [7]


@pytest.mark.parametrize(
    ("W", "options", "cause"),
    [
        (np.ones((9, 6)), {"drop": 6}, "drop must be .* 0 to 5, got 6"),
        (np.ones((9, 6)), {"drop": 1.5}, "drop must be"),
        (np.ones((9, 6)), {"drop": 1, "top_k": 10}, "top_k must be .* 1 to 9"),
        (np.ones((9, 6)), {"drop": 1, "method": "svd"}, "method must be one of"),
        (np.ones(9), {}, r"shape \(inputs, outputs\)"),
        (np.ones((1, 16_385)), {}, "16,384"),
        (np.full((9, 6), np.nan), {}, "NaN"),
        ([["a"]], {}, "real numbers"),
    ],
)
def test_bad_weights_and_parameters_are_named(W, options, cause):
    with pytest.raises(ValueError, match=cause):
        DimensionMask.from_weights(W, **options)
