"""Files that earlier releases wrote, and tables of another version than this release's."""

import json

import numpy as np
import pytest

import adapter
from adapter.cli import main
from adapter.lsh.kinds import KINDS as TABLES
from tests.index.support import L2, assert_identical, oracle, recall, vectors
from tests.storage import released, stored_file
from tests.storage.samples import KINDS, add_some, as_bytes, forgery_of, sample

FILES = [name for name in released.CASES if name.endswith(".index")]
PICKLES = [name for name in released.CASES if name.endswith(".pickle")]


@pytest.fixture(params=["this release", "a release with other tables"])
def any_release(request, monkeypatch):
    for kind in TABLES.values() if request.param != "this release" else ():
        monkeypatch.setattr(kind, "version", kind.version + 1)
        monkeypatch.setattr(kind, "load", None)


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("name", FILES)
def test_a_version_1_file_has_the_same_vectors_ids_settings_and_exact_results(name, mmap, any_release):
    released.assert_as_released(name, released.load(name, mmap=mmap))


@pytest.mark.parametrize("name", PICKLES)
def test_a_version_1_pickle_has_the_same_vectors_ids_settings_and_exact_results(name, any_release):
    released.assert_as_released(name, released.load(name))


@pytest.mark.parametrize("name", FILES + PICKLES)
def test_a_version_1_index_is_saved_again_unchanged_and_takes_more_vectors(name, tmp_path):
    index, case = released.load(name, mmap=True), released.CASES[name]
    adapter.write_index(index, tmp_path / "index")
    released.assert_as_released(name, adapter.read_index(tmp_path / "index"))
    x, ids = released.whole_numbers(100, index.d, 5), index.ntotal + np.arange(100)
    index.add_with_ids(x, ids) if case.with_ids else index.add(x)
    assert index.ntotal == len(case.ids()) + 100
    assert index.reconstruct_batch(ids).shape == x.shape


def test_the_command_line_searches_an_index_that_version_1_of_it_wrote(tmp_path, capsys):
    np.save(query := tmp_path / "query.npy", released.load("command-line.index").reconstruct_batch([2]))
    assert not main(["search", str(released.FOLDER / "command-line.index"), str(query), "-k", "1", "--json"])
    assert [(hit["id"], hit["document"]) for hit in json.loads(capsys.readouterr().out)] == [(2, "sun on the mat")]


@pytest.mark.parametrize("mmap", [False, True])
def test_the_first_stored_file_of_version_1_is_read(mmap, any_release):
    index, live = adapter.read_index(stored_file.PATH, mmap=mmap), ~np.isin(stored_file.IDS, stored_file.REMOVED)
    x, ids = stored_file.VECTORS[live], stored_file.IDS[live]
    assert stored_file.OPTIONS.items() <= index._arguments().items()
    assert (index.mask.dropped.tolist(), index.mask.model, index.metadata) == ([5, 2], "synthetic", {"title": "Café"})
    np.testing.assert_array_equal(index.ids, ids)
    np.testing.assert_array_equal(index.reconstruct_batch(ids), x)
    np.testing.assert_array_equal(index.search(x, 1)[1].ravel(), ids)
    index.recall = 1
    np.testing.assert_array_equal(index.search(x[:300] + 9, 10)[0], oracle(x, ids, L2).search(x[:300] + 9, 10)[0])


def with_other_tables(kind, path):
    """Write a sample's file, with tables that no release could read."""
    forgery = forgery_of(kind)
    changes = {name: ... for name in forgery.arrays if name.startswith("tables.")}
    path.write_bytes(forgery.as_bytes(changes | {("tables", "version"): 999, "tables.unheard_of": np.arange(5)}))
    return path


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_tables_of_another_version_are_built_again_without_the_removed_rows(kind, mmap, tmp_path):
    index, path = sample(kind), with_other_tables(kind, tmp_path / "index")
    before, again, xq = path.read_bytes(), adapter.read_index(path, mmap=mmap), vectors(200, 4, index.d)
    assert (again._arguments(), again.metadata) == (index._arguments(), index.metadata)
    assert_identical([again.ids, again.reconstruct_batch(index.ids)], [index.ids, index.reconstruct_batch(index.ids)])
    again.recall, index.recall = 0.99, 1
    assert recall(again.search(xq, 10)[1], index.search(xq, 10)[1]) >= 0.98
    again.recall = 1  # textbook mode ignores this, and must give the results of its saved tables
    for _ in range(2):
        assert_identical(again.search(xq, 10), index.search(xq, 10))
        assert_identical(again.range_search(xq[:9], 0.7), index.range_search(xq[:9], 0.7))
        add_some(index), add_some(again)
    assert path.read_bytes() == before


def test_a_mapped_file_without_removed_rows_stays_mapped_and_gets_the_tables_of_a_new_index(monkeypatch):
    monkeypatch.setattr(TABLES["fitted"], "version", 999)
    index, new = released.load("float32.index", mmap=True), released.plain()
    new.add(index.reconstruct_n())
    new.metadata = index.metadata
    assert not index._state.store.data.flags.writeable
    assert as_bytes(index) == as_bytes(new)
