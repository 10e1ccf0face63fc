import os
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

import adapter
from adapter.collection import tables
from adapter.index.base import Index
from tests.collection.support import cache_files, named, recall_among, rows_of, stocked
from tests.index.support import HASHED, vectors
from tests.lsh.support import embeddings

X, OTHER, ALL = vectors(HASHED), vectors(HASHED, seed=1), np.arange(HASHED)


@pytest.fixture
def vectors_read(monkeypatch):
    """A list that gains the number of vectors, each time that an index takes some from the database."""
    counts, read = [], tables.vectors_after

    def counting(*arguments):
        counts.append(len((found := read(*arguments))[0]))
        return found

    monkeypatch.setattr(tables, "vectors_after", counting)
    return counts


def assert_holds(notes, x, rows=ALL):
    assert recall_among(notes, x, x[::25], rows, recall=1) > 0.995


def test_reopening_reads_only_the_changes_since_the_index_was_saved(path, vectors_read):
    stocked(path, X).close()
    saved = cache_files(path)
    with adapter.Collection(path) as notes:
        notes.upsert(named(range(30)), OTHER[:30])
        notes.delete(named(range(10)))
    assert_holds(adapter.Collection(path), np.vstack([OTHER[:30], X[30:]]), ALL[10:])
    assert (vectors_read, len(saved), cache_files(path)) == ([HASHED, 20], 1, saved)


def test_a_search_saves_the_index_after_many_changes_and_removes_only_old_files_of_its_own(path):
    notes = stocked(path, X)
    notes.search(X[0], 1)
    [old] = cache_files(path)
    draft, foreign = path / f".{old.name}.00000000.tmp", path / "cache-mine.index"
    draft.touch(), foreign.touch()
    notes.upsert(named(range(600)), OTHER[:600])
    notes.search(X[0], 1)
    assert set(cache_files(path)) == {old, draft, foreign}  # another process seems to be saving
    os.utime(draft, (0, 0))
    notes.search(X[0], 1)
    [new] = set(cache_files(path)) - {foreign}
    assert (new != old, foreign.exists(), adapter.read_index(new).ntotal) == (True, True, HASHED)


def test_a_slow_catching_up_is_saved_however_few_the_changes(notes, path, monkeypatch):
    notes.search(X[0], 1)
    assert not cache_files(path)
    monkeypatch.setattr("adapter.collection.cache._SLOW_SECONDS", -1)
    notes.delete("id 0")
    notes.search(X[0], 1)
    assert len(cache_files(path)) == 1


@pytest.mark.parametrize("harm", ["deleted", "cut short", "of other tables"])
def test_a_saved_index_that_cannot_be_used_is_built_and_saved_again(path, harm):
    stocked(path, X).close()
    [file] = cache_files(path)
    if harm == "deleted":
        file.unlink()
    elif harm == "cut short":
        os.truncate(file, 5000)
    else:
        file.rename(path / f"cache-0-{file.name.split('-', 2)[2]}")
    assert_holds(adapter.Collection(path), X)
    assert (cache_files(path), adapter.read_index(file).ntotal) == ([file], HASHED)


def test_an_index_saved_after_a_backup_is_not_used_once_that_is_restored(path, tmp_path):
    stocked(path, X[:100]).close()
    with closing(sqlite3.connect(path / "collection.sqlite")) as db:
        db.execute("VACUUM INTO ?", [str(tmp_path / "backup")])
    stocked(path, X).close()
    shutil.copy(tmp_path / "backup", path / "collection.sqlite")
    assert_holds(stocked(path, OTHER), OTHER)  # the same rows and numbers of changes, with other vectors


def test_the_log_stays_short_and_a_reader_that_it_has_left_behind_starts_afresh(notes, path, vectors_read):
    reader = adapter.Collection(path)
    reader.search(X[0], 1)
    for vector in OTHER[:50]:
        notes.upsert("id 0", vector)
    with closing(sqlite3.connect(path / "collection.sqlite")) as db:
        assert db.execute("SELECT count(*) FROM changes").fetchone()[0] <= 20
    assert (rows_of(reader.search(OTHER[49], 1)[0]), vectors_read) == ([0], [20, 20])


def test_a_search_that_is_interrupted_while_catching_up_leaves_no_trace(notes, monkeypatch):
    notes.search(X[0], 1)
    notes.upsert("id 0", OTHER[0])
    add = Index.add_with_ids

    def interrupted(*arguments):
        add(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Index, "add_with_ids", interrupted)
        notes.search(X[0], 1)
    assert sorted(rows_of(notes.search(X[0], 99)[0])) == list(range(20))


def test_the_effort_that_an_opener_gives_holds_for_it_alone(path, through_the_tables):
    xb, xq = embeddings(HASHED), embeddings(200, seed=1)
    stocked(path, xb, n_probes=1).close()
    exact, usual = adapter.Collection(path, recall=1), adapter.Collection(path)
    assert recall_among(usual, xb, xq, ALL) < 0.99 < 0.999 < recall_among(exact, xb, xq, ALL)


def test_leaving_a_block_by_an_error_builds_nothing(path):
    with pytest.raises(KeyboardInterrupt), stocked(path, X):
        raise KeyboardInterrupt
    assert (cache_files(path), len(adapter.Collection(path))) == ([], HASHED)
