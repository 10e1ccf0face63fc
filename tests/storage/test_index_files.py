import copy
import gzip
import io
import multiprocessing
import os
import pickle
import resource
import sys
import time
from pathlib import Path

import faiss
import numpy as np
import pytest

import adapter
from adapter.index.snapshot import Snapshot
from adapter.lsh.kinds import KINDS as TABLES
from tests.index.support import HASHED, assert_identical, filled, in_child, masked, oracle, plain, vectors
from tests.storage.samples import KINDS, add_some, as_bytes, sample


def through_a_file(index, path, mmap=False):
    adapter.write_index(index, path)
    return adapter.read_index(path, mmap=mmap)


WAYS = {
    "file": through_a_file,
    "mapped": lambda index, path: through_a_file(index, str(path), mmap=True),
    "stream": lambda index, _: adapter.read_index(io.BytesIO(as_bytes(index))),
    "pickle": lambda index, _: pickle.loads(pickle.dumps(index)),
    "clone": lambda index, _: adapter.clone_index(index),
    "deepcopy": lambda index, _: copy.deepcopy(index),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_copy_has_every_setting_and_gives_identical_results_also_after_adding(kind, way, tmp_path):
    index = sample(kind)
    again, xq = WAYS[way](index, tmp_path / "my índex – 1.faiss"), vectors(300, 4, index.d)  # noqa: RUF001
    assert type(again) is type(index)
    assert (again._arguments(), again.metadata, again.verbose) == (index._arguments(), index.metadata, True)
    assert again.metadata["titles"] is not index.metadata["titles"]
    assert as_bytes(again) == as_bytes(index)
    for _ in range(2):
        assert_identical(again.search(xq, 10), index.search(xq, 10))
        assert_identical(again.range_search(xq[:9], 0.7), index.range_search(xq[:9], 0.7))
        add_some(index), add_some(again)


@pytest.mark.parametrize("way", WAYS)
def test_a_copy_is_aligned_and_is_made_without_fitting(way, tmp_path, monkeypatch):
    index, built, build = sample("wide"), [], TABLES["fitted"].build
    monkeypatch.setattr(
        TABLES["fitted"], "build", lambda store, *rest: built.append(store.n_live) or build(store, *rest)
    )
    saved = Snapshot(WAYS[way](index, tmp_path / "index")).saved()
    arrays = saved.store.data, *saved.tables.arrays.values()
    assert {array.ctypes.data % 64 for array in arrays if array.nbytes > 30_000} == {0}
    assert not any(built)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("planes", ["fitted", "gaussian"])
def test_an_empty_index_is_copied_too(planes, way, tmp_path):
    again = WAYS[way](masked(planes=planes), tmp_path / "index")
    assert again.ntotal == 0
    assert filled(again, vectors(3), [4, 5, 6]).search(vectors(3), 1)[1].ravel().tolist() == [4, 5, 6]


@pytest.mark.parametrize("storage", ["float32", "float16", "int8"])
@pytest.mark.parametrize("metric", [0, 1])
def test_every_index_that_add_accepts_can_be_read_back(storage, metric):
    x, signs = vectors(HASHED, d=330), np.where(np.arange(HASHED) % 9, 1, -1)[:, None]
    spread = np.geomspace(1e-30, 1e18, HASHED)[:, None]
    for rows in 0 * x, x[[0] * HASHED], 1e-42 * x, 8.99e18 * x, 8.99e18 * signs * x[0], x * spread:
        index = filled(filled(masked(metric, d=330, storage=storage), rows), rows[::-1][:70])
        assert adapter.read_index(io.BytesIO(as_bytes(index))).ntotal == HASHED + 70


def test_an_index_and_its_clone_change_independently():
    index, twin = (add_some(sample("wide")) for _ in range(2))
    clone, xq = adapter.clone_index(index), vectors(100, 6, index.d)
    add_some(index, seed=6).remove_ids(np.arange(500))
    assert_identical(clone.search(xq, 5), twin.search(xq, 5))
    before = as_bytes(index)
    assert as_bytes(add_some(clone, seed=7)) == as_bytes(add_some(twin, seed=7))
    assert as_bytes(index) == before


class Titled(adapter.IndexHyperplaneLSH):
    def __init__(self, title):
        super().__init__(32)
        self.title = title


@pytest.mark.parametrize("way", ["pickle", "deepcopy"])
def test_a_subclass_keeps_its_class_and_attributes(way):
    again = WAYS[way](filled(Titled(Path("a")), vectors(3)), None)
    assert (type(again), again.title, again.ntotal) == (Titled, Path("a"), 3)


def test_several_indexes_share_a_stream_that_cannot_be_mapped(tmp_path):
    with gzip.open(tmp_path / "two.gz", "wb", compresslevel=1) as file:
        adapter.write_index(sample("small"), file)
        adapter.write_index(sample("plain"), file)
    with gzip.open(tmp_path / "two.gz") as file:
        with pytest.raises(ValueError, match="needs a path"):
            adapter.read_index(file, mmap=True)
        assert [as_bytes(adapter.read_index(file)) for _ in "ab"] == [as_bytes(sample(k)) for k in ("small", "plain")]


def test_saving_over_the_file_that_an_index_is_mapped_from_leaves_both_working(tmp_path):
    xq, mapped = vectors(50, 4), through_a_file(sample("plain"), path := tmp_path / "index", mmap=True)
    before = mapped.search(xq, 5)
    assert_identical(through_a_file(mapped, path).search(xq, 5), before)
    assert through_a_file(sample("small"), path).ntotal < 200
    assert_identical(mapped.search(xq, 5), before)
    assert add_some(mapped).ntotal > HASHED > adapter.read_index(path).ntotal


def test_an_index_that_is_mapped_from_a_file_that_must_be_overwritten_goes_on_working(tmp_path):
    xq, mapped = vectors(50, 4), through_a_file(sample("plain"), path := tmp_path / "index", mmap=True)
    before = mapped.search(xq, 5)
    (link := tmp_path / "link").hardlink_to(path)
    adapter.write_index(adapter.IndexHyperplaneLSH(2), path)
    assert adapter.read_index(link).d == 2
    assert_identical(mapped.search(xq, 5), before)


def search_within(limit, path, xq, expected):
    """RLIMIT_DATA counts all memory that is not backed by a file."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    resource.setrlimit(resource.RLIMIT_DATA, (int(status["VmData"].split()[0]) * 1024 + limit,) * 2)
    adapter.set_num_threads(1)
    index = adapter.read_index(path, mmap=True)
    assert_identical(index.search(xq, 10), expected)
    with pytest.raises(MemoryError):
        [adapter.read_index(path) for _ in range(20)]  # the first may fit in memory that was freed before


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_a_mapped_index_is_searched_in_a_quarter_of_its_size(tmp_path):
    index, xq = filled(plain(d=1024), vectors(10_000, d=1024)), vectors(20, 1, d=1024)
    adapter.write_index(index, path := tmp_path / "index")
    in_child(search_within, index.nbytes // 4, path, xq, index.search(xq, 10))


@pytest.mark.parametrize("flags", [faiss.IO_FLAG_MMAP, faiss.IO_FLAG_MMAP_IFC, faiss.IO_FLAG_READ_ONLY, 0])
def test_the_flags_of_faiss_choose_mapping(flags, tmp_path):
    adapter.write_index(sample("small"), path := tmp_path / "index")
    mapped = not adapter.read_index(path, flags)._state.store.data.flags.writeable
    assert mapped == (flags not in (0, faiss.IO_FLAG_READ_ONLY))


def save_in_turn(indexes, path, started):
    started.send(True)
    while True:
        for index in indexes:
            adapter.write_index(index, path)


def test_a_save_killed_at_200_random_moments_leaves_the_old_index_or_the_new(tmp_path):
    indexes, path, context = (
        [sample("plain"), sample("int8")],
        tmp_path / "index",
        multiprocessing.get_context("fork"),
    )
    adapter.write_index(indexes[1], path)
    whole, met, (waiting, started) = [as_bytes(index) for index in indexes], set(), context.Pipe()
    for pause in np.random.default_rng(0).uniform(0, 0.03, 200):
        (child := context.Process(target=save_in_turn, args=(indexes, path, started))).start()
        waiting.recv()
        time.sleep(pause)
        child.kill()
        child.join()
        met.add(which := whole.index(path.read_bytes()))
        assert adapter.read_index(path).ntotal == indexes[which].ntotal
    assert met == {0, 1}
    assert len(os.listdir(tmp_path)) > 20, "few saves were killed while writing"  # noqa: PTH208


def save_on_a_full_disk(index, path):
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
    with pytest.raises(RuntimeError, match=r"cannot write .*index: File too large"):
        adapter.write_index(index, path)


def test_a_save_that_fails_leaves_the_old_file_alone(tmp_path):
    adapter.write_index(sample("small"), path := tmp_path / "index")
    in_child(save_on_a_full_disk, index := sample("plain"), path)
    index.metadata["when"] = {1, 2}
    with pytest.raises(TypeError, match=r"index\.metadata must be .* JSON"):
        adapter.write_index(index, path)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [as_bytes(sample("small"))]


def test_wrong_arguments_are_named(tmp_path):
    with pytest.raises(TypeError, match=r"from_faiss.*IndexFlatIP"):
        adapter.write_index(oracle(vectors(3)), tmp_path / "index")
    with pytest.raises(TypeError, match="path or a binary file, got bytes"):
        adapter.read_index(as_bytes(sample("small")))
    with pytest.raises(RuntimeError, match=r"cannot read .*missing: No such file"):
        adapter.read_index(tmp_path / "missing")
    with pytest.raises(adapter.IndexFileError, match="it is a URL"):
        adapter.read_index("s3://bucket/index")
    with pytest.raises(RuntimeError, match=r"cannot write .*missing.index: No such file"):
        adapter.write_index(plain(), tmp_path / "missing" / "index")
