import _thread
import signal
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapter import get_num_threads, set_num_threads, threads
from adapter.threads import in_parts
from tests.index.support import run_python


@pytest.fixture(autouse=True, scope="module")
def _three_threads():
    before = get_num_threads()
    set_num_threads(3)
    yield
    set_num_threads(before)


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(0, 500), st.integers(0, 100), st.integers(1, 200))
def test_the_parts_cover_the_range_once(n, smallest, largest):
    parts = []
    in_parts(lambda some: parts.append(range(n)[some]), n, smallest, largest)
    assert sorted(i for part in parts for i in part) == list(range(n))
    assert all(len(part) <= largest for part in parts)


def test_parts_run_at_the_same_time():
    all_here, turns = threading.Barrier(3, timeout=60), []
    in_parts(lambda _: turns.append(all_here.wait()), 3, 1)
    assert sorted(turns) == [0, 1, 2]


def test_an_error_in_any_part_reaches_the_caller():
    for failing in range(6):
        with pytest.raises(ZeroDivisionError):
            in_parts(lambda some, failing=failing: 1 / (some.start - failing), 6, 1)


@pytest.mark.parametrize("n", [0, 1.5, "2"])
def test_a_bad_number_of_threads_is_refused(n):
    with pytest.raises(ValueError, match="number of threads"):
        set_num_threads(n)


@pytest.mark.parametrize(("seconds", "smallest"), [(1e-6, 16), (1e-3, 16), (4e-3, 128)])
def test_parts_are_sized_so_that_ctrl_c_waits_little(monkeypatch, seconds, smallest):
    """On a clock that moves by `seconds` for each item."""
    sizes = []
    monkeypatch.setattr(threads, "_count", 1)
    monkeypatch.setattr(threads, "perf_counter", lambda: seconds * sum(sizes))
    in_parts(lambda some: sizes.append(some.stop - some.start), int(2 / seconds), smallest)
    assert max(sizes) * seconds < 0.25
    assert min(sizes[1:-1]) * seconds > 0.1


def test_ctrl_c_starts_no_more_parts_and_waits_for_those_that_have_begun():
    begun, ended, all_here, interrupted = [], [], threading.Barrier(3, timeout=60), threading.Event()
    main = threading.get_ident()

    def task(some):
        begun.append(some)
        try:
            if len(begun) <= 3:
                all_here.wait()
            if threading.get_ident() == main:
                _thread.interrupt_main()
            interrupted.wait(60)
        finally:
            interrupted.set()
            ended.append(some)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores SIGINT
    try:
        with pytest.raises(KeyboardInterrupt):
            in_parts(task, 10**9, 1, 1)
    finally:
        signal.signal(signal.SIGINT, before)
    assert len(ended) == len(begun) < 10**9


def test_the_caller_does_all_the_work_if_no_thread_can_start(monkeypatch):
    def refuse(*_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threads, "_pool", threads._Pool())
    monkeypatch.setattr(_thread, "start_new_thread", refuse)
    in_parts((parts := []).append, 6, 1)
    assert parts == [slice(start, start + 1) for start in range(6)]


WORK = """
def work(*_):
    import adapter, faiss, numpy as np
    adapter.set_num_threads(2)
    x, found = np.random.default_rng(0).standard_normal((2500, 16), np.float32), []
    for index in adapter.IndexHyperplaneLSH(16, adapter.METRIC_L2), faiss.IndexFlatL2(16):
        index.add(x)
        found.append(index.search(x, 1)[1])
    print((found[0] == found[1]).all())
"""


def test_an_index_works_after_the_main_thread_returns_and_at_exit():
    late = """
import adapter, atexit, threading
atexit.register(work)
threading.Thread(target=lambda: work(threading.main_thread().join())).start()
"""
    assert run_python(WORK + late) == "True\n" * 2


@pytest.mark.parametrize("first", ["", "import adapter"])
def test_an_index_works_in_gevents_thread_pool(first):
    pytest.importorskip("gevent")
    pooled = f"""
{first}
import gevent.monkey
gevent.monkey.patch_all()
import adapter, faiss
gevent.get_hub().threadpool.map(work, range(12))
work()
"""
    assert run_python(WORK + pooled).count("True") == 13
