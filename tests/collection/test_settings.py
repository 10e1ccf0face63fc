import sqlite3
from contextlib import closing

import pytest

import adapter
from tests.collection.support import stocked
from tests.index.support import L2, D, vectors

X, MASK = vectors(20), adapter.DimensionMask(D, [1, 5])


def test_a_collection_opens_again_with_its_settings(path):
    options = {"metric": L2, "mask": MASK, "rescore": False, "normalize": True, "storage": "float16"}
    hits = stocked(path, 2 * X, **options).search(X, 3)
    for notes in adapter.Collection(path), adapter.Collection(str(path), D, seed=0, **options):
        assert (notes.d, notes.metric_type, notes.normalize, notes.search(X, 3)) == (D, L2, True, hits)


@pytest.mark.parametrize("other", [{"d": 5}, {"metric": L2}, {"normalize": True}, {"mask": MASK}], ids=str)
def test_settings_that_differ_from_the_folders_are_refused(notes, path, other):
    with pytest.raises(ValueError, match=f"notes: it was created with {next(iter(other))}="):
        adapter.Collection(path, **other)


@pytest.mark.parametrize("option", ["normalise", "stable_ids", "rescore"])
def test_an_unknown_option_is_refused(notes, path, option):
    for folder in path, path / "new":
        with pytest.raises(TypeError, match=option):
            adapter.Collection(folder, D, **{option: True})


def test_a_failed_opening_creates_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FileNotFoundError, match="to create one, give d"):
        adapter.Collection("notes")
    with pytest.raises(ValueError, match="d must be"):
        adapter.Collection("notes", 0)
    with pytest.raises(ValueError, match="the mask takes vectors of width 32"):
        adapter.Collection("notes", 8, mask=MASK)
    with pytest.raises(OSError, match="URL"):
        adapter.Collection("s3://bucket/notes", D)
    assert not list(tmp_path.iterdir())


def test_a_creation_that_was_cut_short_is_finished_by_the_next(path):
    path.mkdir()
    (path / "collection.sqlite").touch()
    with pytest.raises(FileNotFoundError):
        adapter.Collection(path)
    assert len(stocked(path, X)) == 20


@pytest.mark.parametrize(
    ("pragma", "message"),
    [("user_version = 2", "format version 2, and this release reads 1"), ("application_id = 0", "another program's")],
)
def test_a_later_version_or_a_foreign_database_is_refused(notes, path, pragma, message):
    with closing(sqlite3.connect(path / "collection.sqlite")) as db:
        db.execute(f"PRAGMA {pragma}")
    with pytest.raises(ValueError, match=message):
        adapter.Collection(path, D)


def test_a_relative_path_outlives_a_change_of_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    notes = stocked("a?b#c/notes", X)
    monkeypatch.chdir(tmp_path.parent)
    assert (notes.search(X[1], 1)[0][0].id, notes.path) == ("id 1", tmp_path / "a?b#c/notes")
