"""The files in `version1/`, which release 0.1.0 wrote, and what that release found in them.

Every later release must read them, so they are never written again. They were made by running this module with
that release installed: `python -m tests.storage.released`. The vectors are small whole numbers, so that most
scores are the same on every processor.
"""

import hashlib
import json
import pickle
import tempfile
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

import faiss
import numpy as np

import adapter

FOLDER = Path(__file__).with_name("version1")
EXPECTED = FOLDER / "expected.json"
D, L2 = 8, adapter.METRIC_L2
MANY = 2200  # rows: enough that the release fitted tables to them


def whole_numbers(n, d, seed):
    return np.random.RandomState(seed).randint(-50, 50, (n, d)).astype(np.float32)  # the same in every NumPy


def plain(*arguments, **options):
    return adapter.IndexHyperplaneLSH(D, *arguments, **options)


def masked(*arguments, folded=False, **options):
    mask = adapter.DimensionMask(D, [5, 2], model="synthetic", fingerprint="f00d")
    return adapter.IndexMaskedLSH(mask.fold(whole_numbers(99, D, 3) + 20) if folded else mask, *arguments, **options)


def widened(index):
    return faiss.IndexIDMap2(faiss.IndexPreTransform(faiss.RemapDimensionsTransform(D - 2, D, False), index))


def sharded(index):
    from adapter.distributed import ShardedIndex

    return ShardedIndex(index, 2)


class Case(NamedTuple):
    make: object
    n: int
    with_ids: bool = False
    removals: bool = False

    def added_ids(self):
        return np.random.RandomState(2).permutation(self.n) * 3 + 2**40 if self.with_ids else np.arange(self.n)

    def removed_ids(self):
        return self.added_ids()[3::37] if self.removals else np.zeros(0, np.int64)

    def ids(self):
        """The ids that are left, in the order of their vectors."""
        if self.with_ids:
            return self.added_ids()[~np.isin(self.added_ids(), self.removed_ids())]
        return np.arange(self.n - len(self.removed_ids()))

    def build(self):
        index = self.make()
        x, ids = whole_numbers(self.n, index.d, 1), self.added_ids()
        for some in np.split(np.arange(self.n), [-100, -20]):  # fitted, hashed later, and not hashed yet
            index.add_with_ids(x[some], ids[some]) if self.with_ids else index.add(x[some])
        index.remove_ids(self.removed_ids())
        index.metadata["title"] = "Café"
        return index


CASES = {
    "empty.index": Case(lambda: masked(L2, recall=0.9), 0),
    "small.index": Case(lambda: plain(normalize=True), 200, removals=True),
    "float32.index": Case(plain, MANY),
    "float16.index": Case(lambda: plain(L2, storage="float16", recall=0.9, seed=2**64 - 1), MANY, removals=True),
    "int8.index": Case(lambda: plain(storage="int8", n_tables=1, n_bits=5, n_probes=4), MANY, True, True),
    "masked.index": Case(lambda: masked(L2, rescore=False, storage="int8", n_tables=1), MANY, True),
    "folded.index": Case(lambda: masked(folded=True, rescore=False, n_tables=1), MANY, removals=True),
    "textbook.index": Case(lambda: plain(planes="gaussian", n_tables=3, seed=4), 1300, removals=True),
    "masked-textbook.index": Case(lambda: masked(L2, planes="gaussian", n_tables=2, n_probes=3), 300, True, True),
    "id-map.index": Case(lambda: faiss.IndexIDMap(plain(L2)), 200, True, True),
    "transformed.index": Case(lambda: widened(plain(n_tables=1)), MANY, True, True),
    "plain.pickle": Case(lambda: plain(L2, n_tables=1), MANY, True, True),
    "folded.pickle": Case(lambda: masked(folded=True, storage="float16"), 200),
    "transformed.pickle": Case(lambda: widened(masked()), 200, True),
    "positions.shards": Case(lambda: sharded(plain(L2, n_tables=1)), 2 * MANY, removals=True),
    "ids.shards": Case(lambda: sharded(masked(storage="float16")), 300, True, True),
    "command-line.index": Case(None, 4),
}


def load(name, **options):
    if name.endswith(".shards"):
        from adapter.distributed import ShardedIndex

        return ShardedIndex.load(FOLDER / name)
    if name.endswith(".pickle"):
        return pickle.loads((FOLDER / name).read_bytes())
    return adapter.read_index(FOLDER / name, **options)


def observed(name, index):
    """What every release must find in `index`. Textbook mode ignores `recall`, and keeps its own results."""
    classes, inner = [], index
    while hasattr(inner, "index"):
        classes, inner = [*classes, type(inner).__name__], inner.index
    settings = getattr(inner, "_empty", inner)._arguments()
    mask, xq = settings.pop("mask", None), whole_numbers(4, index.d, 4)
    if settings["planes"] == "fitted":
        index.recall = 1
    scores, ids = index.search(xq, 5)
    return {
        "classes": [*classes, type(inner).__name__],
        "settings": settings,
        "mask": mask and mask.to_dict(),
        "metadata": index.metadata,
        "ntotal": index.ntotal,
        "vectors": hashlib.sha256(index.reconstruct_batch(CASES[name].ids()).tobytes()).hexdigest(),
        "ids": ids.tolist(),
        "scores": scores.tolist(),
    }


def assert_as_released(name, index):
    expected, found = json.loads(EXPECTED.read_bytes())[name], observed(name, index)
    np.testing.assert_allclose(found.pop("scores"), expected.pop("scores"), rtol=1e-6, atol=1e-5)
    assert expected.pop("settings").items() <= found.pop("settings").items()
    assert found == expected


def write_from_the_command_line(path):
    from adapter.cli import main
    from tests.tiny_models import text_folder

    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("documents.txt").write_text("a dog\nthe cat sat\nsun on the mat\nthe dog sat\n")
        assert not main(["index", "documents.txt", str(path), "--model", str(text_folder())])


def write(name):
    if name == "command-line.index":
        return write_from_the_command_line(FOLDER / name)
    with adapter.patch_faiss():
        index = CASES[name].build()
    if name.endswith(".shards"):
        with index:
            index.save(FOLDER / name)
        (FOLDER / name / ".lock").unlink(missing_ok=True)
    elif name.endswith(".pickle"):
        (FOLDER / name).write_bytes(pickle.dumps(index))
    else:
        adapter.write_index(index, FOLDER / name)


if __name__ == "__main__":
    FOLDER.mkdir()  # refuses to write them again
    for name in CASES:
        write(name)
    lines = (f"{json.dumps(name)}: {json.dumps(observed(name, load(name)))}" for name in CASES)
    EXPECTED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
