"""Searches whose results are compared between processors: `python -m tests.compiler.searches FOLDER`.

The first run saves its indexes in the folder. Every run searches those, and builds its own too.
"""

import sys
from pathlib import Path

import numpy as np

import adapter
from adapter.compiler.isa import PATH

D = 264  # wide enough for a projection and for refine codes, and no multiple of 16
CASES = {
    "plain": lambda: adapter.IndexHyperplaneLSH(D, recall=0.95),
    "l2": lambda: adapter.IndexHyperplaneLSH(D, adapter.METRIC_L2, recall=0.95, storage="int8"),
    "masked": lambda: adapter.IndexMaskedLSH(adapter.DimensionMask(D, range(0, D, 5)), recall=0.95, storage="float16"),
}


def run(folder):
    """For each case: the scores and ids from the saved index, and the ids from a new and an exact one."""
    rng = np.random.default_rng(0)  # whole numbers, so that every machine gets the same
    x = rng.integers(-9, 10, (4200, 12)) @ rng.integers(-9, 10, (12, D)) + rng.integers(-40, 41, (4200, D))
    xb, xq = np.split(x.astype(np.float32) / 1024, [4000])
    results = {}
    for name, make in CASES.items():
        (index := make()).add(xb)
        if not (path := folder / f"{name}.index").exists():
            adapter.write_index(index, path)
        results[f"{name}.scores"], results[f"{name}.saved"] = adapter.read_index(path).search(xq, 10)
        results[f"{name}.new"], index.recall = index.search(xq, 10)[1], 1
        results[f"{name}.exact"] = index.search(xq, 10)[1]
    return results


def assert_same_neighbours(ours, theirs, fused):
    """Without a fused multiply-add, rounding differs, and a few near ties go the other way."""

    def shared(a, b):
        return (a[:, :, None] == b[:, None]).any(axis=2).mean()

    for name in CASES:
        assert shared(ours[f"{name}.exact"], ours[f"{name}.new"]) >= 0.94
        for kind in "saved", "exact":
            assert shared(ours[f"{name}.{kind}"], theirs[f"{name}.{kind}"]) >= (1 if fused else 0.995)
        if fused:
            assert ours[f"{name}.scores"].tobytes() == theirs[f"{name}.scores"].tobytes()


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    np.savez(folder / f"{PATH}.npz", **run(folder))
