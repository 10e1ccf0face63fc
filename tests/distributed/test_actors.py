"""Kill actors and nodes, in and between calls: the answer is whole, or an error says what is missing."""

import _thread
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from adapter.distributed import ShardLostError
from adapter.distributed.sources import array_rounds
from tests.distributed.support import XB, XQ, assert_alike, in_actor, node_of
from tests.index.support import HASHED, IP, assert_identical, filled, plain, vectors

LOST = r"shard 1 of 2 is lost, and its 1,250 of the 2,500 vectors are missing"
MORE = vectors(400, seed=2)


def after_next(index, shard, method, action):
    """Have the shard do `action` in the middle of its next call of `method`, search or add."""

    def install(actor):
        original = getattr(actor, "_at" if method == "search" else "_batches")
        name = original.__name__

        def once(*arguments):
            delattr(actor, name)
            result = original(*arguments)
            action()
            return result

        setattr(actor, name, once)

    in_actor(index, shard, install)


@pytest.fixture
def pair(make):
    return filled(make(IP, recall=1), XB), filled(plain(recall=1), XB)


@pytest.fixture
def during(nodes, tmp_path):
    """`during(index, method, call, event)` does `event` while shard 1 is inside `call`."""

    def during(index, method, call, event):
        inside, go_on = tmp_path / "inside", tmp_path / "go-on"

        def pause():
            inside.touch()
            while not go_on.exists():
                time.sleep(0.01)

        def watch():
            try:
                while not inside.exists() and not go_on.exists():
                    time.sleep(0.01)
                event()
            finally:
                go_on.touch()

        after_next(index, 1, method, pause)
        with ThreadPoolExecutor(1) as pool:
            watcher = pool.submit(watch)
            try:
                return call()
            finally:
                go_on.touch()
                watcher.result()

    return during


@pytest.fixture(params=["actor", "node"])
def kill(request, nodes, pair):
    """Kills shard 1 alone."""
    index = pair[0]
    actor, node = psutil.Process(in_actor(index, 1, lambda _: os.getpid())), node_of(index, 1)
    assert node != node_of(index, 0)

    def kill():
        if request.param == "node":
            nodes.kill(node)
        with suppress(psutil.NoSuchProcess):
            actor.kill()  # left alone, it would outlive its node by a second

    yield kill
    if node not in nodes.workers:
        nodes.add()
        index.close()  # its shards may now share a node


def test_a_shard_killed_during_a_search_is_named_by_every_call(pair, during, kill, tmp_path):
    index = pair[0]
    index.save(tmp_path / "saved")
    index.remove_ids([0, HASHED - 1])
    index.add(XB[:2])  # as many vectors as were saved, but others
    with pytest.raises(ShardLostError, match=LOST) as caught:
        during(index, "search", lambda: index.search(XQ, 5), kill)
    assert caught.value.shards == [1]
    node_of(index, 1)  # Ray has restarted it, empty
    for call in (
        lambda: index.search(XQ, 5),
        lambda: index.range_search(XQ, 0.5),
        lambda: index.reconstruct(0),
        lambda: index.remove_ids([0]),
        lambda: index.add(XB[:1]),
        lambda: index.save(tmp_path / "saved"),
    ):
        with pytest.raises(ShardLostError, match=LOST):
            call()
    index.reset()
    assert_alike(filled(index, XB), pair[1])


def test_a_saved_shard_killed_during_a_search_comes_back_and_answers_it(pair, during, kill, tmp_path):
    index, single = pair
    index.save(tmp_path / "saved")
    assert_identical(during(index, "search", lambda: index.search(XQ, 5), kill), single.search(XQ, 5))
    assert_alike(index, single)


def test_an_add_during_which_a_shard_is_killed_changes_no_other_shard(pair, during, kill):
    index = pair[0]
    with pytest.raises(ShardLostError, match=LOST):
        during(index, "add", lambda: index.add(MORE), kill)
    assert index.ntotal == HASHED
    assert index._ids_of(0).tolist() == list(range(HASHED // 2))
    with pytest.raises(ShardLostError, match=LOST):
        index.search(XQ, 5)


@pytest.mark.parametrize("kill", ["actor"], indirect=True)
def test_a_saved_shard_killed_during_an_add_comes_back_and_takes_it_once(pair, during, kill, tmp_path):
    index, single = pair
    index.save(tmp_path / "saved")
    during(index, "add", lambda: index.add(MORE), kill)
    assert_alike(index, filled(single, MORE))


@pytest.mark.parametrize("kill", ["actor"], indirect=True)
def test_a_saved_shard_that_dies_between_two_rounds_fails_the_add(pair, kill, tmp_path):
    index, single = pair
    index.save(tmp_path / "saved")

    def rounds():
        yield from array_rounds(MORE[:200], None)
        kill()
        yield from array_rounds(MORE[200:], None)

    with pytest.raises(ShardLostError, match=r"shard 1 of 2 .* restarted during the add"):
        index._add(rounds(), len(MORE), False)
    assert_alike(index, single)


@pytest.mark.parametrize("kill", ["actor"], indirect=True)
def test_a_saved_shard_whose_file_is_gone_is_lost(pair, kill, tmp_path):
    pair[0].save(tmp_path)
    next(tmp_path.glob("shard-1.*.index")).unlink()
    kill()
    with pytest.raises(ShardLostError, match=LOST + r" \(cannot read .*shard-1"):
        pair[0].search(XQ, 5)


def test_an_add_for_which_one_shard_has_no_memory_changes_none(make):
    xb = vectors(3 * HASHED)  # the other shard extends its tables, which a draft shares
    index, single = filled(make(IP), xb), filled(plain(recall=1), xb)
    before = index.search(MORE, 5)

    def fail():
        raise MemoryError("none left")

    after_next(index, 1, "add", fail)
    with pytest.raises(MemoryError, match="none left"):
        index.add(MORE)
    assert_identical(index.search(MORE, 5), before)
    index.add(other := vectors(400, seed=3))
    assert index.search(other, 1)[1].ravel().tolist() == list(range(len(xb), len(xb) + 400))
    index.recall = 1
    assert_alike(index, filled(single, other))


@pytest.fixture
def _ctrl_c_works():
    """A program that a shell starts in the background ignores SIGINT."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("_ctrl_c_works")
def test_ctrl_c_during_an_add_changes_no_shard(pair, during):
    index, single = pair
    with pytest.raises(KeyboardInterrupt):
        during(index, "add", lambda: index.add(MORE), _thread.interrupt_main)
    assert_alike(index, single)
    assert_alike(filled(index, XQ), filled(single, XQ))
