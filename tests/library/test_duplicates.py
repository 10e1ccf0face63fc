import numpy as np

from adapter import IndexHyperplaneLSH
from adapter.evaluation.embeddings import unit
from adapter.library.duplicates import MAX_BATCH, first_of_groups


def test_planted_groups_are_found_and_many_copies_cost_few_searches(monkeypatch):
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.r_[np.zeros(3000, int), rng.integers(1, 400, 600)])
    x = unit(rng.normal(size=(400, 64))[labels] + 0.05 * rng.normal(size=(len(labels), 64)))
    counts, range_search = [], IndexHyperplaneLSH.range_search

    def counting(*arguments):
        lims, D, I = range_search(*arguments)
        counts.append(len(I))
        return lims, D, I

    monkeypatch.setattr(IndexHyperplaneLSH, "range_search", counting)
    _, firsts, inverse = np.unique(labels, return_index=True, return_inverse=True)
    np.testing.assert_array_equal(first_of_groups(x, 0.95), firsts[inverse])
    assert sum(counts) < MAX_BATCH * len(x)


def test_a_chain_of_small_steps_is_cut_and_leaves_nothing_alone():
    angles = 0.1 * np.arange(7)
    x = np.c_[np.cos(angles), np.sin(angles)].astype("f4")
    assert first_of_groups(x, np.cos(0.15)).tolist() == [0, 0, 2, 2, 4, 4, 4]
