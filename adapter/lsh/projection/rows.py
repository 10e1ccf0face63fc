"""Project stored rows, in parallel, and write their refine codes."""

import numpy as np

from adapter.arrays import zeros
from adapter.lsh.codes import padded
from adapter.lsh.projection.encoding import encode_rows
from adapter.lsh.projection.points import N_SCALARS, Points, Projection
from adapter.lsh.projection.refine_codes import FOOTER
from adapter.threads import in_parts
from adapter.vectors.codecs import Codec
from adapter.vectors.store import Store

PART = 256  # rows that are worth a thread
NO_CODES = np.zeros((0, 0), np.uint8)
# Narrower or smaller vectors are read about as quickly as a refine code, or leave no memory for one.
_CODES_FROM_D = 256


def code_size(projection: Projection, store: Store) -> int:
    """The bytes in a refine code, or 0 if none are kept."""
    return projection.size // 2 + FOOTER if store.codec == Codec.float32 and store.d >= _CODES_FROM_D else 0


def project_rows(projection: Projection, store: Store, first: int = 0, codes: np.ndarray = NO_CODES) -> Points:
    """The points of the rows from `first` on. It also fills their rows of the refine `codes`, if there are any."""
    n, codes, addresses = len(store.data) - first, codes[first:], (projection.address, store.address)
    points, scalars = zeros((n, padded(projection.width)), np.int8), np.empty((n, N_SCALARS), np.float32)
    in_parts(lambda s: encode_rows(*addresses, first + s.start, points[s], scalars[s], codes[s]), n, PART)
    return Points(points, scalars)
