"""Drive an index and a FAISS flat index through the same random operations."""

import copy
import pickle
import tempfile
from pathlib import Path

import faiss
import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import adapter
from tests.index.support import HASHED, IP, L2, assert_same_results, filled, masked, oracle, pairs, plain, vectors

SETTINGS = settings(max_examples=30, stateful_step_count=20, deadline=None, derandomize=True, database=None)
sizes = st.sampled_from([0, 1, 5, 70, 400, HASHED])


class SameAsFaiss(RuleBasedStateMachine):
    recall = 1

    @initialize(
        make=st.sampled_from([plain, masked]),
        metric=st.sampled_from([IP, L2]),
        labelled=st.booleans(),
        n=st.sampled_from([HASHED, 3000, 0]),
        seed=st.integers(0, 1000),
    )
    def start(self, make, metric, labelled, n, seed):
        self.rng, self.labelled, self.metric = np.random.default_rng(seed), labelled, metric
        self.make, self.folder = lambda: make(metric, recall=self.recall), tempfile.TemporaryDirectory()
        rows = self.rows(n)
        self.index, self.truth = filled(self.make(), *rows), oracle(*rows, metric)

    def teardown(self):
        if hasattr(self, "folder"):
            self.folder.cleanup()

    def ids(self, n):
        return self.rng.integers(5000, size=n)

    def rows(self, n):
        return vectors(n, self.rng.integers(2**32)), self.ids(n) if self.labelled else None

    def compare(self, xq, k, params):
        assert_same_results(self.index.search(xq, k, params=params), self.truth.search(xq, k, params=params))

    @rule(n=sizes)
    def add(self, n):
        rows = self.rows(n)
        for index in self.index, self.truth:
            filled(index, *rows)

    @rule(n=sizes)
    def merge(self, n):
        rows = self.rows(n)
        self.index.merge_from(filled(self.make(), *rows))
        filled(self.truth, *rows)

    @rule(n=sizes)
    def remove(self, n):
        ids = self.ids(n)
        assert self.index.remove_ids(ids) == self.truth.remove_ids(ids)

    @rule(low=st.integers(0, 3000), length=sizes)
    def remove_range(self, low, length):
        selector = faiss.IDSelectorRange(low, low + length)
        assert self.index.remove_ids(selector) == self.truth.remove_ids(selector)

    @rule(chance=st.integers(0, 3))
    def sometimes_reset(self, chance):
        if chance == 3:
            self.index.reset()
            self.truth = oracle(*self.rows(0), self.metric)

    @rule(mmap=st.booleans())
    def save_and_load(self, mmap):
        adapter.write_index(self.index, path := Path(self.folder.name, "index"))
        self.index = adapter.read_index(path, mmap=mmap)

    @rule(duplicate=st.sampled_from([copy.copy, lambda index: pickle.loads(pickle.dumps(index))]))
    def go_on_with_a_copy(self, duplicate):
        old, self.index = self.index, duplicate(self.index)
        filled(old, *self.rows(70))

    @rule(k=st.sampled_from([1, 10, 50]), n_allowed=sizes)
    def filtered_search(self, k, n_allowed):
        self.compare(self.rows(5)[0], k, faiss.SearchParameters(sel=faiss.IDSelectorBatch(self.ids(n_allowed))))

    @rule(cosine=st.sampled_from([0.95, 0.8, 0.3]))
    def range_search(self, cosine):
        xq, radius = self.rows(3)[0], 2 - 2 * cosine if self.metric == L2 else cosine
        ours, theirs = (pairs(index.range_search(xq, radius)) for index in (self.index, self.truth))
        strays = ours.keys() ^ theirs.keys() if self.recall == 1 else ours.keys() - theirs.keys()
        assert all(abs((ours | theirs)[pair] - radius) < 1e-5 for pair in strays)
        assert len(ours) >= 0.9 * len(theirs) - 2

    @invariant()
    def agree(self):
        assert self.index.ntotal == self.truth.ntotal
        xq = self.rows(4)[0]
        self.compare(xq, 10, None)
        for id in self.truth.search(xq, 1)[1].ravel().tolist() if self.truth.ntotal else ():
            np.testing.assert_array_equal(self.index.reconstruct(id), self.truth.reconstruct(id))


class TrueToFaiss(SameAsFaiss):
    """Neighbours may be missed, but each result is a distinct, allowed row with its own score."""

    recall = 0.99

    def compare(self, xq, k, params):
        scores, ids = self.index.search(xq, k, params=params)
        all_scores, all_ids = self.truth.search(xq, max(self.truth.ntotal, k), params=params)
        np.testing.assert_array_equal(ids == -1, all_ids[:, :k] == -1)
        assert (np.diff(scores if self.metric == L2 else -scores) >= 0).all()
        same = (ids[..., None] == all_ids[:, None]) & np.isclose(scores[..., None], all_scores[:, None], atol=1e-5)
        assert same.any(axis=2).all()
        assert (same.any(axis=1).sum(axis=1) >= k).all()
        assert same[..., :k].any(axis=2).sum() >= 0.8 * ids.size - 1


TestAtRecallOne = SameAsFaiss.TestCase
TestAtTheDefaultRecall = TrueToFaiss.TestCase
TestAtRecallOne.settings = TestAtTheDefaultRecall.settings = SETTINGS
