"""Indexes of each kind, with something in every part of the file."""

import functools
import io
import json

import numpy as np
import pytest
import safetensors.numpy

import adapter
from adapter.storage.container import write_arrays
from tests.index.support import HASHED, L2, filled, masked, plain, vectors


def _folded():
    mask = adapter.DimensionMask(32, [9, 2], model="a model", fingerprint="f00d").fold(vectors(300))
    return adapter.IndexMaskedLSH(mask, rescore=False, storage="float16")


# Each kind's constructor, its first rows, and whether they have ids.
KINDS = {
    "small": (plain, 40, False),
    "plain": (plain, HASHED, False),
    "wide": (lambda: masked(L2, d=340, recall=0.9, seed=2**64 - 1), HASHED, True),
    "folded": (_folded, HASHED, False),
    "int8": (lambda: plain(storage="int8", normalize=True, n_tables=3, n_bits=5, n_probes=4), HASHED, True),
    "textbook": (lambda: masked(planes="gaussian", n_tables=4), HASHED, True),
}


@functools.cache
def _built(kind):
    make, n, labelled = KINDS[kind]
    index = make()
    strays = -3 * vectors(30, 1, index.d)  # these fit no bucket
    for x in vectors(n, 0, index.d), np.vstack([vectors(100, 2, index.d), strays]), vectors(5, 3, index.d):
        filled(index, x, 7 * (index.ntotal + np.arange(len(x))) if labelled else None)
    index.remove_ids(np.arange(0, 7 * index.ntotal, 7 * 11))
    index.metadata, index.verbose = {"titles": ["naïve", "\ud800", None], "pi": 3.14}, True
    return index


def sample(kind):
    return adapter.clone_index(_built(kind))


def as_bytes(index):
    adapter.write_index(index, file := io.BytesIO())
    return file.getvalue()


def add_some(index, n=100, seed=5):
    labelled = hasattr(index, "id_map")
    return filled(index, vectors(n, seed, index.d), np.arange(n) + 10**6 if labelled else None)


class Forgery:
    """The parts of a file, from which to write others whose checksums are right."""

    def __init__(self, data):
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        about, arrays = header.pop("__metadata__"), safetensors.numpy.load(data)
        self.version, self.description = about["version"], json.loads(about["index"])
        self.arrays = {name: arrays[name] for name in header if name[0] != "_"}
        self.values = dict(_leaves(self.description))  # by their paths, such as ("settings", "d")
        assert self.as_bytes() == data

    def as_bytes(self, changes=()):
        """`changes` holds arrays by their names and other values by their paths. `...` leaves one out."""
        description, arrays = {}, {}
        for key, value in (self.values | self.arrays | dict(changes)).items():
            if value is not ... and isinstance(key, str):
                arrays[key] = value
            elif value is not ...:
                functools.reduce(lambda within, name: within.setdefault(name, {}), key[:-1], description)[key[-1]] = (
                    value
                )
        write_arrays(file := io.BytesIO(), self.version, description, arrays, {})
        return file.getvalue()

    def read(self, changes=()):
        return adapter.read_index(io.BytesIO(self.as_bytes(changes)))

    def with_value(self, name, place, value):
        (array := self.arrays[name].copy()).flat[place] = value
        return {name: array}

    def assert_refused(self, changes, cause=None):
        with pytest.raises(adapter.IndexFileError, match=cause):
            self.read(changes)
            pytest.fail(f"accepted a change to {list(changes)}")


def _leaves(value, path=()):
    if isinstance(value, dict) and value:
        for name, part in value.items():
            yield from _leaves(part, (*path, name))
    else:
        yield path, value


def forgery_of(kind):
    return Forgery(as_bytes(sample(kind)))
