"""`replace_faiss` as a program meets it: what is replaced, its files, and what is left to FAISS."""

import copy
import logging
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import faiss
import numpy as np
import pytest
from faiss import index_factory, read_index, write_index  # as txtai does, before any replacement

import adapter
from adapter.integrations.replacement import indexes
from tests.index.support import (
    HASHED,
    IP,
    L2,
    D,
    assert_identical,
    assert_same_results,
    filled,
    oracle,
    pairs,
    plain,
    recall,
    vectors,
)
from tests.integrations.replacement.support import KINDS, has_tables, is_replaced, made

XB, XQ, IDS = vectors(HASHED), vectors(30, seed=1), np.arange(HASHED)[::-1] * 3
TRUTH = oracle(XB, metric=L2).search(XQ, 5)


def full(kind, metric=L2):
    """A filled index, and its ids if they are not positions."""
    ids = IDS if "IDMap" in kind else None
    return filled(made(kind, metric), XB, ids), ids


CONSTRUCTORS = {
    "IndexFlat": lambda: faiss.IndexFlat(D),
    "IndexFlatIP": lambda: faiss.IndexFlatIP(D),
    "IndexFlatL2": lambda: faiss.IndexFlatL2(D),
    "IndexIVFFlat": lambda: faiss.IndexIVFFlat(faiss.IndexFlatIP(D), D, 8, IP),
    "IndexHNSWFlat": lambda: faiss.IndexHNSWFlat(D, 8),
    "IndexIDMap": lambda: faiss.IndexIDMap(faiss.IndexHNSWFlat(D, 8, IP)),
    "IndexIDMap2": lambda: faiss.IndexIDMap2(faiss.IndexFlatL2(D)),
}


@pytest.mark.parametrize("name", CONSTRUCTORS)
def test_a_constructor_gives_our_index_which_passes_for_what_it_was(name, caplog):
    before = CONSTRUCTORS[name]()
    with caplog.at_level(logging.INFO, "adapter"), adapter.replace_faiss(0.9):
        index = CONSTRUCTORS[name]()
    assert caplog.messages[-1].startswith(f"Replaced <faiss.{name} d={D} ")
    for cls in vars(faiss).values():
        assert not isinstance(cls, type) or isinstance(index, cls) == isinstance(before, cls)
    for attribute in "d", "ntotal", "metric_type", "is_trained", "verbose":
        assert getattr(index, attribute) == getattr(before, attribute)
    assert (index.__class__, type(index).__name__, index.recall) == (type(before), name, 0.9)
    assert not is_replaced(CONSTRUCTORS[name]())


@pytest.mark.parametrize("metric", [IP, L2])
@pytest.mark.parametrize("kind", KINDS)
def test_the_tables_answer_every_kind_of_search_in_the_ids_of_faiss(kind, metric, through_the_tables, scanned_exactly):
    with adapter.replace_faiss(eager=True):
        index, ids = full(kind, metric)
    truth, some = oracle(XB, ids, metric), faiss.SearchParameters(sel=faiss.IDSelectorRange(100, 2400))
    scores, found = truth.search(XQ, 10)
    assert recall(index.search(XQ, 10)[1], found) > 0.95
    assert recall(index.search(XQ, 10, params=some)[1], truth.search(XQ, 10, params=some)[1]) > 0.95
    assert has_tables(index) and sum(scanned_exactly) < len(XQ)
    ours, theirs = (set(pairs(each.range_search(XQ, np.median(scores)))) for each in (index, truth))
    assert len(ours ^ theirs) < 0.05 * len(theirs)
    _, found, rows = index.search_and_reconstruct(XQ, 3)
    np.testing.assert_array_equal(rows[:, 0], truth.reconstruct_batch(found[:, 0]))
    np.testing.assert_array_equal(index.assign(XQ, 3), found)
    assert is_replaced(index)


