"""Twenty more kinds of data, which only the wide sweep uses: a check on what the first kinds did not think of."""

import numpy as np

from benchmarks.kinds import IP, L2, DataKind, Random, embeddings, unit, word_counts, zipf


def swiss_roll(rng: Random, n: int) -> np.ndarray:
    turn = rng.uniform(5, 14, n)
    return np.c_[turn * np.cos(turn), rng.uniform(0, 20, n), turn * np.sin(turn)]


def random_walks(rng: Random, n: int) -> np.ndarray:
    return rng.standard_normal((n, 200)).cumsum(axis=1)


def windows(rng: Random, n: int) -> np.ndarray:
    """Overlapping windows of one long signal, in order, so that the queries come from its future."""
    signal = np.sin(np.arange(n + 95) / 9) + 0.02 * rng.standard_normal(n + 95).cumsum() + rng.normal(0, 0.3, n + 95)
    return np.lib.stride_tricks.sliding_window_view(signal, 96)


def one_hot_columns(rng: Random, n: int) -> np.ndarray:
    """Twelve categories, and a price that dwarfs them."""
    return np.hstack([*(np.eye(10)[zipf(rng, 10, n)] for _ in range(12)), rng.lognormal(3, 1, (n, 1))])


def fingerprints(rng: Random, n: int) -> np.ndarray:
    return (rng.random((400, 1024)) < 0.04)[zipf(rng, 400, n)] ^ (rng.random((n, 1024)) < 0.01)


def ratings(rng: Random, n: int) -> np.ndarray:
    tastes = embeddings(rng, n, 300)
    return (3 + 25 * tastes).round().clip(1, 5) * (rng.random(tastes.shape) < 0.5 / np.arange(1, 301) ** 0.4)


def spectra(rng: Random, n: int) -> np.ndarray:
    """Photon counts under a few peaks."""
    peaks = np.exp(-np.square(np.arange(160) - rng.uniform(0, 160, (n, 3, 1))) / 30) * rng.lognormal(3, 1, (n, 3, 1))
    return rng.poisson(1 + peaks.sum(axis=1))


def activations(rng: Random, n: int) -> np.ndarray:
    return np.maximum(embeddings(rng, n, 48) @ rng.standard_normal((48, 1000)) - 0.5, 0)


def rogue_dimensions(rng: Random, n: int) -> np.ndarray:
    """Three dimensions are sixty times the rest, as in a language model's hidden states."""
    return embeddings(rng, n, 320) * np.where(np.arange(320) < 3, 60, 1)


def two_modalities(rng: Random, n: int) -> np.ndarray:
    return np.where(rng.random((n, 1)) < 0.97, embeddings(rng, n, 400), embeddings(rng, n, 400))


def many_subspaces(rng: Random, n: int) -> np.ndarray:
    x, members = np.empty((n, 256)), zipf(rng, 150, n)
    for subspace in range(150):
        x[members == subspace] = rng.standard_normal(((members == subspace).sum(), 6)) @ rng.standard_normal((6, 256))
    return unit(x)


def near_copies(rng: Random, n: int) -> np.ndarray:
    return embeddings(rng, n // 6, 288)[rng.integers(n // 6, size=n)] + rng.normal(0, 1e-4, (n, 288))


def stray_rows(rng: Random, n: int) -> np.ndarray:
    """One row in 500 is noise, a hundred times as long as the rest."""
    return np.where(rng.random((n, 1)) < 0.002, 100 * unit(rng.standard_normal((n, 100))), embeddings(rng, n, 100))


MORE_DATA = {
    "a Swiss roll": DataKind(swiss_roll, L2),
    "a globe": DataKind(lambda rng, n: unit(rng.standard_normal((n, 3))), IP),
    "a grid of whole numbers": DataKind(lambda rng, n: rng.integers(12, size=(n, 5)), L2),
    "random walks": DataKind(random_walks, L2),
    "windows of a signal": DataKind(windows, L2),
    "one-hot columns": DataKind(one_hot_columns, L2),
    "binary fingerprints": DataKind(fingerprints, L2),
    "signs": DataKind(lambda rng, n: np.sign(embeddings(rng, n, 256)), IP),
    "ratings": DataKind(ratings, IP),
    "word counts, by inner product": DataKind(word_counts, IP),
    "topic shares": DataKind(lambda rng, n: rng.dirichlet(np.full(60, 0.08), n), L2),
    "spectra": DataKind(spectra, L2),
    "rectified activations": DataKind(activations, IP),
    "rogue dimensions": DataKind(rogue_dimensions, IP),
    "two modalities": DataKind(two_modalities, IP),
    "many subspaces": DataKind(many_subspaces, IP),
    "near copies": DataKind(near_copies, L2),
    "stray rows": DataKind(stray_rows, IP),
    "far from the origin": DataKind(lambda rng, n: embeddings(rng, n, 80) + 300, L2),
    "4,096 dimensions": DataKind(lambda rng, n: embeddings(rng, n, 4096), IP),
}
