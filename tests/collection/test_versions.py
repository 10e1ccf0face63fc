import shutil

import numpy as np
import pytest

import adapter
from tests.collection.released import FOLDER, OPTIONS, RECORDS, RICH, X
from tests.index.support import L2, oracle


@pytest.mark.parametrize("ignored", ["nothing", "cache-*"])
def test_a_version_1_folder_opens_whole_and_takes_changes(path, ignored):
    shutil.copytree(FOLDER, path, ignore=shutil.ignore_patterns(ignored))
    notes, xb = adapter.Collection(path, **OPTIONS), np.float32([vector for vector, _, _ in RECORDS.values()])
    assert {id: (vector.tolist(), *rest) for id, vector, *rest in notes.get()} == RECORDS
    scores = [[hit.score for hit in hits] for hits in notes.search(X[:50], 5, recall=1)]
    assert scores == oracle(xb, metric=L2).search(X[:50], 5)[0].tolist()
    where = {key: value for key, value in RICH.items() if key != "deep"} | {"list": {"$contains": "a"}}
    assert [hit.id for hit in notes.search(X[0], 5, where=where)[0]] == ["0"]
    notes.upsert("new", X[1])
    assert (notes.delete(where=where), notes.search(X[1], 1)[0][0].id, len(notes)) == (1, "new", len(RECORDS))
