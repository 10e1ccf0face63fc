"""Indexes of each kind, with something in every part of the file."""

import functools
import io

import numpy as np

import adapter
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
    labelled = index._contents()[1] is not None
    return filled(index, vectors(n, seed, index.d), np.arange(n) + 10**6 if labelled else None)
