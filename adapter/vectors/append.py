"""Encode new vectors at the end of a store, in parallel."""

import numpy as np

from adapter.arrays import extended
from adapter.threads import in_parts
from adapter.vectors.codecs import encode_rows
from adapter.vectors.store import Store, with_data

_PART_BYTES = 1 << 20  # of vectors encoded at once, so that temporaries stay in the cache


def appended(store: Store, x: np.ndarray) -> Store:
    """`store` with the float32 vectors `x` as its last rows. Only memory past its own rows is written."""
    data = extended(store.data, len(store.data) + len(x))
    new, part = data[len(store.data) :], _PART_BYTES // (4 * store.d)
    in_parts(lambda some: encode_rows(store.codec, x[some], new[some]), len(x), part, part)
    return with_data(store, data)
