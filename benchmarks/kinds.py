"""Seeded kinds of data and kinds of query, to cross with each other. The tests take a sample of them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Random = np.random.Generator
IP, L2 = 0, 1


def unit(x: np.ndarray) -> np.ndarray:
    return x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-30)


def zipf(rng: Random, choices: int, size: int | tuple[int, ...]) -> np.ndarray:
    shares = 1 / np.arange(1, choices + 1)
    return rng.choice(choices, size, p=shares / shares.sum())


def embeddings(rng: Random, n: int, d: int = 64) -> np.ndarray:
    """Unit vectors in overlapping topics, with a falling spectrum and a common direction."""
    rank = min(d, 256)
    x = rng.standard_normal((200, rank))[rng.integers(200, size=n)] + 0.7 * rng.standard_normal((n, rank))
    return unit((x + rng.standard_normal(rank)) / np.arange(3, rank + 3) ** 0.6 @ rng.standard_normal((rank, d)))


def word_counts(rng: Random, n: int, words: int = 600) -> np.ndarray:
    """Short documents, each with half its words from one topic."""
    topics, x = rng.integers(words, size=(100, 30)), np.zeros((n, words))
    chosen = np.hstack([zipf(rng, words, (n, 8)), topics[zipf(rng, 100, (n, 1)), zipf(rng, 30, (n, 8))]])
    np.add.at(x, (np.arange(n)[:, None], chosen), 1)
    return x


def tf_idf(rng: Random, n: int) -> np.ndarray:
    x = word_counts(rng, n)
    return unit(x * (np.log(n / np.maximum((x > 0).sum(axis=0), 1)) + 1))


def table(rng: Random, n: int) -> np.ndarray:
    """Correlated, skewed columns, each in units of its own."""
    x = rng.standard_normal((n, 12)) @ rng.standard_normal((12, 24)) / 3 + 0.3 * rng.standard_normal((n, 24))
    return np.exp(x) * 10 ** rng.uniform(-2, 3, 24)


def places(rng: Random, n: int) -> np.ndarray:
    """Latitude and longitude, close around cities."""
    return rng.uniform([-60, -180], [70, 180], (300, 2))[zipf(rng, 300, n)] + rng.normal(0, 0.05, (n, 2))


def nested_clusters(rng: Random, n: int) -> np.ndarray:
    """Clusters within clusters, each level a tenth the size of the one above."""
    leaves = rng.integers(1000, size=n)
    levels = (
        0.1**level * rng.standard_normal((10 ** (level + 1), 48))[leaves // 10 ** (2 - level)] for level in range(3)
    )
    return sum(levels, 0.001 * rng.standard_normal((n, 48)))


def tight_clusters(rng: Random, n: int) -> np.ndarray:
    return unit(rng.standard_normal((n // 20, 32))[rng.integers(n // 20, size=n)] + 0.3 * rng.standard_normal((n, 32)))


def rare_topics(rng: Random, n: int, d: int) -> np.ndarray:
    """A few dozen rows, and half of the last thousand, come from topics of another model."""
    x, other = embeddings(rng, n, d), unit(rng.standard_normal((3, d)))
    rare = np.r_[rng.choice(n - 1000, 36, replace=False), n - 1000 : n : 2]
    x[rare] = unit(other[np.arange(len(rare)) % 3] + 0.8 * unit(rng.standard_normal((len(rare), d))))
    return x


def uneven_norms(rng: Random, n: int) -> np.ndarray:
    return embeddings(rng, n, 256) * rng.lognormal(0, 0.7, (n, 1))


def copies(rng: Random, n: int) -> np.ndarray:
    """Some vectors are stored hundreds of times."""
    return embeddings(rng, n, 128)[np.r_[zipf(rng, n - 1000, n - 1000), n - 1000 : n]]


class DataKind(NamedTuple):
    make: Callable[[Random, int], np.ndarray]
    metric: int


DATA = {
    "embeddings": DataKind(embeddings, IP),
    "wide embeddings": DataKind(lambda rng, n: embeddings(rng, n, 768), IP),
    "a narrow cone": DataKind(lambda rng, n: unit(embeddings(rng, n, 384) + 0.2), L2),
    "uneven norms": DataKind(uneven_norms, IP),
    "uneven norms, L2": DataKind(uneven_norms, L2),
    "Gaussian noise": DataKind(lambda rng, n: rng.standard_normal((n, 128)), IP),
    "heavy tails": DataKind(lambda rng, n: rng.standard_t(2, (n, 40)), L2),
    "a cube": DataKind(lambda rng, n: rng.random((n, 8)), L2),
    "word counts": DataKind(word_counts, L2),
    "TF-IDF": DataKind(tf_idf, IP),
    "a table": DataKind(table, L2),
    "a table, by inner product": DataKind(table, IP),
    "places": DataKind(places, L2),
    "nested clusters": DataKind(nested_clusters, L2),
    "tight clusters": DataKind(tight_clusters, IP),
    "rare topics": DataKind(lambda rng, n: rare_topics(rng, n, 512), IP),
    "rare topics, narrow": DataKind(lambda rng, n: rare_topics(rng, n, 96), IP),
    "copies": DataKind(copies, IP),
}


def _means(size: int) -> Callable[[Random, np.ndarray, np.ndarray], np.ndarray]:
    return lambda rng, base, fresh: np.stack([base[rng.integers(len(base), size=size)].mean(axis=0) for _ in fresh])


def _other_modality(rng: Random, base: np.ndarray, fresh: np.ndarray) -> np.ndarray:
    """A little of each row, plus a fixed rearrangement of it and a shift that all share."""
    shift = rng.standard_normal(base.shape[1]) * np.sqrt(np.square(base, dtype=float).mean())
    return 0.3 * fresh + 0.7 * fresh[:, rng.permutation(base.shape[1])] + 0.7 * shift


# Each takes the stored rows, and as many fresh rows of the same kind as there are to be queries.
QUERIES: dict[str, Callable[[Random, np.ndarray, np.ndarray], np.ndarray]] = {
    "rows": lambda rng, base, fresh: fresh,
    "means of 3": _means(3),
    "means of 20": _means(20),
    "means of 500": _means(500),
    "differences": lambda rng, base, fresh: fresh - rng.permutation(fresh),
    "negations": lambda rng, base, fresh: -fresh,
    "half the values": lambda rng, base, fresh: fresh * (rng.random(fresh.shape) < 0.5),
    "five times a row": lambda rng, base, fresh: 5 * fresh,
    "another modality": _other_modality,
}


def make_rows(kind: DataKind, n: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """`n` rows to store, and 1,000 fresh ones."""
    x = kind.make(np.random.default_rng(seed), n + 1000).astype(np.float32)
    return x[:n], x[n:]


def make_queries(kind: str, base: np.ndarray, fresh: np.ndarray, seed: int = 0) -> np.ndarray:
    return np.ascontiguousarray(QUERIES[kind](np.random.default_rng([seed, 1]), base, fresh), np.float32)
