"""Collections to test, and a plain reading of the filters to judge them by."""

import operator
import re

import numpy as np

import adapter
from tests.index.support import D, oracle, recall, vectors
from tests.manual import text_of

COMPARISONS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def named(rows):
    return [f"id {row}" for row in rows]


def stocked(path, x, **options):
    """A collection in which row `i` of `x` has the id `id i`."""
    notes, rows = adapter.Collection(path, x.shape[1], **options), range(len(x))
    notes.upsert(named(rows), x, [f"text {row}" for row in rows], [{"row": row, "tenant": row % 100} for row in rows])
    return notes


def with_metadata(path, metadata):
    notes = adapter.Collection(path, D)
    notes.upsert(named(range(len(metadata))), vectors(len(metadata)), metadata=metadata)
    return notes


def rows_of(found):
    return [int(each.id.split()[1]) for each in found]


def recall_among(notes, xb, xq, rows, k=10, **arguments):
    """The recall against an exact search of `rows`. Every hit must be one of them, and none may be missing."""
    found = np.array([rows_of(hits) for hits in notes.search(xq, k, **arguments)])
    assert found.shape == (len(xq), k) and np.isin(found, rows).all()
    return recall(found, oracle(xb[rows], rows, notes.metric_type).search(xq, k)[1])


def cache_files(path):
    return sorted(path.glob("*cache-*"))


def kind(value):
    return float if type(value) is int else type(value)


def same(a, b):
    return kind(a) is kind(b) and a == b


def passes(value, name, operand):
    """`value` is `...` if the key is missing."""
    if name in ("$eq", "$ne"):
        return same(value, operand) == (name == "$eq")
    if name in ("$in", "$nin"):
        return any(same(value, member) for member in operand) == (name == "$in")
    if name == "$contains":
        return type(value) is list and any(same(member, operand) for member in value)
    return kind(value) is kind(operand) and COMPARISONS[name](value, operand)


def matches(metadata, where):
    def holds(key, test):
        if key == "$not":
            return not matches(metadata, test)
        if key in ("$and", "$or"):
            return (all if key == "$and" else any)(matches(metadata, part) for part in test)
        tests = test if type(test) is dict else {"$eq": test}
        return all(passes(metadata.get(key, ...), name, operand) for name, operand in tests.items())

    return all(holds(key, test) for key, test in where.items())


def run_recipe(title, **names):
    """The names that a recipe in the manual leaves behind."""
    exec(re.search(f"### {title}\n.*?```python\n(.*?)```", text_of("docs/collection.md"), re.DOTALL)[1], names)
    return names
