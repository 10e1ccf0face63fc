"""Run a plan on many queries: in parallel, and in an order that keeps their buckets in the cache."""

from collections.abc import Callable

import numpy as np

from adapter.compiler.simd import LINE
from adapter.lsh.hashing.rows import first_buckets
from adapter.lsh.projection.rows import project_rows
from adapter.lsh.search.cost import QUERY_WORK
from adapter.lsh.search.state import Stages
from adapter.threads import in_parts
from adapter.vectors.exact import scorable
from adapter.vectors.metrics import Metric
from adapter.vectors.store import as_store

THREAD_WORTHY = 16  # queries
_CACHE_BYTES = 24 << 20  # fewer bytes of sketches stay in a last-level cache in any order
_READS = 2  # of each sketch in a batch, on average, before an order can save many of them

Run = Callable[[np.ndarray, np.ndarray, np.ndarray], int]  # as `search_tables`, given its last three arguments


def _by_bucket(stages: Stages, work: float, xq: np.ndarray, metric: Metric) -> np.ndarray | None:
    """An order in which a query finds its buckets still in the cache, if that pays for hashing it twice."""
    size = stages.buckets.blocks.nbytes
    if size < _CACHE_BYTES or work < _READS * max(QUERY_WORK, size / LINE / len(xq)) or not scorable(xq):
        return None
    return np.argsort(first_buckets(stages.hasher, project_rows(stages.projection, as_store(xq, metric))))


def run_batch(
    run: Run, stages: Stages, work: float, metric: Metric, xq: np.ndarray, D: np.ndarray, I: np.ndarray
) -> int:
    """What `run(xq, D, I)` does. `work` is that of a usual query."""
    left: list[int] = []
    order = _by_bucket(stages, work, xq, metric)

    def part(some: slice) -> None:
        these = some if order is None else order[some]
        scores, rows = D[these], I[these]
        left.append(run(xq[these], scores, rows))
        D[these], I[these] = scores, rows

    in_parts(part, len(xq), THREAD_WORTHY, 4096)
    return -1 if -1 in left else sum(left)