def test_the_settings_of_ivf_and_hnsw_are_kept_and_saved_but_recall_decides():
    with adapter.replace_faiss(recall=1):
        ivf, hnsw, mapped = (full(kind)[0] for kind in ("IVF8,Flat", "HNSW8", "IDMap,IVF8,Flat"))
        ivf.nprobe, hnsw.hnsw.efSearch, ivf.quantizer.verbose = 2, 1, False
        faiss.ParameterSpace().set_index_parameter(hnsw, "efConstruction", 21)
        faiss.extract_index_ivf(mapped).nprobe = 3
        assert (ivf.nprobe, hnsw.hnsw.efSearch, faiss.downcast_index(mapped.index).nprobe) == (2, 1, 3)
        assert_same_results(ivf.search(XQ, 5, params=faiss.SearchParametersIVF(nprobe=1)), TRUTH)
        assert_same_results(hnsw.search(XQ, 5), TRUTH)
        saved = [faiss.serialize_index(index) for index in (ivf, hnsw)]
        assert all(map(is_replaced, (ivf, hnsw, mapped)))
    ivf, hnsw = map(faiss.deserialize_index, saved)
    assert (ivf.nprobe, hnsw.hnsw.efSearch, hnsw.hnsw.efConstruction) == (2, 1, 21)


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_is_the_one_that_faiss_writes_and_loads_as_our_index(kind, tmp_path):
    threads, path = faiss.omp_get_max_threads(), str(tmp_path / "index")
    faiss.omp_set_num_threads(1)  # or else FAISS's graph differs from run to run
    try:
        expected = faiss.serialize_index(full(kind)[0]).tobytes()
        with adapter.replace_faiss(recall=1):
            index, ids = full(kind)
            write_index(index, path)
            loaded = read_index(path)
    finally:
        faiss.omp_set_num_threads(threads)
    assert (tmp_path / "index").read_bytes() == expected
    for each in index, loaded:
        assert_same_results(each.search(XQ, 5), oracle(XB, ids, L2).search(XQ, 5))
        assert is_replaced(each)


def test_a_graph_that_is_saved_between_adds_links_every_vector():
    with adapter.replace_faiss():
        index = faiss.IndexHNSWFlat(D, 16)
        for part in np.array_split(XB, 3):
            index = faiss.deserialize_index(faiss.serialize_index(filled(index, part)))
        saved = faiss.serialize_index(index)
    (real := faiss.deserialize_index(saved)).hnsw.efSearch = 64
    assert (real.search(XB, 1)[1].ravel() == np.arange(HASHED)).mean() > 0.99


def test_a_save_that_fails_leaves_the_old_file(tmp_path):
    (path := tmp_path / "index").write_bytes(b"old")
    with adapter.replace_faiss():
        with pytest.raises(RuntimeError, match="serialize"):
            faiss.write_index(faiss.IndexIDMap(faiss.IndexShards(D)), str(path))
        with pytest.raises(RuntimeError, match=r"missing.*No such file"):
            faiss.write_index(faiss.IndexFlatL2(D), str(tmp_path / "missing" / "index"))
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_mapped_files_are_replaced_unless_large_lists_would_have_to_be_copied(tmp_path, monkeypatch):
    for kind in "Flat", "IVF8,Flat":
        write_index(full(kind)[0], str(tmp_path / kind))
    with adapter.replace_faiss(eager=True):
        flat = read_index(str(tmp_path / "Flat"), faiss.IO_FLAG_MMAP_IFC)
        ivf = read_index(str(tmp_path / "IVF8,Flat"), faiss.IO_FLAG_MMAP)
        monkeypatch.setattr(indexes, "_LARGEST_MAPPED", XB.nbytes - 1)
        assert not is_replaced(read_index(str(tmp_path / "IVF8,Flat"), faiss.IO_FLAG_MMAP))
    for index in flat, ivf:
        assert recall(index.search(XQ, 5)[1], TRUTH[1]) > 0.95 and has_tables(index)


@pytest.mark.parametrize("rows", [0, 10, 300])
@pytest.mark.parametrize("saved", [faiss.serialize_index, lambda index: faiss.vector_to_array(index.codes)])
def test_nothing_is_left_of_the_rows_that_a_flat_index_held_before_a_reset(saved, rows):
    def program():
        (index := filled(faiss.IndexFlatL2(D), XB[-100:])).search(XQ, 5)
        index.reset()
        xq = XB[-100:] if rows else XB[:0]  # FAISS 1.12 answers from an empty index with uninitialised memory
        return filled(index, XB[:rows]).search(xq, 5)[1], saved(index)

    with adapter.replace_faiss():
        ours = program()
    assert_identical(ours, program())


