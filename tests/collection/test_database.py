"""Threads, processes, crashes and a full disk."""

import itertools
import multiprocessing
import os
import random
import resource
import shutil
import signal
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import adapter
from adapter.collection import database, tables
from tests.collection.support import cache_files, named, rows_of, stocked
from tests.index.support import HASHED, D, in_child, vectors

FORK = multiprocessing.get_context("fork")
BATCH = 40
X = vectors(HASHED)


def write(notes, writer, turn):
    """Replace all of one writer's records."""
    ids, metadata = [f"{writer} {place}" for place in range(BATCH)], [{"writer": writer, "turn": turn}] * BATCH
    notes.upsert(ids, vectors(BATCH, seed=[writer, turn]), [f"turn {turn}"] * BATCH, metadata)


def turn_seen(notes, writer):
    """The turn of a writer's records, which must be one whole batch in the index and in the database alike."""
    [hits] = notes.search(X[0], 2 * BATCH, where={"writer": writer})
    [turn] = {hit.metadata["turn"] for hit in hits}
    scores = vectors(BATCH, seed=[writer, turn]) @ X[0]
    assert sorted(rows_of(hits)) == list(range(BATCH)) and {hit.document for hit in hits} == {f"turn {turn}"}
    assert [hit.score for hit in hits] == pytest.approx(scores[rows_of(hits)], abs=1e-5)
    return turn


def work(notes, writer, acknowledged, turns):
    """Write, and check that each search sees all that any writer had been told was stored."""
    for turn in turns:
        write(notes, writer, turn)
        acknowledged[writer] = turn
        for other, known in enumerate(acknowledged[:]):
            assert not known or turn_seen(notes, other) >= known


def assert_sound(path):
    with closing(sqlite3.connect(path / "collection.sqlite")) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def started(function, *arguments):
    (child := FORK.Process(target=function, args=arguments, daemon=True)).start()
    return child


def exit_codes(children):
    for child in children:
        child.join(300)
    return [child.exitcode for child in children]


def test_threads_and_forked_processes_share_one_object_and_see_every_acknowledged_batch(path):
    notes, acknowledged = stocked(path, X), FORK.RawArray("q", 5)
    notes.search(X[0], 1)
    with ThreadPoolExecutor(3) as pool:
        threads = [pool.submit(work, notes, writer, acknowledged, range(1, 21)) for writer in range(3)]
        children = [started(work, notes, writer, acknowledged, range(1, 21)) for writer in (3, 4)]
    assert ([thread.result() for thread in threads], exit_codes(children)) == ([None] * 3, [0, 0])
    assert ([turn_seen(notes, writer) for writer in range(5)], len(notes)) == ([20] * 5, HASHED + 5 * BATCH)
    assert_sound(path)


def test_processes_that_create_a_folder_at_once_lose_nothing(tmp_path):
    def create(barrier, writer):
        for attempt in range(10):
            barrier.wait(60)
            with adapter.Collection(tmp_path / str(attempt), D) as notes:
                write(notes, writer, 1)

    barrier = FORK.Barrier(4)
    assert exit_codes([started(create, barrier, writer) for writer in range(4)]) == [0] * 4
    assert [len(adapter.Collection(tmp_path / str(attempt))) for attempt in range(10)] == [4 * BATCH] * 10


def test_writers_that_are_killed_at_random_lose_nothing_acknowledged_and_leave_no_part_of_a_batch(path):
    def keep_working(writer):
        work(adapter.Collection(path), writer, acknowledged, itertools.count(acknowledged[writer] + 1))

    rng, acknowledged = random.Random(0), FORK.RawArray("q", 2)
    with stocked(path, X) as notes:
        work(notes, 0, acknowledged, [1]), work(notes, 1, acknowledged, [1])
    for _ in range(20):
        before, children = acknowledged[:], [started(keep_working, writer) for writer in range(2)]
        while acknowledged[:] == before and all(child.is_alive() for child in children):
            time.sleep(0.001)
        for child in children:
            time.sleep(rng.uniform(0, 0.05))
            child.kill()
        assert exit_codes(children) == [-signal.SIGKILL] * 2
        with adapter.Collection(path) as notes:
            assert all(turn_seen(notes, writer) - acknowledged[writer] in (0, 1) for writer in range(2))
            assert len(notes) == HASHED + 2 * BATCH
    assert_sound(path)


def test_a_child_keeps_its_locks_when_the_parent_closes(notes, path):
    """With an inherited connection, the parent would take itself for the last user and delete the child's log."""

    def child():
        for turn in 1, 2:
            write(notes, 0, turn)
            barrier.wait(60), barrier.wait(60)
        os.kill(os.getpid(), signal.SIGKILL)

    barrier = FORK.Barrier(2)
    children = [started(child)]
    for _ in range(2):
        barrier.wait(60)
        notes.close()
        barrier.wait(60)
    assert (exit_codes(children), turn_seen(adapter.Collection(path), 0)) == ([-signal.SIGKILL], 2)


def fill_the_disk(path, caplog):
    notes = adapter.Collection(path)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, resource.RLIM_INFINITY))
    with pytest.raises(sqlite3.OperationalError, match="disk"):
        notes.upsert(named(range(HASHED)), vectors(HASHED, seed=1))
    assert (rows_of(notes.search(X[5], 1)[0]), cache_files(path)) == ([5], [])
    assert "The index is not saved" in caplog.text
    resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    notes.upsert("later", X[0])


def test_a_full_disk_refuses_the_batch_and_leaves_searches_working(path, caplog):
    stocked(path, X).close()
    cache_files(path)[0].unlink()
    in_child(fill_the_disk, path, caplog)
    assert [record.vector.tolist() for record in adapter.Collection(path).get()] == [*X.tolist(), X[0].tolist()]
    assert_sound(path)


def test_an_interrupted_batch_changes_nothing_and_frees_the_lock(notes, path, monkeypatch):
    def interrupted(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(tables, "fields_of", interrupted)
        notes.upsert(["id 0", "new"], X[:2])
    assert (notes.get("id 0")[0].document, "new" in notes, adapter.Collection(path).delete("id 1")) == (
        "text 0",
        False,
        1,
    )


def test_a_writer_waits_for_another_and_a_reader_does_not(notes, path):
    with closing(sqlite3.connect(path / "collection.sqlite")) as other:
        other.execute("BEGIN IMMEDIATE")
        (writer := threading.Thread(target=notes.delete, args=["id 0"])).start()
        writer.join(3 * database._BUSY_SECONDS)
        assert (writer.is_alive(), rows_of(adapter.Collection(path).search(X[0], 1)[0])) == (True, [0])
    writer.join()
    assert "id 0" not in notes


def test_a_long_write_ahead_log_is_emptied(notes, path, monkeypatch):
    monkeypatch.setattr(database, "_WAL_BYTES", 100_000)
    notes.upsert(named(range(HASHED)), X)
    assert ((path / "collection.sqlite-wal").stat().st_size, len(notes)) == (0, HASHED)


def test_a_closed_deleted_or_replaced_collection_takes_no_write(notes, path):
    (closed := adapter.Collection(path)).close()
    closed.close()
    with pytest.raises(ValueError, match="is closed"):
        closed.upsert("a", X[0])
    stale = adapter.Collection(path)
    notes.close()
    shutil.rmtree(path)
    with pytest.raises(FileNotFoundError):
        stale.upsert("a", X[0])
    fresh = adapter.Collection(path, 5)
    with pytest.raises(OSError, match="replaced while open"):
        stale.upsert("a", X[0])
    assert len(fresh) == 0
