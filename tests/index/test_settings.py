import numpy as np
import pytest

import adapter
from adapter.limits import MAX_D, MAX_NTOTAL
from tests.index.support import D, assert_same_results, filled, masked, oracle, plain, vectors

both = pytest.mark.parametrize("make", [plain, masked])


@both
@pytest.mark.parametrize("name", ["recal", "ntotal", "d"])
def test_assigning_a_misspelt_or_fixed_attribute_is_an_error(make, name):
    with pytest.raises(AttributeError, match=name):
        setattr(make(), name, 1)


@both
def test_nprobe_points_to_recall(make):
    with pytest.raises(AttributeError, match=r"index\.recall"):
        make().nprobe = 16


@both
def test_setting_recall_clears_n_probes(make):
    index = make(n_probes=3)
    index.verbose = True
    assert (index.recall, index.n_probes) == (0.99, 3)
    index.recall = 0.9
    assert (index.recall, index.n_probes) == (0.9, None)


@both
@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("recall", value) for value in (0, 95, np.nan, "high", True)],
        *[("metric", 2), ("n_tables", 0), ("n_bits", 65), ("n_probes", 1.5), ("seed", -1)],
        *[("planes", "random"), ("storage", "float64"), ("normalize", "yes"), ("stable_ids", "yes")],
    ],
)
def test_a_bad_option_is_refused_by_name_and_value(make, name, value):
    with pytest.raises(ValueError, match=f"{name} must be .*got {value!r}"):
        make(**{name: value})


def test_normalize_makes_scores_cosines():
    x, lengths = vectors(100), np.geomspace(1e-3, 1e3, 100)[:, None]
    assert_same_results(filled(plain(normalize=True), x * lengths).search(x * 7, 5), oracle(x).search(x, 5))


def test_the_widest_vectors_work_and_wider_ones_are_refused():
    x = vectors(3, d=MAX_D)
    assert_same_results(filled(plain(d=MAX_D), x).search(x, 2), oracle(x).search(x, 2))
    for d in 0, MAX_D + 1:
        with pytest.raises(ValueError, match="d must be a whole number from 1 to 16,384"):
            plain(d=d)


def test_too_many_vectors_are_refused_before_any_is_copied():
    with pytest.raises(ValueError, match="at most 1,000,000,000 vectors"):
        plain().add(np.broadcast_to(np.float32(1), (MAX_NTOTAL + 1, D)))


def test_the_limit_on_vectors_counts_those_already_stored(monkeypatch):
    monkeypatch.setattr(adapter.validation, "MAX_NTOTAL", 10)
    index = filled(plain(), vectors(8))
    with pytest.raises(ValueError, match="at most 10 vectors, got 11"):
        index.add(vectors(3))
    assert index.ntotal == 8


def test_the_masked_class_says_what_to_do_with_a_width():
    with pytest.raises(TypeError, match="IndexHyperplaneLSH takes a width"):
        adapter.IndexMaskedLSH(512)