@pytest.mark.parametrize("event", ["c_call", "c_return"])
@pytest.mark.parametrize("kind", ["Flat", "IVF8,Flat", "HNSW8", "IDMap2,HNSW8"])
def test_a_signal_handler_can_save_and_search_in_the_middle_of_an_add(kind, event):
    def handler(frame, happened, function):
        if happened == event and "_add" in function.__name__:
            saved.append(faiss.serialize_index(index))
            index.search(XQ, 5)

    ids, saved = IDS if "IDMap" in kind else np.arange(HASHED), []
    with adapter.replace_faiss(recall=1):
        index = made(kind, L2)
        for part in slice(100), slice(100, None):
            sys.setprofile(handler)
            try:
                filled(index, XB[part], ids[part] if "IDMap" in kind else None)
            finally:
                sys.setprofile(None)
            scores, places = faiss.knn(XQ, XB[: part.stop], 5)
            assert_same_results(index.search(XQ, 5), (scores, ids[places]))
    assert is_replaced(index)
    loaded = faiss.deserialize_index(saved[-1])
    inner = faiss.downcast_index(getattr(loaded, "index", loaded))
    assert inner.ntotal == loaded.ntotal == (100 if event == "c_call" else HASHED)
    assert "HNSW" not in kind or inner.hnsw.levels.size() == inner.storage.ntotal == inner.ntotal


def test_merge_from_takes_its_arguments_by_name():
    with adapter.replace_faiss(recall=1):
        (index := made("IVF8,Flat", L2)).merge_from(otherIndex=full("IVF8,Flat")[0], add_id=7)
    assert_same_results(index.search(XQ, 5), (TRUTH[0], TRUTH[1] + 7))


@pytest.mark.parametrize("copied", [faiss.clone_index, copy.deepcopy, lambda index: pickle.loads(pickle.dumps(index))])
@pytest.mark.parametrize("kind", ["Flat", "IDMap2,HNSW8"])
def test_a_copy_is_ours_and_independent(kind, copied):
    with adapter.replace_faiss(recall=1):
        index, ids = full(kind)
        twin = copied(index)
        index.reset()
    assert_same_results(twin.search(XQ, 5), oracle(XB, ids, L2).search(XQ, 5))
    assert is_replaced(twin) and is_replaced(index)


def test_pickles_pass_between_programs_with_and_without_the_replacement():
    theirs = pickle.dumps(oracle(XB, IDS, L2))
    with adapter.replace_faiss():
        ours = pickle.dumps(index := pickle.loads(theirs))
    assert is_replaced(index) and b"adapter" not in ours
    assert_same_results(index.search(XQ, 5), pickle.loads(ours).search(XQ, 5))


def test_an_inner_index_answers_in_positions_and_outlives_its_id_map():
    with adapter.replace_faiss():
        inner = faiss.downcast_index(full("IDMap,Flat")[0].index)
    assert_same_results(inner.search(XQ, 5), TRUTH)
    assert is_replaced(inner)


def test_an_id_map_applies_each_kind_of_selector_as_faiss_does():
    with adapter.replace_faiss():
        ours = full("IDMap,Flat")[0]
    theirs, batch = full("IDMap,Flat")[0], faiss.IDSelectorBatch(IDS[::5].copy())
    for selector in batch, faiss.IDSelectorNot(batch), faiss.IDSelectorTranslated(ours.id_map, batch):
        params = faiss.SearchParameters(sel=selector)
        assert_same_results(ours.search(XQ, 5, params=params), theirs.search(XQ, 5, params=params))
    assert is_replaced(ours)


class Subclass(faiss.IndexFlatL2):
    pass


OTHERS = ["SQ8", "PQ4x4", "IVF8,SQ8", "HNSW8,SQ8", "IDMap,SQ8", "PCA8,Flat", "IVF8,FlatDedup", "LSH"]


