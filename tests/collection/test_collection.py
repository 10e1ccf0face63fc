import copy
import enum
import pickle
import shutil
import tempfile
from datetime import date

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import adapter
from adapter import limits
from tests.collection import strategies
from tests.collection.support import matches, named, recall_among, rows_of, stocked
from tests.index.support import HASHED, IP, L2, D, oracle, vectors
from tests.lsh.support import both_metrics, embeddings

X = vectors(20)


def contents(notes):
    return [(id, vector.tolist(), document, metadata) for id, vector, document, metadata in notes.get()]


@both_metrics
def test_hits_have_the_ids_scores_documents_and_metadata_of_an_exact_search(path, metric):
    notes, xq = stocked(path, X, metric=metric), vectors(3, seed=1)
    for hits, scores, rows in zip(notes.search(xq, 5), *oracle(X, metric=metric).search(xq, 5), strict=True):
        assert [hit.score for hit in hits] == pytest.approx(scores, abs=1e-5)
        assert [(hit.id, hit.document, hit.metadata, hit.vector) for hit in hits] == [
            (f"id {row}", f"text {row}", {"row": row, "tenant": row}, None) for row in rows
        ]


@pytest.mark.parametrize("options", [{}, {"metric": L2}, {"mask": adapter.DimensionMask(64, range(1, 64, 6))}], ids=str)
def test_filters_apply_before_the_search_and_keep_the_recall(path, options, through_the_tables, scanned_exactly):
    xb, xq, rows = embeddings(12_000), embeddings(200, seed=1), np.arange(12_000)
    notes = stocked(path, xb, **options)
    scanned_exactly.clear()
    assert recall_among(notes, xb, xq, rows) >= 0.98
    assert recall_among(notes, xb, xq, rows[rows % 100 < 30], where={"tenant": {"$lt": 30}}) >= 0.98
    assert recall_among(notes, xb, xq, rows[rows % 100 != 7], where={"tenant": {"$ne": 7}}) >= 0.98
    assert sum(scanned_exactly) < len(xq)  # the tables have answered
    assert recall_among(notes, xb, xq, rows[7::100], where={"tenant": 7}) >= 0.98
    assert recall_among(notes, xb, xq, rows, recall=0.5) < recall_among(notes, xb, xq, rows, recall=1) > 0.999


def test_a_search_gives_fewer_hits_only_if_there_are_fewer(notes):
    assert [len(hits) for hits in notes.search(X[:2], limits.MAX_K)] == [20, 20]
    assert rows_of(notes.search(X[3], 9, ids=named([5, 3, 3, 99]))[0]) == [3, 5]
    assert rows_of(notes.search(X[3], 9, ids=named([5, 3]), where={"row": 5})[0]) == [5]
    assert notes.search(X[:2], 3, where={"tenant": "nobody"}) == notes.search(X[:2], 3, ids=[]) == [[], []]
    assert notes.search(X[:0], 3) == []
    assert (notes.clear(), notes.search(X[0], 3), len(notes)) == (20, [[]], 0)


def test_an_upsert_replaces_the_whole_record_and_the_last_of_a_repeated_id_wins(notes):
    notes.upsert(["id 0", "new", "id 0"], X[[1, 2, 3]], ["first", None, "last"], [{"a": 1}, None, {"b": 2}])
    assert contents(notes)[-2:] == [("id 0", X[3].tolist(), "last", {"b": 2}), ("new", X[2].tolist(), None, {})]
    assert (len(notes), notes.get(where={"$or": [{"row": 0}, {"a": 1}]})) == (21, [])
    assert notes.search(X[0], 1)[0][0].score < 0.999


def test_get_keeps_the_order_of_the_ids_and_leaves_out_unknown_ones(notes):
    assert rows_of(notes.get(["id 7", "unknown", "id 2", "id 7"])) == [7, 2, 7]
    assert rows_of(notes.get(named([9, 1, 8]), where={"row": {"$gt": 5}})) == [9, 8]
    assert (notes.get([]), "id 3" in notes, "id" in notes) == ([], True, False)


def test_one_string_is_one_id_and_not_its_letters(notes):
    notes.upsert("ab", X[0], "text", {"k": 1})
    notes.upsert(["a", "b"], X[:2])
    notes.upsert([], [])
    assert (notes.get("ab")[0].document, notes.delete("ab"), len(notes)) == ("text", 1, 22)


