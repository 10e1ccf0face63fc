"""Data that looks like embeddings, and the recall promise as an assertion."""

import numpy as np
import pytest

from tests.index.support import IP, L2, oracle

both_metrics = pytest.mark.parametrize("metric", [IP, L2], ids=["ip", "l2"])


def unit(x):
    return (x / np.linalg.norm(x, axis=1, keepdims=True)).astype(np.float32)


def embeddings(n, d=64, seed=0, model=0):
    """Unit vectors in 200 overlapping topics, with a falling spectrum and a common direction."""
    rng, fixed = np.random.default_rng([model, seed, 1]), np.random.default_rng([model, 0, 2])
    rank = min(d, 256)
    axes, topics = fixed.standard_normal((rank, d)), fixed.standard_normal((200, rank))
    x = topics[rng.integers(200, size=n)] + 0.7 * rng.standard_normal((n, rank)) + fixed.standard_normal(rank)
    return unit(x / np.arange(3, rank + 3) ** 0.6 @ axes)


def true_scores(xb, xq, ids, metric):
    """In float64, and greater is better."""
    x, q = xb[ids].astype(float), xq[:, None].astype(float)
    return -np.square(x - q).sum(axis=2) if metric == L2 else (x * q).sum(axis=2)


def reached(index, xb, xq, k):
    """The recall against FAISS's flat index, where a row as good as the last true one counts.

    Also checks that the ids are distinct and the scores exact and in order.
    """
    metric, (D, I) = index.metric_type, index.search(xq, k)
    assert I.min() >= 0 and (np.diff(np.sort(I)) > 0).all()
    scores, ordered = true_scores(xb, xq, I, metric), -D if metric == L2 else D
    rounding = 1e-5 * np.abs(scores).max(axis=1, keepdims=True)
    assert (np.abs(ordered - scores) <= 10 * rounding).all() and (np.diff(ordered) <= 0).all()
    last = true_scores(xb, xq, oracle(xb, metric=metric).search(xq, k)[1][:, -1:], metric)
    return (scores >= last - rounding / 10).mean()


def assert_promise(index, xb, xq, recalls=(0.9, 0.99), ks=(10,)):
    for index.recall in recalls:
        for k in ks:
            assert reached(index, xb, xq, k) >= index.recall - min(0.01, (1 - index.recall) / 2), (index, k)


def share_probed(index, xq):
    return np.mean([len(ids) for ids in index.candidates(xq)]) / index.ntotal
