"""Give each stored row its point and its refine code."""

import numpy as np

from adapter.compiler.jit import kernel
from adapter.compiler.record import ByteRows, FloatRows, Int8Rows, view
from adapter.compiler.simd import LANES, line_aligned
from adapter.lsh.codes import padded
from adapter.lsh.projection.points import BIAS, SQUARE, Projection, project
from adapter.lsh.projection.refine_codes import write_code
from adapter.vectors.store import Store, decode


@kernel
def encode_rows(
    address: int, store_address: int, first: int, points: Int8Rows, scalars: FloatRows, codes: ByteRows
) -> None:
    projection, store = view(Projection, address), view(Store, store_address)
    size = padded(projection.size)
    memory = np.empty(4 * size + LANES, np.float32)
    spare = line_aligned(memory)[: 4 * size].reshape(4, size)
    whole, nibbles = np.zeros(size, np.int8), np.empty(size, np.uint8)
    for at in range(len(points)):
        decode(store, first + at, spare[3])
        norm = project(projection, spare[3], 1.0, False, spare, whole, points[at], scalars[at])[2]
        if len(codes):
            write_code(spare[0, : projection.size], norm, scalars[at, BIAS], scalars[at, SQUARE], nibbles, codes[at])