def test_other_indexes_are_left_to_faiss():
    with adapter.replace_faiss():
        others = [index_factory(D, kind) for kind in OTHERS]
        others += [faiss.IndexFlat(D, faiss.METRIC_L1), faiss.IndexHNSWFlat(D, 8, faiss.METRIC_Linf), Subclass(D)]
        others += [faiss.IndexBinaryFlat(D), faiss.IndexFlat(), faiss.IndexFlatL2(20_000), faiss.IndexIDMap(others[0])]
    assert not any(map(is_replaced, others))


def by_shards(index):
    (shards := faiss.IndexShards(D)).add_shard(index)
    return lambda x: (shards.reset(), shards.add(x))


def by_a_transform(index):
    outer = faiss.IndexPreTransform(index)
    return lambda x: (outer.reset(), outer.add(x))


def by_a_view(index):
    view = faiss.rev_swig_ptr(index.get_xb(), XB.size)
    return lambda x: np.copyto(view, x.ravel())


def by_its_codes(index):
    codes = index.codes
    return lambda x: faiss.copy_array_to_vector(x.view(np.uint8).ravel(), codes)


@pytest.mark.parametrize("take", [by_shards, by_a_transform, by_a_view, by_its_codes])
def test_an_index_that_other_code_can_change_goes_back_to_faiss_with_its_id_map(take, caplog):
    with caplog.at_level(logging.INFO, "adapter"), adapter.replace_faiss(eager=True):
        mapped = filled(faiss.IndexIDMap(index := faiss.IndexFlatL2(D)), XB[::-1], np.arange(HASHED))
        (search := index.search)(XQ, 5)
        overwrite = take(index)
        search(XQ, 5)
        overwrite(XB)
    assert (type(index), type(mapped)) == (faiss.IndexFlatL2, faiss.IndexIDMap)
    assert caplog.messages[-1].startswith("Left <faiss.IndexFlatL2")
    for found in search(XQ, 5), mapped.search(XQ, 5):
        assert_same_results(found, TRUTH)


def test_a_graph_is_complete_when_it_is_read_and_stays_so():
    with adapter.replace_faiss():
        (add := (index := faiss.IndexHNSWFlat(D, 8)).add)(XB[:100])
        assert (graph := index.hnsw).levels.size() == 100
        add(XB[100:150])
    assert graph.levels.size() == 150 and not is_replaced(index)


def test_clustering_and_quantizers_give_what_they_gave():
    def program():
        (kmeans := faiss.Kmeans(D, 8, niter=3)).train(XB)
        faiss.Clustering(D, 8).train(XB, assigner := faiss.IndexFlatL2(D))
        (ivf := faiss.IndexIVFScalarQuantizer(quantizer := faiss.IndexFlatL2(D), D, 8, 0)).train(XB)
        return [each.search(XQ, 3) for each in (kmeans.index, assigner, quantizer, filled(ivf, XB))]

    with adapter.replace_faiss():
        ours = program()
    for found, expected in zip(ours, program(), strict=True):
        assert_identical(found, expected)


@pytest.mark.parametrize("eager", [False, True])
@pytest.mark.parametrize("k", [5, 200])
def test_nan_in_a_row_or_a_query_is_never_found_as_in_faiss(k, eager):
    xb, xq, kept = XB.copy(), XQ.copy(), np.arange(HASHED) % 7 > 0
    xb[~kept, 3] = xq[1, 0] = np.nan
    with adapter.replace_faiss(eager=eager):
        index, clean = filled(faiss.IndexFlatIP(D), xb), filled(faiss.IndexFlatIP(D), XB)
    assert_same_results(index.search(XQ, k), oracle(XB[kept], np.flatnonzero(kept)).search(XQ, k))
    assert_same_results(clean.search(xq, 5, recall=1), oracle(XB).search(xq, 5))
    assert is_replaced(clean)


@pytest.mark.parametrize("kind", ["IVF8,Flat", "IDMap2,HNSW8"])
def test_queries_with_nan_do_not_lower_the_recall_of_their_batch(kind):
    (xq := XQ.copy())[[0, 7, 8, -1], 2] = np.nan
    with adapter.replace_faiss(recall=1):
        index, ids = full(kind)
    truth, radius = oracle(XB, ids, L2), float(np.median(TRUTH[0]))
    assert_same_results(index.search(xq, 5), truth.search(xq, 5))
    assert set(pairs(index.range_search(xq, radius))) == set(pairs(truth.range_search(xq, radius)))
    assert (index.search(xq[:1], 5)[1] == -1).all()


