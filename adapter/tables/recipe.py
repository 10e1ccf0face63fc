"""What the user chose about the tables."""

from typing import NamedTuple

import numpy as np

MAX_TABLES = 256
MAX_BITS = 64
MAX_PROBES = 2**20


class Recipe(NamedTuple):
    planes: str
    n_tables: int | None
    n_bits: int | None
    seed: int
    kept: np.ndarray  # the dimensions of the stored vectors that the tables see, ascending


class Effort(NamedTuple):
    """How hard to search. A given `n_probes` overrides `recall`."""

    recall: float
    n_probes: int | None
    filtered: bool = False  # the rows allowed may lie far from the query's buckets
