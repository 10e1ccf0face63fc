"""Save and load."""

import json
import os
import shutil

import numpy as np
import pytest

import adapter
from adapter.distributed import ShardedIndex
from adapter.distributed.folder import Save, saving
from tests.distributed.support import XB, XQ, assert_alike, in_actor
from tests.index.support import HASHED, IP, L2, assert_identical, filled, plain, run_python, vectors


@pytest.fixture
def saved(make, tmp_path):
    filled(make(IP), XB).save(tmp_path / "saved")
    return tmp_path / "saved"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("labelled", [False, True])
def test_a_loaded_index_answers_and_changes_as_the_saved_one(make, tmp_path, labelled):
    x = np.tile(XB, (3, 1))
    ids = np.arange(len(x)) % 3000 if labelled else None
    index, single = filled(make(L2, recall=0.9), x, ids), filled(plain(L2, recall=1), x, ids)
    for each in index, single:
        each.remove_ids(np.arange(0, 3000, 40))
    index.metadata = {"model": "é"}
    index.save(folder := tmp_path / "a é" / "b")
    with ShardedIndex.load(str(folder)) as loaded:
        assert (loaded.recall, loaded.metric_type, loaded.metadata) == (0.9, L2, {"model": "é"})
        assert loaded.shard_sizes == index.shard_sizes
        assert_identical(loaded.search(XQ, 5), index.search(XQ, 5))
        loaded.recall = 1
        for each in loaded, single:
            filled(each, XQ, np.arange(len(XQ)) if labelled else None).remove_ids([1, 2999])
        assert_alike(loaded, single)


def test_each_shard_is_an_ordinary_index_file_that_gives_the_same_ids(saved):
    shards = [adapter.read_index(path) for path in sorted(saved.glob("shard-*.index"))]
    assert [shard.ntotal for shard in shards] == [HASHED // 2] * 2
    assert shards[1].search(XB[-1], 1)[1] == HASHED - 1


def test_saving_again_replaces_the_files_and_leaves_others_alone(make, saved):
    (saved / "notes.txt").write_text("mine")
    before = contents(saved)
    make(IP).save(saved)
    assert len(contents(saved)) == len(before)
    assert contents(saved).keys() & before.keys() == {".lock", "manifest.json", "notes.txt"}
    save = Save.read(saved)
    assert [save.read_shard(shard).snapshot.ntotal for shard in (0, 1)] == save.counts == [0, 0]


def test_a_backup_made_of_hard_links_outlives_the_next_save(make, saved, tmp_path):
    backup = shutil.copytree(saved, tmp_path / "backup", copy_function=os.link)
    before = contents(backup)
    make(IP).save(saved)
    assert contents(backup) == before != contents(saved)


def test_a_save_that_fails_on_one_shard_leaves_the_last_one_whole(make, saved):
    before, index = contents(saved), filled(make(IP), vectors(10))

    def break_once(shard):
        def full(version):
            del shard._at
            raise OSError("No space left on device")

        shard._at = full

    in_actor(index, 1, break_once)
    with pytest.raises(OSError, match="No space left"):
        index.save(saved)
    assert contents(saved) == before


KILLED = """
import os, pathlib
from adapter.distributed.folder import saving
with saving(pathlib.Path({folder!r}), [1, 1], False) as save:
    save.files(0)[0].write_text("half")
    os._exit(0)
"""


def test_a_save_that_is_killed_leaves_the_last_one_whole_and_the_next_tidies_up(make, saved):
    before = contents(saved)
    run_python(KILLED.format(folder=str(saved)))
    assert contents(saved).items() > before.items()
    make(IP).save(saved)
    assert len(contents(saved)) == len(before)


def test_a_save_is_refused_if_the_shards_files_cannot_be_seen(saved):
    before = contents(saved)
    with pytest.raises(adapter.IndexFileError, match="shard 0's node does not share it"), saving(saved, [1], False):
        pass
    assert contents(saved) == before


def test_another_programs_manifest_is_neither_read_nor_replaced(make, tmp_path):
    with pytest.raises(adapter.IndexFileError, match=r"manifest\.json: No such file"):
        ShardedIndex.load(tmp_path)
    for text in "", "[1]", '{"name": "my app"}':
        (tmp_path / "manifest.json").write_text(text)
        for call in ShardedIndex.load, make(IP).save:
            with pytest.raises(adapter.IndexFileError, match=r"manifest\.json: .* not a manifest of lsh-adapter"):
                call(tmp_path)
        assert (tmp_path / "manifest.json").read_text() == text


def drop_a_shard(save):
    (save.folder / "manifest.json").write_text(json.dumps(save.manifest | {"counts": save.counts[:1]}))


@pytest.mark.parametrize(
    "damage",
    [
        drop_a_shard,
        lambda save: save.files(0)[1].unlink(),
        lambda save: save.files(0)[1].write_bytes(b"abc"),
        lambda save: save.files(0)[0].write_bytes(save.files(0)[0].read_bytes()[:-1]),
        lambda save: [shutil.copy(*paths) for paths in zip(save.files(1), save.files(0), strict=True)],
    ],
)
def test_a_damaged_or_mixed_up_folder_is_refused_by_file(saved, damage):
    damage(Save.read(saved))
    with pytest.raises(adapter.IndexFileError, match=r"cannot read .*shard-0"):
        Save.read(saved).read_shard(0)


def test_load_fails_at_once_if_a_shard_cannot_be_read(saved):
    next(saved.glob("shard-1.*.index")).unlink()
    with pytest.raises(adapter.IndexFileError, match=r"shard-1.*No such file"):
        ShardedIndex.load(saved)
