"""Vectors, indexes and comparisons that the tests of the FAISS surface share."""

import multiprocessing
import subprocess
import sys
from pathlib import Path

import faiss
import numpy as np

import adapter

D = 32
HASHED = 2500  # rows: enough that an index builds tables
IP, L2 = faiss.METRIC_INNER_PRODUCT, faiss.METRIC_L2
ROOT = Path(adapter.__file__).parents[1]


def vectors(n, seed=0, d=D):
    """Unit vectors that lie near a subspace, as embeddings do."""
    rng, basis = np.random.default_rng(seed), np.random.default_rng(99).standard_normal((8, d))
    x = rng.standard_normal((n, 8)) @ basis + 0.5 * rng.standard_normal((n, d)) + 1
    return (x / np.linalg.norm(x, axis=1, keepdims=True)).astype(np.float32)


def plain(metric=IP, d=D, **options):
    return adapter.IndexHyperplaneLSH(d, metric, **options)


def masked(metric=IP, d=D, **options):
    return adapter.IndexMaskedLSH(adapter.DimensionMask(d, np.arange(1, d, 6)), metric, **options)


def flat(metric=IP, d=D):
    return faiss.IndexFlatL2(d) if metric == L2 else faiss.IndexFlatIP(d)


def filled(index, x, ids=None):
    if ids is None:
        index.add(x)
    else:
        index.add_with_ids(x, ids)
    return index


def oracle(x, ids=None, metric=IP):
    index = flat(metric, x.shape[1])
    return filled(index if ids is None else faiss.IndexIDMap2(index), x, ids)


def assert_same_results(ours, theirs):
    """Equal but for rounding, which may swap near ties."""
    (scores, ids), (true_scores, true_ids) = ours, theirs
    assert (scores.dtype, ids.dtype, ids.shape) == (np.float32, np.int64, true_ids.shape)
    np.testing.assert_allclose(scores, true_scores, rtol=1e-5, atol=1e-5)
    np.testing.assert_array_equal(ids == -1, true_ids == -1)
    for query, place in np.argwhere(ids != true_ids):
        tied = np.abs(true_scores[query] - true_scores[query, place]) < 1e-5
        assert tied[-1] or ids[query, place] in true_ids[query, tied]
    assert (ids == true_ids).sum() >= ids.size / 2


def assert_identical(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        assert a.tobytes() == b.tobytes()


def recall(ids, true_ids):
    return (true_ids[:, :, None] == ids[:, None, :]).any(axis=2)[true_ids != -1].mean()


def pairs(result):
    """The (query, id) pairs of a range search, with their scores."""
    lims, scores, ids = result
    queries = np.repeat(np.arange(len(lims) - 1), np.diff(lims.astype(np.int64)))
    return dict(zip(zip(queries.tolist(), ids.tolist(), strict=True), scores.tolist(), strict=True))


def in_child(function, *arguments, method="fork", seconds=300):
    """Call a function in another process, where a crash or a hang fails one test and not the run."""
    child = multiprocessing.get_context(method).Process(target=function, args=arguments)
    child.start()
    child.join(seconds)
    code = child.exitcode
    child.kill()
    child.join()
    assert code == 0, f"the child ended with {code}"


def run_python(code, **options):
    """What a new interpreter prints."""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout
