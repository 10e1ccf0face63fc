"""Save, load and add by URL, against an S3 server of our own on loopback."""

import secrets
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow.fs import S3FileSystem

import adapter
from adapter.distributed import ShardedIndex
from adapter.distributed.contents import NO_POSITIONS, Contents
from adapter.distributed.folder import Save, saving
from adapter.distributed.locations import creating, located
from adapter.index.snapshot import Snapshot
from adapter.lsh.protocol import Effort
from tests.distributed.support import XB, XQ, assert_alike
from tests.index.support import IP, filled, plain


@pytest.fixture(scope="module")
def endpoint(ray_environment):
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield "{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def url(endpoint, tmp_path, monkeypatch):
    """`url(key)` names an object in a new bucket. Nothing may appear in the current folder."""
    monkeypatch.chdir(tmp_path)
    options, bucket = {"scheme": "http", "endpoint_override": endpoint, "region": "us-east-1"}, secrets.token_hex(8)
    S3FileSystem(allow_bucket_creation=True, **options).create_dir(bucket)
    query = "&".join(f"{name}={value}" for name, value in options.items())
    yield lambda key, bucket=bucket: f"s3://testing:password@{bucket}/{key}?{query}"
    assert not any(tmp_path.iterdir())


def contents(url):
    return {path.name: path.read_bytes() for path in located(url).iterdir()}


def put(url, content):
    with creating(located(url)) as file:
        file.write(content)


def test_an_index_is_saved_to_s3_replaced_and_loaded(make, url):
    make(IP).save(folder := url("a é/shards/"))
    put(url("a é/shards/notes.txt"), b"mine")
    before = contents(folder)
    filled(make(IP, recall=1), XB).save(folder)
    assert len(contents(folder)) == len(before) == 7
    assert contents(folder).keys() & before.keys() == {"manifest.json", "notes.txt"}
    with ShardedIndex.load(folder) as loaded:
        assert_alike(loaded, filled(plain(recall=1), XB))


def test_files_are_added_from_s3(make, url):
    for name, x in ("rows.npy", XB), ("columns.npy", np.asfortranarray(XQ)):
        with creating(located(url(name))) as file:
            np.save(file, x)
    with creating(located(url("a.parquet"))) as file:
        pq.write_table(pa.table({"vector": list(XB)}), file, row_group_size=700)
    (index := make(IP, recall=1)).add_files([url("rows.npy"), url("columns.npy"), url("a.parquet")])
    with pytest.raises(FileNotFoundError, match=r"missing\.npy"):
        index.add_files([url("rows.npy"), url("missing.npy")])
    assert_alike(index, filled(plain(recall=1), np.vstack([XB, XQ, XB])))


def test_a_save_to_s3_that_fails_leaves_the_last_one_whole(make, url):
    filled(make(IP), XQ).save(url("shards"))
    before = contents(url("shards"))
    with pytest.raises(KeyboardInterrupt), saving(located(url("shards")), [0], False) as save:
        save.write_empty(plain())
        raise KeyboardInterrupt
    assert contents(url("shards")) == before


def test_saves_to_s3_that_overlap_leave_the_last_one_whole(make, url):
    with saving(folder := located(url("shards")), [0], False) as slow:
        slow.write_empty(plain())
        slow.write_shard(0, Contents(Snapshot(plain()), NO_POSITIONS), Effort(1, None))
        filled(make(IP), XQ).save(url("shards"))
    assert Save.read(folder) == slow
    assert slow.read_shard(0).snapshot.ntotal == slow.read_empty().ntotal == 0
    assert len(contents(url("shards"))) == 4


def test_an_error_names_the_url_without_its_password(make, url):
    index = filled(make(IP), XQ)
    index.save(url("damaged"))
    put(url(f"damaged/{Save.read(located(url('damaged'))).empty_file.name}"), b"abc")
    for call, where, message in [
        (index.save, url("shards", "no-bucket"), "cannot write s3://no-bucket/shards/.*NO_SUCH_BUCKET"),
        (ShardedIndex.load, url("missing"), r"cannot read s3://\w+/missing/manifest\.json: No such file"),
        (ShardedIndex.load, url("damaged"), r"cannot read s3://\w+/damaged/empty.*ends too soon"),
    ]:
        with pytest.raises(adapter.IndexFileError, match=message) as raised:
            call(where)
        assert "password" not in str(raised.value)


def test_a_url_that_cannot_be_used_is_refused(make, url):
    index = make(IP)
    for call in index.save, index.add_files, ShardedIndex.load:
        with pytest.raises(ValueError, match="a Path drops one"):
            call(Path(url("a.npy")))
        with pytest.raises(ValueError, match="cannot use the unknown:// URL"):
            call("unknown://bucket/a.npy")


def test_a_file_url_is_a_local_path(tmp_path):
    assert located((tmp_path / "a é").as_uri()) == tmp_path / "a é"
