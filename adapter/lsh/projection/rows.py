"""Project stored rows, in parallel, and write their refine codes."""

import numpy as np

from adapter.arrays import zeros
from adapter.compiler.jit import kernel
from adapter.compiler.record import view
from adapter.compiler.simd import LANES
from adapter.lsh.codes import padded
from adapter.lsh.projection.points import BIAS, N_SCALARS, SQUARE, Points, Projection, project
from adapter.lsh.projection.refine_codes import FOOTER, write_code
from adapter.threads import in_parts
from adapter.vectors.codecs import Codec
from adapter.vectors.store import Store, decode

PART = 256  # rows that are worth a thread
NO_CODES = np.zeros((0, 0), np.uint8)
# Narrower or smaller vectors are read about as quickly as a refine code, or leave no memory for one.
_CODES_FROM_D = 256


def code_size(projection: Projection, store: Store) -> int:
    """The bytes in a refine code, or 0 if none are kept."""
    return projection.size // 2 + FOOTER if store.codec == Codec.float32 and store.d >= _CODES_FROM_D else 0


@kernel
def _project_rows(
    address: int, store_address: int, first: int, points: np.ndarray, scalars: np.ndarray, codes: np.ndarray
) -> None:
    projection, store = view(Projection, address), view(Store, store_address)
    size = padded(projection.size)
    memory = np.empty(4 * size + LANES, np.float32)
    spare = memory[-np.int64(memory.ctypes.data) % 64 // 4 :][: 4 * size].reshape(4, size)
    whole, nibbles = np.zeros(size, np.int8), np.empty(size, np.uint8)
    for at in range(len(points)):
        decode(store, first + at, spare[3])
        norm = project(projection, spare[3], 1.0, spare, whole, points[at], scalars[at])[2]
        if len(codes):
            write_code(spare[0, : projection.size], norm, scalars[at, BIAS], scalars[at, SQUARE], nibbles, codes[at])


def project_rows(projection: Projection, store: Store, first: int = 0, codes: np.ndarray = NO_CODES) -> Points:
    """The points of the rows from `first` on. It also fills their rows of the refine `codes`, if there are any."""
    n, codes, addresses = len(store.data) - first, codes[first:], (projection.address, store.address)
    points, scalars = zeros((n, padded(projection.width)), np.int8), np.empty((n, N_SCALARS), np.float32)
    in_parts(lambda s: _project_rows(*addresses, first + s.start, points[s], scalars[s], codes[s]), n, PART)
    return Points(points, scalars)