def test_delete_counts_what_it_deletes_and_never_takes_nothing_for_everything(notes):
    for arguments in {}, {"where": {}}, {"ids": None, "where": None}:
        with pytest.raises(ValueError, match="delete needs ids or a filter"):
            notes.delete(**arguments)
    assert (notes.delete([]), notes.delete({"id 0", "unknown"}), notes.delete(named([1, 2]), where={"row": 2})) == (
        0,
        1,
        1,
    )
    assert notes.delete(where={"$or": [{"row": {"$gte": 10}}, {"row": 15}]}) == 10
    assert rows_of(notes.get()) == [1, *range(3, 10)]


def test_vectors_come_back_as_given_whatever_the_index_stores(path):
    notes = stocked(path, 3 * X, normalize=True, storage="int8")
    [[hit]] = notes.search(X[4], 1, vectors=True)
    assert hit.score == pytest.approx(1, abs=0.01)
    assert hit.vector.tolist() == notes.get("id 4")[0].vector.tolist() == (3 * X[4]).tolist()


def test_numpy_values_tuples_enumerations_and_nan_are_stored_as_plain_json(notes):
    red = enum.Enum("Colour", {"RED": "red"}, type=str).RED
    given = {"a": np.int32(1), "b": np.float32(0.5), "c": np.bool_(True), "d": (np.arange(2), red), red: np.nan}
    notes.upsert(np.array(["x"]), X[:1].tolist(), np.array(["text"]), [given])
    [record] = notes.get(where={"a": np.int64(1), "c": True, "d": {"$contains": red}})
    assert repr(record.metadata) == "{'a': 1, 'b': 0.5, 'c': True, 'd': [[0, 1], 'red'], 'red': nan}"


def circular():
    metadata = {}
    metadata["self"] = metadata
    return metadata


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ids": ["id 0"]}, "got 1 ids for 2 vectors"),
        ({"ids": ["id 0", 1]}, r"ids\[1\] must be a string, got int"),
        ({"ids": {"a", "b"}}, "ids must be a list, got set"),
        ({"ids": None}, "ids must be a list"),
        ({"ids": ["a", "b" * (limits.MAX_ID + 1)]}, r"ids\[1\] may have at most 8,192 characters"),
        ({"ids": ["a", "\udc80"]}, r"ids\[1\] is not valid Unicode"),
        ({"vectors": X[:2, :5]}, r"vectors must have shape \(n, 32\)"),
        ({"vectors": X[:2] * [[1], [np.nan]]}, "row 1 .* holds NaN"),
        ({"documents": ["a"]}, "got 1 documents for 2 vectors"),
        ({"documents": ["a", b"b"]}, r"documents\[1\] must be a string"),
        ({"metadata": {"a": [1, 2]}}, "got 1 metadata for 2 vectors"),
        ({"metadata": [{}, ["a"]]}, r"metadata\[1\] must be a dictionary"),
        ({"metadata": [{}, {"a": {1: 2}}]}, r"a key in metadata\[1\] must be a string"),
        ({"metadata": [{}, {"a" * (limits.MAX_KEY + 1): 2}]}, "at most 1,024 characters"),
        ({"metadata": [{}, {"a": date(2020, 1, 1)}]}, "must hold JSON values, got date"),
        ({"metadata": [{}, {"a": np.datetime64("2020-01-01", "ns")}]}, "must hold JSON values, got datetime64"),
        ({"metadata": [{}, {"a": 2**63}]}, "does not fit int64"),
        ({"metadata": [{}, circular()]}, "nested more than 64 deep"),
    ],
)
def test_a_bad_batch_is_refused_whole(notes, change, message):
    before = contents(notes)
    with pytest.raises(ValueError, match=message):
        notes.upsert(**{"ids": ["id 0", "new"], "vectors": X[5:7]} | change)
    assert contents(notes) == before


def test_documents_and_metadata_past_the_limit_are_refused(notes, monkeypatch):
    monkeypatch.setattr("adapter.collection.collection.MAX_DOCUMENT", 100)
    monkeypatch.setattr("adapter.collection.values.MAX_DOCUMENT", 100)
    notes.upsert("a", X[0], "é" * 100)
    for arguments in {"documents": "é" * 101}, {"metadata": {"a": list(range(50))}}:
        with pytest.raises(ValueError, match="at most 100 characters"):
            notes.upsert("a", X[0], **arguments)


