"""The folder `version1/`, and what it holds. Every later release must open it, so it is never written again.

It was made by `python -m tests.collection.released`. Its saved index is two changes behind its database.
"""

from pathlib import Path

import numpy as np

import adapter
from tests.storage.released import whole_numbers

FOLDER = Path(__file__).with_name("version1")
X = whole_numbers(1100, 4, seed=0)
OPTIONS = {"metric": adapter.METRIC_L2, "mask": adapter.DimensionMask(4, [2]), "recall": 0.95}
RICH = {
    "text": "é\0",
    "real": 0.1,
    "large": 2**63 - 1,
    "yes": True,
    "none": None,
    "list": [1, "a"],
    "deep": {"a": [{}]},
}
RECORDS = {str(row): (X[row].tolist(), None, {}) for row in range(2, len(X))}
RECORDS["0"] = np.negative(X[0]).tolist(), "A document", RICH

if __name__ == "__main__":
    assert not FOLDER.exists()
    with adapter.Collection(FOLDER, **OPTIONS) as notes:
        notes.upsert([str(row) for row in range(len(X))], X)
    with adapter.Collection(FOLDER) as notes:
        notes.delete("1")
        notes.upsert("0", *RECORDS["0"])
