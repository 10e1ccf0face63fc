"""One pool of threads for all kernels, which release the GIL."""

import _thread
import inspect
import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from time import perf_counter

import numpy.ma  # noqa: F401 (Numba imports it at the first call, when threads can hang on gevent's import lock)
from llvmlite.binding import ffi
from numba.core.compiler_lock import global_compiler_lock
from threadpoolctl import ThreadpoolController

from adapter.validation import whole_number

MAX_THREADS = 1024
_PART_SECONDS = 0.15  # Ctrl-C waits for at most two parts in a row
_FIRST_PART = 32  # items, before their speed is known


def _has_greenlets() -> bool:
    """Whether gevent or eventlet has replaced Python's locks, which then cannot be trusted between threads."""
    return not inspect.isbuiltin(_thread.allocate_lock)


class _Pool:
    """Threads that run jobs when they can. The caller must be able to do without them.

    `ThreadPoolExecutor` refuses work once the main thread has returned, so it is of no use here.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._jobs: deque[Callable[[], None]] = deque()
        self._idle: list[_thread.LockType] = []  # each idle thread waits for a lock of its own

    def submit(self, job: Callable[[], None]) -> None:
        self._jobs.append(job)
        try:
            self._idle.pop().release()
        except IndexError:
            try:
                _thread.start_new_thread(self._serve, ())
            except RuntimeError:  # the system, or an interpreter that is exiting, allows no more threads
                self._jobs.clear()

    def _serve(self) -> None:
        (wake := _thread.allocate_lock()).acquire()
        while True:
            try:
                self._jobs.popleft()()
            except IndexError:
                self._idle.append(wake)
                wake.acquire()


def _default_count() -> int:
    """`OMP_NUM_THREADS`, as in FAISS, or else the processors that this process may use."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(int(asked), MAX_THREADS) if asked.isdecimal() and int(asked) else usable


_count = _default_count()
_pool = _Pool()
_blas_lock = _thread.RLock()  # the one lock that gevent leaves alone
if _has_greenlets():  # or threads that load their first kernels at the same time can wait forever
    global_compiler_lock._lock = _thread.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)  # a child has none of its parent's threads
    # A lock that another thread held at the fork would never be released. They are taken from last to first.
    for _lock in ffi.lib._lock._lock, global_compiler_lock._lock, _blas_lock:
        os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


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


class _Parts:
    """Hands out the parts of one `in_parts`, each sized from the speed of the last."""

    def __init__(self, task: Callable[[slice], object], n: int, first: int, largest: int) -> None:
        self._task, self._n, self._first, self._largest = task, n, first, largest
        self._start, self._size, self._lock = 0, first, _thread.allocate_lock()
        self.errors: list[BaseException] = []

    def work(self) -> None:
        while True:
            with self._lock:
                start = self._start
                stop = self._start = min(start + self._size, self._n)
            if start == stop:
                return
            began = perf_counter()
            self._task(slice(start, stop))
            in_time = (stop - start) * _PART_SECONDS / max(perf_counter() - began, 1e-9)
            self._size = min(max(int(in_time), self._first), self._largest)

    def help(self, busy: _thread.LockType) -> None:
        """Work in another thread, which holds `busy` meanwhile."""
        with busy:
            try:
                self.work()
            except BaseException as error:
                self.errors.append(error)
                self.finish([])

    def finish(self, helpers: list[_thread.LockType]) -> None:
        """Hand out no more parts, and wait for those that have begun."""
        with self._lock:
            self._start = self._n
        for busy in helpers:
            with busy:
                pass


def in_parts(task: Callable[[slice], object], n: int, smallest: int, largest: int = 2**62) -> None:
    """Call `task` on slices that cover `range(n)`, in parallel. All calls have ended when this does.

    A part of `smallest` must be worth waking a thread for, and none is longer than `largest`. Ctrl-C has to wait for
    the parts that have begun, so their sizes follow the clock. A result must never depend on them.
    """
    threads = min(1 if _has_greenlets() else _count, n // max(smallest, 1))
    largest = max(min(largest, n if threads < 2 else max(smallest, n // (8 * threads))), 1)
    parts = _Parts(task, n, max(min(smallest, largest, _FIRST_PART), 1), largest)
    helpers = [_thread.allocate_lock() for _ in range(threads - 1)]
    try:
        for busy in helpers:
            _pool.submit(partial(parts.help, busy))
        parts.work()
        parts.finish(helpers)
    except BaseException:  # in a part, or during the wait
        parts.finish(helpers)
        raise
    if parts.errors:
        raise parts.errors[0]
