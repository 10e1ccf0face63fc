import io
import pickle
import sys

import faiss
import numpy as np
import pytest

import adapter
from tests.index.support import HASHED, assert_identical, filled, masked, oracle, plain, vectors

XB, XQ = vectors(HASHED), vectors(30, seed=1)


def through_a_path(index, path, *flags):
    faiss.write_index(index, str(path))
    return faiss.read_index(str(path), *flags)


def through_callbacks(index, _):
    faiss.write_index(index, faiss.BufferedIOWriter(faiss.PyCallbackIOWriter((file := io.BytesIO()).write)))
    file.seek(0)
    return faiss.read_index(faiss.BufferedIOReader(faiss.PyCallbackIOReader(file.read)))


def through_a_file_reader(index, path):
    faiss.write_index(index, str(path))
    return faiss.read_index(faiss.FileIOReader(str(path)), faiss.IO_FLAG_MMAP)


WAYS = {
    "file reader": through_a_file_reader,
    "path": through_a_path,
    "mapped": lambda index, path: through_a_path(index, path, faiss.IO_FLAG_MMAP_IFC),
    "callbacks": through_callbacks,
    "serialize": lambda index, _: faiss.deserialize_index(faiss.serialize_index(index)),
    "pickle": lambda index, _: pickle.loads(pickle.dumps(index)),
    "clone": lambda index, _: faiss.clone_index(index),
    "downcast": lambda index, _: faiss.downcast_index(index),
}
INDEXES = {
    "ours": lambda: filled(masked(), XB),
    "ours with ids": lambda: filled(faiss.IndexIDMap(plain()), XB, np.arange(HASHED) * 2),
    "ours behind two": lambda: filled(
        faiss.IndexIDMap2(faiss.IndexPreTransform(faiss.RemapDimensionsTransform(32, 20), plain(d=20))),
        XB,
        np.arange(HASHED) * 2,
    ),
    "real": lambda: oracle(XB, np.arange(HASHED) * 2),
    "real behind a transform": lambda: filled(
        faiss.IndexPreTransform(faiss.RemapDimensionsTransform(32, 32), oracle(XB)), XB
    ),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kind", INDEXES)
def test_patched_functions_take_our_indexes_and_real_ones(kind, way, tmp_path):
    with adapter.patch_faiss():
        again = WAYS[way](index := INDEXES[kind](), tmp_path / "index")
    assert type(again) is type(index)
    assert_identical(again.search(XQ, 5), index.search(XQ, 5))


def test_a_real_index_is_written_and_refused_as_before(tmp_path):
    before = faiss.serialize_index(real := oracle(XB))
    (tmp_path / "short").write_bytes(b"Ix")
    with adapter.patch_faiss():
        np.testing.assert_array_equal(faiss.serialize_index(real), before)
        for name in "missing", "short":
            with pytest.raises(RuntimeError, match="Error in"):
                faiss.read_index(str(tmp_path / name))
        with pytest.raises(adapter.IndexFileError, match="ends too soon"):
            faiss.deserialize_index(faiss.serialize_index(plain())[:-1])


def test_a_real_ivf_index_is_mapped_through_a_reader_as_before(tmp_path):
    (ivf := faiss.index_factory(32, "IVF4,Flat")).train(XB)
    before = through_a_file_reader(filled(ivf, XB), tmp_path / "before")
    with adapter.patch_faiss():
        after = through_a_file_reader(ivf, tmp_path / "after")
        with pytest.raises(RuntimeError, match="not recognized"):
            faiss.deserialize_index(np.frombuffer(b"no index at all", np.uint8))
    assert {type(faiss.downcast_InvertedLists(i.invlists)) for i in (before, after)} == {faiss.OnDiskInvertedLists}
    assert_identical(after.search(XQ, 5), before.search(XQ, 5))


def test_the_number_of_threads_follows_that_of_faiss_while_it_is_patched():
    theirs, ours = faiss.omp_get_max_threads(), adapter.get_num_threads()
    try:
        with adapter.patch_faiss():
            for n in 3, 1:
                faiss.omp_set_num_threads(n)
                assert adapter.get_num_threads() == faiss.omp_get_max_threads() == n
        faiss.omp_set_num_threads(2)
        assert adapter.get_num_threads() == 1
    finally:
        faiss.omp_set_num_threads(theirs)
        adapter.set_num_threads(ours)


def test_a_function_that_was_imported_earlier_is_patched_too():
    from faiss import clone_index

    with adapter.patch_faiss():
        assert clone_index(filled(plain(), XB[:3])).ntotal == 3


def test_indexes_of_both_kinds_share_a_stream():
    with adapter.patch_faiss():
        writer = faiss.PyCallbackIOWriter((file := io.BytesIO()).write)
        for index in oracle(XB[:0]), filled(plain(), XB[:1]), oracle(XB[:2]):
            faiss.write_index(index, writer)
        reader = faiss.PyCallbackIOReader(io.BytesIO(file.getvalue()).read)
        assert [faiss.read_index(reader).ntotal for _ in range(3)] == [0, 1, 2]


def test_faiss_is_restored_when_the_last_patch_ends():
    def snapshot():
        extension = sys.modules[faiss.Index.__swig_destroy__.__module__]
        return [*vars(extension).values(), faiss.IndexIDMap.__init__, faiss.IndexPreTransform.__init__]

    before, first = snapshot(), adapter.patch_faiss()
    with pytest.raises(KeyError), adapter.patch_faiss():
        raise KeyError
    wrapper = faiss.IndexIDMap2(plain())
    first.undo()
    first.undo()
    assert all(a is b for a, b in zip(before, snapshot(), strict=True))
    assert filled(wrapper, XB[:1], [9]).search(XB[:1], 1)[1] == 9
    for call in faiss.IndexIDMap2, faiss.clone_index, faiss.serialize_index:
        with pytest.raises(TypeError):
            call(plain())
