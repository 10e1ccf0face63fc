"""The timing rules: warmed up, best of several repeats, on a stated number of threads."""

from collections.abc import Callable, Iterable
from time import perf_counter as clock
from typing import Any, TypeVar

import faiss
from threadpoolctl import threadpool_limits

import adapter

T = TypeVar("T")

REPEATS = 5
ENOUGH_SECONDS = 1.0  # repeats stop once they have taken this long, as noise matters less in long runs


def use_threads(threads: int) -> None:
    """Give this many threads to our indexes, to FAISS, and to every BLAS and OpenMP that is loaded."""
    adapter.set_num_threads(threads)
    faiss.omp_set_num_threads(threads)
    threadpool_limits(threads)


def timed(call: Callable[[], T]) -> tuple[T, float]:
    """What `call` returns, and the seconds it took."""
    start = clock()
    result = call()
    return result, clock() - start


def best_seconds(call: Callable[[], object], repeats: int = REPEATS) -> float:
    """The shortest of 2 to `repeats` runs. The first run is the warm-up."""
    runs = [timed(call)[1], timed(call)[1]]
    while len(runs) < repeats and sum(runs) < ENOUGH_SECONDS:
        runs.append(timed(call)[1])
    return min(runs)


def batch_microseconds(search: Callable[[Any], object], queries: Any) -> float:
    """Microseconds a query when `search` takes all the queries at once."""
    return best_seconds(lambda: search(queries)) / len(queries) * 1e6


def single_microseconds(search: Callable[[Any], object], queries: Iterable[Any]) -> float:
    """Microseconds a query when `search` takes one at a time. `xq[:, None]` gives it shape (1, d)."""
    rows = list(queries)
    return best_seconds(lambda: [search(row) for row in rows]) / len(rows) * 1e6
