from dataclasses import replace
from importlib.util import find_spec

import faiss
import numpy as np
import pytest

from benchmarks.contenders import CONTENDERS
from benchmarks.contenders.base import pca_widths
from benchmarks.datasets import VectorSet
from benchmarks.oracle import Oracle
from benchmarks.tuning import Tuner

PEERS = [name for name, kind in CONTENDERS.items() if kind.module != "adapter"]


@pytest.mark.parametrize("metric", [faiss.METRIC_INNER_PRODUCT, faiss.METRIC_L2])
@pytest.mark.parametrize("name", PEERS)
def test_each_peer_finds_the_oracles_neighbours_among_vectors_of_uneven_length(tiny, name, metric):
    kind = CONTENDERS[name]
    if not find_spec(kind.module):
        pytest.skip(f"{kind.module} is not installed")
    lengths = np.random.default_rng(0).uniform(0.7, 1.3, (len(tiny.base), 1)).astype(np.float32)
    data = replace(tiny, base=tiny.base * lengths, metric=metric)
    index, oracle = kind(data, 1, **kind.builds(data)[-1]), Oracle(data, 10)
    tuner = Tuner(index, oracle)
    trial = tuner.quickest(10, 0.95)
    tuner.configure(10, trial.effort, trial.shortlist)
    assert oracle.recall(index.search(data.queries)) == trial.recall >= 0.95
    assert oracle.recall(np.vstack([index.search_one(query) for query in data.queries[:, None]])) >= 0.94


def test_queries_unlike_the_stored_vectors_get_a_wider_pca():
    rows = np.random.default_rng(0).standard_normal((2_000, 256), np.float32)
    narrow = rows * np.where(np.arange(256) < 96, 1, 0.01)
    assert pca_widths(VectorSet("", narrow[100:], narrow[:100]), 0.99) == [96]
    assert pca_widths(VectorSet("", narrow[100:], rows[:100]), 0.99) == [256]