def test_a_bad_search_is_refused_and_the_next_works(notes):
    for arguments, message in [((X[0, :5], 1), "shape"), ((X[0], 0), "k must be"), ((X[0] * np.nan, 1), "NaN")]:
        with pytest.raises(ValueError, match=message):
            notes.search(*arguments)
    with pytest.raises(TypeError, match="filter"):
        notes.search(X[0], 1, filter={"tenant": 7})
    assert rows_of(notes.search(X[0], 1)[0]) == [0]


def test_a_pickle_or_a_copy_opens_the_same_folder_and_never_creates_one(notes, path):
    pickled = pickle.dumps(notes)
    pickle.loads(pickled).delete("id 0")
    copy.deepcopy(notes).delete("id 1")
    assert len(notes) == 18
    notes.close()
    shutil.rmtree(path)
    with pytest.raises(FileNotFoundError):
        pickle.loads(pickled)


class Shared(RuleBasedStateMachine):
    """Two objects on one folder, against a dictionary and an exact search."""

    root = None
    who = st.integers(0, 1)
    ids = st.lists(st.sampled_from(named(range(8))), max_size=5)

    def __init__(self):
        super().__init__()
        self.path, self.model, self.seed = tempfile.mkdtemp(dir=self.root), {}, 0
        self.notes = [adapter.Collection(self.path, D, recall=1) for _ in range(2)]

    def store(self, who, ids, metadata):
        self.seed += 1
        x, documents = vectors(len(ids), self.seed), [f"{id} {self.seed}" for id in ids]
        self.notes[who].upsert(ids, x, documents, [metadata] * len(ids))
        self.model |= {id: (vector, text, metadata) for id, vector, text in zip(ids, x, documents, strict=True)}

    def picked(self, ids, where):
        return [
            id for id, (*_, held) in self.model.items() if (ids is None or id in ids) and matches(held, where or {})
        ]

    @rule(who=who, ids=ids, metadata=strategies.metadata)
    def upsert(self, who, ids, metadata):
        self.store(who, ids, metadata)

    @rule(who=who, first=st.sampled_from([0, HASHED - 400]), metadata=strategies.metadata)
    def upsert_many(self, who, first, metadata):
        self.store(who, named(range(first, HASHED)), metadata)

    @rule(who=who, picked=st.tuples(ids, st.none()) | st.tuples(st.none() | ids, strategies.filters))
    def delete(self, who, picked):
        gone = [self.model.pop(id) for id in self.picked(*picked)]
        assert self.notes[who].delete(picked[0], where=picked[1]) == len(gone)

    @rule(who=who, drop_cache=st.booleans())
    def reopen(self, who, drop_cache):
        self.notes[who].close()
        for file in self.notes[who].path.glob("cache-*") if drop_cache else ():
            file.unlink()
        self.notes[who] = adapter.Collection(self.path)

    @rule(who=who, ids=st.none() | ids, where=st.none() | strategies.filters)
    def search(self, who, ids, where):
        q, picked = vectors(1, seed=10**6 + self.seed), self.picked(ids, where)
        assert {record.id for record in self.notes[who].get(ids, where=where)} == set(picked)
        [hits] = self.notes[who].search(q, 5, ids=ids, where=where, vectors=True)
        xb = np.array([self.model[id][0] for id in picked], np.float32).reshape(-1, D)
        assert [hit.score for hit in hits] == pytest.approx(
            oracle(xb, metric=IP).search(q, 5)[0][0, : len(xb)], abs=1e-5
        )
        for hit in hits:
            vector, *rest = self.model[hit.id]
            assert hit.id in picked and [hit.document, hit.metadata] == rest and (hit.vector == vector).all()

    @invariant()
    def agrees(self):
        assert [len(notes) for notes in self.notes] == [len(self.model)] * 2
        self.search(0, named(range(8)), None)

    def teardown(self):
        for who in 0, 1:
            self.search(who, None, None)
        shutil.rmtree(self.path)


def test_any_sequence_of_calls_agrees_with_a_dictionary_and_exact_search(tmp_path, monkeypatch):
    monkeypatch.setattr(Shared, "root", tmp_path)
    chosen = settings(max_examples=6, stateful_step_count=20, derandomize=True, deadline=None, database=None)
    run_state_machine_as_test(Shared, settings=chosen)
