"""The mask's compiled loops."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from adapter.compiler.isa import widen_halves
from adapter.compiler.jit import inline, kernel, step
from adapter.compiler.record import ByteRows, DoubleRows, FloatRows, Longs
from adapter.compiler.simd import F32, LANES, U16X16, fma, load_some, save, splat, totals

TILE = 16  # outputs whose weights stay in the cache together

# A sum that may be reordered into SIMD lanes. The order depends on the length alone.
reduction = register_jitable(fastmath={"reassoc", "contract"}, _nrt=False)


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


@inline
def _add_terms(sums: Any, matrix: np.ndarray, rows: Any, x: np.ndarray, at: int, count: int) -> Any:
    some = load_some(F32, x, at, count)
    a = fma(some, widen_halves(load_some(U16X16, matrix, (rows[0], 2 * at), count)), sums[0])
    b = fma(some, widen_halves(load_some(U16X16, matrix, (rows[1], 2 * at), count)), sums[1])
    c = fma(some, widen_halves(load_some(U16X16, matrix, (rows[2], 2 * at), count)), sums[2])
    return a, b, c, fma(some, widen_halves(load_some(U16X16, matrix, (rows[3], 2 * at), count)), sums[3])


@step
def _multiply(matrix: np.ndarray, x: np.ndarray, out: np.ndarray) -> None:
    """`out = matrix @ x`, for a matrix of float16 values as bytes. `out` needs three spare places."""
    last, left, zero = len(matrix) - 1, len(x) % LANES, splat(F32, 0)
    for row in range(0, len(matrix), 4):
        rows, sums = (row, min(row + 1, last), min(row + 2, last), min(row + 3, last)), (zero, zero, zero, zero)
        for at in range(0, len(x) - left, LANES):
            sums = _add_terms(sums, matrix, rows, x, at, LANES)
        if left:
            sums = _add_terms(sums, matrix, rows, x, len(x) - left, left)
        save(out, row, totals(sums))


@kernel
def mask_rows(x: FloatRows, kept: Longs, read: ByteRows, write: ByteRows, rescale: bool, out: FloatRows) -> float:
    """out = x[:, kept] + x @ read.T @ write.T, scaled to the lengths of x if `rescale`. Returns sum(x ** 2).

    Rows are computed one by one so that each gets the same bits in any batch, which BLAS does not give.
    """
    total, weights = 0.0, np.empty(len(read) + 3, np.float32)
    correction = np.empty(len(kept) + 3, np.float32)
    for row in range(len(x)):
        whole, z = x[row], out[row]
        for j in range(len(kept)):
            z[j] = whole[np.uint64(kept[j])]
        if len(read):
            _multiply(read, whole, weights)
            _multiply(write, weights[: len(read)], correction)
            for j in range(len(z)):
                z[j] += correction[j]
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
