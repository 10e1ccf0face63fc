"""Encode new vectors at the end of a store, in parallel."""

from dataclasses import replace

import numpy as np

from adapter.arrays import extended
from adapter.threads import in_parts
from adapter.vectors import int8
from adapter.vectors.codecs import Codec, encode_rows
from adapter.vectors.store import Store, live_rows, vectors, with_data

_PART_BYTES = 1 << 20  # of vectors encoded at once, so that temporaries stay in the cache


def _with_grids(store: Store, x: np.ndarray) -> Store:
    """`store` with a fitted grid, if it needs one and has enough rows, counting the new vectors `x`."""
    if store.codec != Codec.int8 or store.n_live + len(x) < int8.FEWEST_ROWS or int8.is_fitted(store.grids):
        return store
    old = live_rows(store)
    chosen = np.random.default_rng(0).choice(total := len(old) + len(x), min(total, int8.MOST_ROWS), replace=False)
    is_old = chosen < len(old)
    sample = np.vstack([vectors(store, old[chosen[is_old]]), x[chosen[~is_old] - len(old)]])
    return replace(store, grids=int8.fit_grids(sample))


def appended(store: Store, x: np.ndarray) -> Store:
    """`store` with the float32 vectors `x` as its last rows. Only memory past its own rows is written."""
    store = _with_grids(store, x)
    data = extended(store.data, len(store.data) + len(x))
    new, part = data[len(store.data) :], _PART_BYTES // (4 * store.d)
    in_parts(lambda some: encode_rows(store.codec, store.grids, x[some], new[some]), len(x), part, part)
    return with_data(store, data)
