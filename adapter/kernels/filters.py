"""Loops for filters, where a chain of NumPy calls would cost more than FAISS's whole search."""

import numpy as np

from adapter.kernels.jit import kernel


@kernel
def distinct_below(values: np.ndarray, end: int, out: np.ndarray) -> int:
    """List the distinct values from 0 to `end - 1`. Return how many, or -1 if they are not in order."""
    count, last = 0, -1
    for value in values:
        if 0 <= value < last:
            return -1
        if last < value < end:
            out[count], count, last = value, count + 1, value
    return count


@kernel
def look_up_bits(bitmap: np.ndarray, ids: np.ndarray, out: np.ndarray) -> None:
    """As `faiss.IDSelectorBitmap`, which reads only the bytes of the ids that it is asked about."""
    for at in range(len(ids)):
        out[at] = 0 <= ids[at] >> 3 < len(bitmap) and bitmap[ids[at] >> 3] >> (ids[at] & 7) & 1


@kernel
def set_bits(rows: np.ndarray, bitmap: np.ndarray) -> None:
    for row in rows:
        bitmap[np.uint32(row >> 3)] |= 1 << (row & 7)
