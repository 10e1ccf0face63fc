"""Fill an index from arrays, files and Ray Datasets."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray
from hypothesis import given, settings
from hypothesis import strategies as st

from adapter.distributed import sources
from tests.distributed.support import XB, assert_alike
from tests.index.support import HASHED, IP, D, filled, plain, vectors

IDS = np.arange(HASHED)[::-1] * 7


def parquet(path, rows=XB, kind=None, **columns):
    pq.write_table(pa.table({"vector": pa.array(list(rows), kind), **columns}), path, row_group_size=700)
    return path


def npy(path, x):
    with path.open("wb") as file:
        np.save(file, x)
    return path


@settings(deadline=None, derandomize=True, database=None)
@given(st.lists(st.integers(0, 30)), st.lists(st.integers(0, 40), min_size=1, max_size=5))
def test_dealing_gives_out_every_row_once_in_order_and_evens_out_the_shards(sizes, before):
    pieces, counts = [sources.Piece(None, 0, n, str(at)) for at, n in enumerate(sizes)], before[:]
    assignments = sources.assigned(pieces, counts)
    rows = [
        (position + row - piece.start, piece.source, row)
        for assignment in assignments
        for piece, position in assignment.pieces
        for row in range(piece.start, piece.stop)
    ]
    expected = [(piece.source, row) for piece in pieces for row in range(piece.stop)]
    assert sorted(rows) == [(position, *row) for position, row in enumerate(expected, sum(before))]
    assert counts == [
        assignment.held + sources.size([piece for piece, _ in assignment.pieces]) for assignment in assignments
    ]
    assert max(counts) <= max(*before, -(-sum(counts) // len(counts)))


def test_an_array_that_takes_several_rounds_is_one_add(make, monkeypatch):
    monkeypatch.setattr(sources, "ROUND_BYTES", 4 * D * 900)
    monkeypatch.setattr(sources, "PIECE_BYTES", 4 * D * 70)
    x, ids = np.tile(XB, (2, 1)), np.tile(IDS, 2)
    assert_alike(filled(make(IP, recall=1), x, ids), filled(plain(recall=1), x, ids))


def test_files_of_both_kinds_are_added_in_order(make, tmp_path, monkeypatch):
    halves = XB.astype(np.float16)
    monkeypatch.chdir(tmp_path)  # the shards' own directory is another
    paths = [
        npy(tmp_path / "é a.NPY", np.asfortranarray(XB.astype(">f8"))).name,
        npy(tmp_path / "empty.npy", XB[:0]),
        parquet(tmp_path / "lists.parquet", XB.tolist()),
        parquet(tmp_path / "empty.parquet", [], pa.list_(pa.float32())),
        parquet(tmp_path / "fixed.parquet", halves, pa.list_(pa.float16(), D)),
    ]
    (index := make(IP, recall=1)).add_files(paths)
    assert_alike(index, filled(plain(recall=1), np.vstack([XB, XB, halves])))


def test_a_parquet_file_can_give_ids(make, tmp_path):
    path = parquet(tmp_path / "a.parquet", [[0]] * HASHED, embedding=list(XB), id=IDS.astype(np.uint32))
    (index := make(IP, recall=1)).add_files(str(path), "embedding", "id")
    assert_alike(index, filled(plain(recall=1), XB, IDS))


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-1])
    return path


def with_row(value, rows=XB):
    return [*rows[:2000], value, *rows[2001:]]


@pytest.mark.parametrize(
    ("write", "id_column", "message"),
    [
        (lambda p: npy(p / "b.npy", with_row(XB[0] * np.nan)), None, "b.npy: row 2000 holds NaN or infinity"),
        (lambda p: npy(p / "b.npy", XB[:, 1:]), None, r"b.npy: it must have shape \(n, 32\), got \(2500, 31\)"),
        (lambda p: npy(p / "b.npy", XB.astype(str)), None, "b.npy: x must hold real numbers"),
        (lambda p: npy(p / "b.npy", XB.astype(object)), None, "b.npy: .*Python objects"),
        (lambda p: npy(p / "b.npy", XB), "id", "b.npy: a .npy file has no column of ids"),
        (lambda p: cut_short(npy(p / "b.npy", XB)), None, "b.npy: it ends too soon"),
        (lambda p: npy(p / "b.csv", XB), None, "b.csv must be a file that ends in .npy or .parquet"),
        (lambda p: npy(p / "b.parquet", XB), None, "b.parquet: .*not a parquet file"),
        (lambda p: parquet(p / "b.parquet").rename(p / "b.npy"), None, "b.npy: the magic string"),
        (lambda p: parquet(p / "b.parquet"), "id", "b.parquet: it has no column 'id', only 'vector'"),
        (lambda p: parquet(p / "b.parquet", with_row(None)), None, "b.parquet: row 2000 holds 0 numbers, not 32"),
        (lambda p: parquet(p / "b.parquet", with_row([None] * D)), None, "b.parquet: row 2000 holds NaN"),
        (lambda p: parquet(p / "b.parquet", ["a"]), None, "b.parquet: the vectors must be lists of numbers"),
        (lambda p: parquet(p / "b.parquet", id=with_row(None, IDS)), "id", "b.parquet: row 2000 has no id"),
        (lambda p: parquet(p / "b.parquet", id=with_row(-1, IDS)), "id", "b.parquet: row 2000 has the id -1"),
        (lambda p: parquet(p / "b.parquet", id=IDS / 2), "id", "b.parquet: ids must be integers"),
    ],
)
def test_a_bad_file_is_named_with_the_cause_and_nothing_is_added(make, tmp_path, write, id_column, message):
    index, good = make(IP, recall=1), parquet(tmp_path / "a.parquet", id=IDS)
    with pytest.raises(ValueError, match=message):
        index.add_files([good, write(tmp_path)], id_column=id_column)
    assert_alike(filled(index, XB[:9]), filled(plain(), XB[:9]))


def test_a_dataset_is_added_in_its_order_or_not_at_all(make, monkeypatch):
    monkeypatch.setattr(sources, "ROUND_BYTES", 1)
    index, single = make(IP, recall=1), filled(plain(recall=1), XB, IDS)

    def embed(batch):
        return {"embedding": XB[batch["id"]], "id": IDS[batch["id"]]}

    index.add_dataset(ray.data.range(HASHED, override_num_blocks=5).map_batches(embed), "embedding", "id")
    assert_alike(index, single)
    blocks = [pa.table({"vector": list(x), "id": IDS}) for x in (XB, XB, XB, with_row(XB[0] * np.inf))]
    with pytest.raises(ValueError, match="the dataset: row 9500 holds NaN or infinity"):
        index.add_dataset(ray.data.from_arrow(blocks), id_column="id")
    with pytest.raises(TypeError, match=r"ray\.data\.Dataset, got ndarray"):
        index.add_dataset(XB, id_column="id")
    assert_alike(index, single)


@pytest.mark.parametrize("source", ["npy", "parquet", "dataset"])
def test_the_vectors_do_not_pass_through_the_driver(make, tmp_path, monkeypatch, source):
    x, index, got = vectors(4 * HASHED), make(IP, recall=1), []
    path = npy(tmp_path / "a.npy", x) if source == "npy" else parquet(tmp_path / "a.parquet", x)
    dataset = ray.data.from_numpy(np.split(x, 4))
    worker = ray._private.worker.global_worker
    receive, send = worker.deserialize_objects, worker.put_object

    def receiving(objects, *rest, **options):
        got.extend(len(bytes(memoryview(part.data))) for part in objects if part.data)
        return receive(objects, *rest, **options)

    def sending(value, *rest, **options):
        got.append(len(ray.cloudpickle.dumps(value)))
        return send(value, *rest, **options)

    with monkeypatch.context() as patch:
        patch.setattr(worker, "deserialize_objects", receiving)
        patch.setattr(worker, "put_object", sending)
        index.add_dataset(dataset, "data") if source == "dataset" else index.add_files(path)
    assert 0 < sum(got) < x.nbytes / 20
    assert_alike(index, filled(plain(recall=1), x))
