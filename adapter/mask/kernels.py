"""The mask's compiled loops."""

import numpy as np
from numba.extending import register_jitable

from adapter.compiler.jit import kernel
from adapter.compiler.record import DoubleRows, FloatRows, Longs

TILE = 16  # outputs whose weights stay in the cache together

# A sum that may be reordered into SIMD lanes. The order depends on the length alone.
reduction = register_jitable(fastmath={"reassoc", "contract"}, _nrt=False)


@reduction
def dot(a: np.ndarray, b: np.ndarray) -> np.float32:
    total = np.float32(0)
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@reduction
def squared_length(x: np.ndarray) -> float:
    """In float64, where no float32 value overflows or vanishes."""
    total = 0.0
    for i in range(len(x)):
        total += np.float64(x[i]) * np.float64(x[i])
    return total


@reduction
def sum_of_minima(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] if a[i] < b[i] else b[i]
    return total


@kernel
def mask_rows(x: FloatRows, kept: Longs, read: FloatRows, write: FloatRows, rescale: bool, out: FloatRows) -> float:
    """out = x[:, kept] + x @ read.T @ write, scaled to the lengths of x if `rescale`. Returns sum(x ** 2).

    Rows are computed one by one so that each gets the same bits in any batch, which BLAS does not give.
    """
    total = 0.0
    for row in range(len(x)):
        whole, z = x[row], out[row]
        for j in range(len(kept)):
            z[j] = whole[np.uint64(kept[j])]
        for r in range(len(read)):
            weight = dot(whole, read[r])
            for j in range(len(z)):
                z[j] += weight * write[r, j]
        before, after = squared_length(whole), squared_length(z)
        total += before
        if rescale and after > 0:
            scale = np.sqrt(before / after)
            for j in range(len(z)):
                z[j] *= scale
    return total


@kernel
def shared_weight(p: DoubleRows) -> np.ndarray:
    """H[i, j] = sum(minimum(p[i], p[j]))."""
    H = np.empty((len(p), len(p)))
    for start in range(0, len(p), TILE):
        for j in range(start, len(p)):
            for i in range(start, min(start + TILE, j + 1)):
                H[i, j] = H[j, i] = sum_of_minima(p[i], p[j])
    return H
