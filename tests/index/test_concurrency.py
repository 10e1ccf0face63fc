import io
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import adapter
from tests.index.support import HASHED, assert_identical, filled, in_child, masked, plain, vectors

XB, XQ = vectors(HASHED), vectors(64, seed=1)


@pytest.fixture(autouse=True)
def _busy_threads():
    interval, threads = sys.getswitchinterval(), adapter.get_num_threads()
    sys.setswitchinterval(1e-5)
    adapter.set_num_threads(3)
    yield
    sys.setswitchinterval(interval)
    adapter.set_num_threads(threads)


def answer(index):
    return b"".join(array.tobytes() for array in index.search(XQ, 10))


def reloaded(index):
    adapter.write_index(index, file := io.BytesIO())
    return adapter.read_index(io.BytesIO(file.getvalue()))


def changes(index):
    for turn, n in enumerate([1, 30, 100, 1, 200, 100, 1500, 70, 5, 100]):
        yield index.add(vectors(n, seed=turn + 2))
        yield index.remove_ids(np.arange(turn, 2000, 40))


@pytest.mark.parametrize("make", [plain, masked])
def test_searches_and_saves_beside_changes_see_the_index_before_or_after_each(make):
    rehearsal, index, done = filled(make(), XB), filled(make(), XB), threading.Event()
    possible = [answer(rehearsal), *(answer(rehearsal) for _ in changes(rehearsal))]

    def watch(look):
        seen = [look(index)]
        while not done.is_set():
            seen.append(look(index))
        return seen

    with ThreadPoolExecutor(3) as pool:
        watchers = [pool.submit(watch, look) for look in (answer, answer, lambda i: answer(reloaded(i)))]
        try:
            for _ in changes(index):
                done.wait(0.003)
        finally:
            done.set()
    seen = {result for watcher in watchers for result in watcher.result()}
    assert len(seen) > 2
    assert seen <= set(possible)


def test_adds_and_removals_from_many_threads_lose_nothing():
    index = plain()

    def work(first):
        for start in range(first, HASHED, 100):
            index.add_with_ids(XB[start : start + 25], np.arange(start, start + 25))
            assert index.remove_ids([start]) == 1

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(0, 100, 25)))
    kept = np.flatnonzero(np.arange(HASHED) % 25)
    assert index.ntotal == len(kept)
    np.testing.assert_array_equal(index.reconstruct_batch(kept), XB[kept])


@pytest.mark.parametrize("recall", [0.99, 1])
def test_python_runs_in_other_threads_during_a_search(recall):
    index, xq, events = filled(plain(recall=recall), XB), vectors(20_000), []
    index.search(xq[:50], 10)
    adapter.set_num_threads(1)
    sys.setswitchinterval(1000)  # so the searcher stops only where it releases the GIL itself
    out = np.empty((len(xq), 10), np.int64)
    searcher = threading.Thread(target=lambda: events.append(index.search(xq, 10, I=out)))
    searcher.start()
    while searcher.is_alive():
        events.append(sys._current_frames().get(searcher.ident))
        events[-1] = events[-1] and events[-1].f_globals["__name__"]
        searcher.join(0.002)
    assert sum(str(event).startswith(("adapter.lsh", "adapter.vectors")) for event in events) >= 2


def search_and_add(index, expected):
    assert_identical(index.search(XQ, 10), expected)
    index.add(XB[:300])
    assert index.ntotal == HASHED + 300


def test_a_child_forked_in_the_middle_of_a_change_searches_and_adds():
    index = filled(plain(), XB)
    expected = index.search(XQ, 10)
    with index._lock:
        in_child(search_and_add, index, expected, seconds=120)


def test_a_spawned_child_gets_the_same_results_from_a_pickle():
    index = filled(masked(), XB)
    in_child(search_and_add, index, index.search(XQ, 10), method="spawn")