MISTAKES = {
    "a query of another width": ("Flat", lambda index: index.search(XQ[:, :5], 1)),
    "no neighbours": ("Flat", lambda index: index.search(XQ, 0)),
    "vectors of another width": ("IDMap,HNSW8", lambda index: index.add_with_ids(XB[:, :5], IDS)),
    "ids for a flat index": ("Flat", lambda index: index.add_with_ids(XB, IDS)),
    "no ids for an id map": ("IDMap,Flat", lambda index: index.add(XB)),
    "removal from a graph": ("HNSW8", lambda index: index.remove_ids(IDS)),
    "a merge with another kind": ("Flat", lambda index: index.merge_from(made("HNSW8", L2))),
    "an unknown attribute": ("Flat", lambda index: index.nprobe),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_raises_what_it_did_and_loses_nothing(mistake):
    kind, call = MISTAKES[mistake]
    with pytest.raises((AssertionError, AttributeError, RuntimeError, ValueError)) as before:
        call(full(kind)[0])
    with adapter.replace_faiss(eager=True):
        expected = (index := full(kind)[0]).search(XQ, 5)
        with pytest.raises(before.type):
            call(index)
    assert_identical(index.search(XQ, 5), expected)
    assert has_tables(index)


def test_threads_search_while_others_build_the_tables_save_the_index_and_release_it():
    with adapter.replace_faiss(), ThreadPoolExecutor(4) as pool:
        (index := full("HNSW8")[0]).hnsw.efSearch = 200
        calls = [lambda: index.search(XQ, 5)[1]] * 60
        calls[5], calls[40] = lambda: faiss.serialize_index(index), lambda: index.storage
        results = [*pool.map(lambda call: call(), calls)]
    assert min(recall(found, TRUTH[1]) for at, found in enumerate(results) if at not in (5, 40)) > 0.95


def test_a_tensor_is_answered_in_arrays_as_by_faiss():
    torch = pytest.importorskip("torch")
    with adapter.replace_faiss():
        assert_same_results(filled(faiss.IndexFlatL2(D), torch.tensor(XB)).search(torch.tensor(XQ), 5), TRUTH)


def test_our_own_indexes_work_beside_replaced_ones(tmp_path):
    with adapter.replace_faiss():
        faiss.write_index(filled(faiss.IndexIDMap(plain(L2)), XB, IDS), str(tmp_path / "ours"))
        assert isinstance(faiss.read_index(str(tmp_path / "ours")).index, adapter.IndexHyperplaneLSH)
        assert_same_results(adapter.from_faiss(index := full("HNSW8")[0], recall=1).search(XQ, 5), TRUTH)
    assert is_replaced(index)


def test_the_newest_replacement_decides_and_undoing_restores_faiss():
    before = [dict(vars(cls)) for cls in (faiss.IndexFlatL2, faiss.IndexIDMap2, faiss.ParameterSpace)]
    with adapter.patch_faiss():
        first, second = adapter.replace_faiss(0.8), adapter.replace_faiss(0.9)
        assert (index := full("HNSW8")[0]).recall == 0.9
        second.undo()
        assert faiss.IndexFlatL2(D).recall == 0.8
        first.undo()
        assert not is_replaced(faiss.IndexFlatL2(D))
    assert before == [vars(cls) for cls in (faiss.IndexFlatL2, faiss.IndexIDMap2, faiss.ParameterSpace)]
    assert recall(index.search(XQ, 5)[1], TRUTH[1]) > 0.8
    assert faiss.deserialize_index(faiss.serialize_index(index)).hnsw.levels.size() == HASHED


@pytest.mark.parametrize("options", [{"recall": 2}, {"normalize": True}, {"n_tables": 0}, {"eager": "yes"}])
def test_a_wrong_option_is_refused_before_anything_is_replaced(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        adapter.replace_faiss(**options)
    assert not is_replaced(faiss.IndexFlatL2(D))
