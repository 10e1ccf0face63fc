"""One pool of threads for all kernels, which release the GIL."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

from adapter.validation import whole_number

MAX_THREADS = 1024


def _default_count() -> int:
    """`OMP_NUM_THREADS`, as in FAISS, or else the processors that this process may use."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(int(asked), MAX_THREADS) if asked.isdecimal() and int(asked) else usable


def _new_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(MAX_THREADS, "lsh-adapter")  # starts a thread only when none is idle


_count = _default_count()
_pool: ThreadPoolExecutor
_new_pool()
_blas_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_pool)  # a child has none of its parent's threads
    os.register_at_fork(
        before=_blas_lock.acquire, after_in_parent=_blas_lock.release, after_in_child=_blas_lock.release
    )


def set_num_threads(n: int) -> None:
    """Use up to `n` threads in each `add` and `search`. Results do not depend on it."""
    global _count
    _count = whole_number(n, "the number of threads", 1, MAX_THREADS)


def get_num_threads() -> int:
    """The most threads that an `add` or a `search` uses."""
    return _count


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """BLAS's threads would change its rounding and, on a busy machine, spin for far longer than they work."""
    with _blas_lock, _blas().limit(limits=1):
        yield


def in_parts(task: Callable[[slice], object], n: int, smallest: int, largest: int = 2**62) -> None:
    """Call `task` on slices that cover `range(n)`, in parallel. All calls have ended when this does.

    A part of `smallest` must be worth waking a thread for; one of `largest` bounds the wait after Ctrl-C.
    """
    threads = min(_count, n // max(smallest, 1))
    size = max(min(largest, n if threads < 2 else max(smallest, n // (8 * threads))), 1)
    starts = list(range(0, n, size))[::-1]

    def work() -> None:
        try:
            while True:
                try:
                    start = starts.pop()
                except IndexError:
                    return
                task(slice(start, min(start + size, n)))
        finally:
            starts.clear()  # after an error, the other threads stop too

    helpers = [_pool.submit(work) for _ in range(threads - 1)]
    try:
        work()
    finally:
        wait(helpers := [helper for helper in helpers if not helper.cancel()])
    for helper in helpers:
        helper.result()
