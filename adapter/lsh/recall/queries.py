"""Queries to rehearse with, of several kinds, all made from the index's own rows."""

from typing import NamedTuple

import numpy as np

from adapter.lsh.projection.points import BIAS, SCALE, Points
from adapter.lsh.sorting import counting_sort
from adapter.vectors.exact import MAX_SQUARED_LENGTH
from adapter.vectors.store import Store, vectors

HELD_ROWS = 384  # they measure a recall of 0.95 to within about 0.004
_OF_EACH_KIND = 64
_POOL = 1024  # rows that the other kinds are made from
_OTHERS = 16  # rows that stand for a bucket
# The first two kinds are typical stored rows and those far from their centroids. The last is made by `details` below.
ROWS, OUTLYING, DETAILS = 0, 1, 10


class Queries(NamedTuple):
    vectors: np.ndarray
    kinds: np.ndarray
    rows: np.ndarray  # the stored row that a query is, or -1

    def some(self, chosen: np.ndarray) -> "Queries":
        return Queries(*(array[chosen] for array in self))


def held_rows(points: Points, rng: np.random.Generator) -> np.ndarray:
    """Random rows to keep out of the fit, so that they are like new queries. A vector stored many times counts once."""
    count = min(HELD_ROWS, len(points.scalars) // 8)
    rows = rng.choice(len(points.scalars), 4 * count, replace=False)
    first = np.unique(points.scalars[rows][:, [SCALE, BIAS]], axis=0, return_index=True)[1]
    return rows[np.sort(first)[:count]]


def rehearsal_queries(
    store: Store, held: np.ndarray, buckets: np.ndarray, distances: np.ndarray, rng: np.random.Generator
) -> Queries:
    """`buckets` and `distances` give each row's bucket in the first table, and how far it is from that centroid."""
    pool, count = vectors(store, rng.integers(len(store.data), size=_POOL)), _OF_EACH_KIND
    unit = max(np.abs(pool).max(), np.float32(1e-30))  # so that no square overflows or vanishes
    pool /= unit

    def rows() -> np.ndarray:
        return pool[rng.integers(_POOL, size=count)]

    def means(fewest: int, most: int) -> np.ndarray:
        sizes = np.geomspace(fewest, most, count).round().astype(int)
        return np.stack([pool[rng.integers(_POOL, size=size)].mean(axis=0) for size in sizes])

    def noise(like: np.ndarray) -> np.ndarray:
        return rng.standard_normal(like.shape, np.float32) * np.sqrt(np.square(like).mean(axis=1, keepdims=True))

    def details() -> np.ndarray:
        """What sets a row apart from others in its bucket. The rows that share it may be in any bucket."""
        order, edges = counting_sort(np.ascontiguousarray(buckets))
        chosen = rng.integers(len(buckets), size=count)
        others = order[rng.integers(edges[buckets[chosen]], edges[buckets[chosen] + 1], (_OTHERS, count))]
        return (vectors(store, chosen) - vectors(store, others.ravel()).reshape(_OTHERS, count, -1).mean(axis=0)) / unit

    every_other = np.arange(count)[:, None] % 2 == 0
    made = [
        means(2, 4),
        means(5, 64),
        means(64, _POOL),
        rows() - rows() + rows() * every_other,  # differences, and analogies
        -rows(),
        rows() + noise(rows() - pool.mean(axis=0)) * np.geomspace(0.5, 2, count, dtype=np.float32)[:, None],
        np.where(every_other, noise(rows()), rng.permuted(rows(), axis=1)),  # as if from an unrelated model
        rows() * np.geomspace(1.5, 8, count, dtype=np.float32)[:, None],
        pool.mean(axis=0) + details(),
    ]
    stored = [held, np.argpartition(distances, -count)[-count:]]  # typical rows, and outlying ones
    kinds = [vectors(store, some) for some in stored] + [some * unit for some in made]
    x = np.vstack(kinds, dtype=np.float32)
    numbers = np.arange(len(kinds)).repeat([len(kind) for kind in kinds])
    queries = Queries(x, numbers, np.concatenate([*stored, np.full(len(made) * count, -1)]))
    return queries.some(np.einsum("ij,ij->i", x, x, dtype=np.float64) < MAX_SQUARED_LENGTH / 2)
