"""No public call compiles, whatever it is given. `scripts/run.py wheel` also runs these with the compiler disabled."""

import pickle

import faiss
import numpy as np
import pytest
from numba.core import event

import adapter
from adapter.compiler.jit import compile_all
from tests.index.support import HASHED, IP, L2, D, masked, plain, vectors

N = 2 * HASHED


class Refusal(event.Listener):
    def on_start(self, started):
        raise AssertionError(f"compiling {started.data['dispatcher']} for {started.data['args']}")

    def on_end(self, ended):
        pass


@pytest.fixture(autouse=True)
def _compiling_is_an_error():
    compile_all()
    with event.install_listener("numba:compile", Refusal()):
        yield


def folded(metric, **options):
    mask = adapter.DimensionMask.from_weights(np.random.default_rng(0).standard_normal((48, D)), 6).fold(vectors(500))
    return adapter.IndexMaskedLSH(mask, metric, rescore=metric == L2, **options)


def textbook(metric, **options):
    return plain(metric, planes="gaussian", n_tables=4, **options)


def filters(ids):
    """Each way to name some of `ids`, with few, many, ordered and shuffled ones."""
    for some in ids[:3], ids[::100], ids[::2], ids[::-2]:
        yield {"allowed": some}
    bitmap = np.full(N // 8, 0x55, np.uint8)
    batch, span = faiss.IDSelectorBatch(ids[::3].copy()), faiss.IDSelectorRange(0, int(ids[N // 4]))
    for selector in batch, span, faiss.IDSelectorBitmap(bitmap), faiss.IDSelectorNot(span):
        yield {"params": faiss.SearchParameters(sel=selector)}


def search_in_every_way(index, xq):
    for options in {}, {"recall": 0.9}, {"recall": 1}, *filters(index.ids):
        for some, k in (xq[:1], 1), (xq, 10), (xq[:5], 200):
            scores, ids = index.search(some, k, **options)
            assert ids.shape == (len(some), k)
        index.range_search(xq, float(np.median(scores[:, 1])), **options)
    index.search_and_reconstruct(xq, 3), index.reconstruct_batch(index.ids[:9]), index.candidates(xq[:2])


@pytest.mark.usefixtures("through_the_tables")
@pytest.mark.parametrize(("storage", "gap"), [("float32", 0), ("float16", 1), ("int8", 1000)])
@pytest.mark.parametrize("metric", [IP, L2])
@pytest.mark.parametrize("make", [plain, masked, folded, textbook])
def test_an_index_compiles_nothing_as_it_grows_shrinks_and_is_loaded(make, metric, storage, gap, tmp_path):
    index, x, xq = make(metric, storage=storage, normalize=gap == 1), vectors(N), vectors(40, seed=1)

    def add(index, rows):
        index.add_with_ids(x[rows], gap * np.arange(N)[rows]) if gap else index.add(x[rows])

    for rows in slice(9), slice(9, N - 9):
        add(index, rows)
        assert index.search(xq, 1)[1].shape == (40, 1)
    search_in_every_way(index, xq)
    assert index.remove_ids(index.ids[5::20]) == 250
    adapter.write_index(index, tmp_path / "index")
    mapped = adapter.read_index(tmp_path / "index", mmap=True)
    search_in_every_way(mapped, xq)
    for copy in index, mapped, adapter.clone_index(index), pickle.loads(pickle.dumps(index)):
        add(copy, slice(N - 9, N))
        assert copy.ntotal == N - 250 and adapter.audit(copy, xq).recall > 0


def read_only(x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


def unaligned(x):
    return np.frombuffer(b" " + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


ARRAYS = {
    "read-only": read_only,
    "unaligned": unaligned,
    "by columns": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "float64": lambda x: x.astype(np.float64),
    "narrow": lambda x: x.astype(np.float16 if x.ndim == 2 else np.int32),
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
    "objects": lambda x: x.astype(object),
    "masked array": np.ma.array,
    "list": np.ndarray.tolist,
    "tensor": lambda x: pytest.importorskip("torch").from_numpy(x),
}


@pytest.mark.usefixtures("through_the_tables")
@pytest.mark.parametrize("make", [plain, folded, textbook])
@pytest.mark.parametrize("kind", ARRAYS)
def test_no_type_of_array_compiles_anything(kind, make):
    convert, x, ids = ARRAYS[kind], vectors(HASHED), 7 * np.arange(HASHED)
    index = make(L2, normalize=make is plain)
    index.add_with_ids(convert(x), convert(ids))
    for xq, allowed in (x[:1], None), (x[:20], ids[:20]), (x[:20], ids[:2000]):
        found = index.search(convert(xq), np.int32(1), allowed=None if allowed is None else convert(allowed))[1]
        assert found.ravel().tolist() == ids[: len(xq)].tolist()
    assert len(index.range_search(convert(x[:20]), np.float32(1e-3))[2]) == 20
    assert index.remove_ids(convert(ids[:20])) == 20


@pytest.mark.parametrize("kind", ARRAYS)
def test_no_type_of_array_compiles_anything_in_a_mask(kind):
    convert, x = ARRAYS[kind], vectors(500)
    W = x[:48] if kind == "objects" else convert(x[:48])  # which are refused as weights
    mask = adapter.DimensionMask.from_weights(W, 6).fold(convert(x))
    assert mask.apply(convert(x)).shape == mask.apply_query(convert(x)).shape == (500, D - 6)
