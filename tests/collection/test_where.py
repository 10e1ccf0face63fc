import random

import numpy as np
import pytest
from hypothesis import given, settings

from adapter import limits
from tests.collection import strategies
from tests.collection.support import matches, rows_of, with_metadata
from tests.index.support import vectors


def found(notes, where):
    """The rows that a filter picks, on which `get` and `search` must agree."""
    rows = sorted(rows_of(notes.get(where=where)))
    assert sorted(rows_of(notes.search(vectors(1), len(notes), where=where)[0])) == rows
    return rows


def test_any_filter_picks_the_records_that_a_plain_reading_of_it_does(path, monkeypatch):
    monkeypatch.setattr("adapter.collection.conditions._FEW_ROWS", 2)  # so that few rows take every path
    monkeypatch.setattr("adapter.collection.conditions._UNMERGED", 1)
    monkeypatch.setattr("adapter.collection.database._VARIABLES", 7)
    monkeypatch.setattr("adapter.collection.listings.BROAD_SHARE", 1 / 4)
    monkeypatch.setattr("adapter.collection.where.BROAD_SHARE", 1 / 2)
    rng, values = random.Random(0), strategies.SCALARS
    values = [*values, *(rng.choices(values, k=size) for size in range(6)), {"b": 1}]
    metadata = [{key: rng.choice(values) for key in strategies.KEYS if rng.random() < 0.9} for _ in range(200)]
    notes = with_metadata(path, metadata)

    @settings(max_examples=250, derandomize=True, deadline=None, database=None)
    @given(strategies.filters)
    def check(where):
        metadata[changed := rng.randrange(200)] = rng.choice(metadata)  # so that what is kept of the last ones ages
        notes.upsert(f"id {changed}", vectors(1), metadata=metadata[changed])
        assert found(notes, where) == [row for row, held in enumerate(metadata) if matches(held, where)]

    check()


@pytest.mark.parametrize(
    ("test", "rows"),
    [
        (1, [0, 1]),
        ("1", [2]),
        (True, [3]),
        (None, [4]),
        ({"$ne": 1}, [2, 3, 4, 5, 6, 7]),
        ({"$gte": 0}, [0, 1]),
        ({"$contains": 1}, [5]),
        ({"$contains": "1"}, []),
        ({"$in": []}, []),
        ({"$nin": [1, "1", None]}, [3, 5, 6, 7]),
    ],
    ids=str,
)
def test_kinds_of_value_stay_apart_and_a_missing_key_only_differs(path, test, rows):
    notes = with_metadata(path, [*({"a": value} for value in (1, 1.0, "1", True, None, [1], np.nan)), {}])
    assert found(notes, {"a": test}) == rows


def test_ids_keys_and_values_stay_text(path):
    texts = ["'", '"', "' OR 1=1 --", "x'); DROP TABLE records; --", "?", "%", "_", "a", "a\0", "a\0b", "a.b", "\\", ""]
    notes = with_metadata(path, [{text: text, "list": [text]} for text in texts])
    for row, text in enumerate(texts):
        for where in {text: text}, {text: {"$in": [text], "$gte": text}}, {"list": {"$contains": text}}:
            assert found(notes, where) == [row]
    notes.upsert(texts, vectors(len(texts)), texts)
    assert [(record.id, record.document) for record in notes.get(texts)] == [(text, text) for text in texts]
    assert [notes.delete(text) for text in texts] == [1] * len(texts)


def nested(depth):
    where = {"row": 3}
    for level in range(depth):
        where = {"$or": [where, {"row": -1}]} if level % 2 else {"$and": [where, {"row": {"$gte": 0}}]}
    return where


def test_filters_as_large_as_the_limits_work(notes):
    assert found(notes, nested(limits.MAX_NESTING)) == [3]
    assert found(notes, {"$or": [{"row": 18 + row} for row in range(limits.MAX_CONDITIONS)]}) == [18, 19]
    assert found(notes, {"$and": [{"row": {"$lt": 2 + row}} for row in range(limits.MAX_CONDITIONS)]}) == [0, 1]
    assert found(notes, {"row": {"$nin": range(2, 100_000)}}) == [0, 1]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"row": {"$like": 1}}, r"unknown operator '\$like' on 'row'"),
        ({"row": {"gt": 1}}, "unknown operator 'gt'"),
        ({"row": {"$eq": 1, "$not": 2}}, r"unknown operator '\$not'"),
        ({"$nor": [{"row": 1}]}, r"unknown operator '\$nor'"),
        ({"$or": [{"row": 1}, {"$eq": 1}]}, r"unknown operator '\$eq'"),
        ({"row": {}}, "has no operator"),
        ({"$and": []}, "a list of one filter or more"),
        ({"$or": {"row": 1}}, "a list of one filter or more"),
        ({"$or": [{}]}, "with a condition in it"),
        ({"$not": None}, "with a condition in it"),
        ([], "must be a dictionary"),
        ("", "must be a dictionary"),
        (lambda metadata: False, "must be a dictionary"),
        ({1: 1}, "must be a string"),
        ({"row": [1, 2]}, "takes strings, numbers, booleans or None"),
        ({"row": {"$eq": {"$ne": 1}}}, "takes strings, numbers, booleans or None"),
        ({"row": {"$ne": np.nan}}, "takes strings, numbers, booleans or None"),
        ({"row": {"$nin": "12"}}, "takes a list"),
        ({"row": {"$gt": None}}, "takes a number or a string"),
        ({"row": 2**63}, "does not fit int64"),
        (nested(limits.MAX_NESTING + 1), "nested at most 64 deep"),
        ({"$or": [{"row": 1}] * (limits.MAX_CONDITIONS + 1)}, "at most 10,000 conditions"),
        ({"row": {"$in": range(limits.MAX_LISTED + 1)}}, "at most 1,000,000 values"),
    ],
)
def test_a_filter_that_is_not_understood_is_an_error_in_every_call(notes, where, message):
    for call in notes.get, notes.delete, lambda where: notes.search(vectors(1), 1, where=where):
        with pytest.raises(ValueError, match=message):
            call(where=where)
    assert len(notes) == 20
