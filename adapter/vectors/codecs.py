"""The codecs, which the `storage` option names: how a vector becomes a row of bytes, and back.

    float32    `d` float32
    float16    `d` float16, then a float32 scale that multiplies them
    int8       `d` int8, then a float32 scale. `int8.py` says what they mean, given the store's grids

Files hold these rows, so a layout never changes. A new codec needs a member of `Codec` and a case in each function
here, and nothing elsewhere.
"""

from enum import IntEnum
from typing import Any

import numpy as np

from adapter.compiler.isa import widen_halves
from adapter.compiler.jit import inline, loops_as_written
from adapter.compiler.simd import F32, I8X16, U16X16, convert, load_some, read
from adapter.vectors import int8

_SCALE_SIZE = 4
_NO_GRIDS = np.zeros((0, 0), np.float32)


class Codec(IntEnum):
    """The names are the values of the `storage` option."""

    float32 = 0
    float16 = 1
    int8 = 2


FLOAT32, FLOAT16, INT8 = map(int, Codec)  # as kernels see them


@inline
def value_size(codec: Codec) -> int:
    """The bytes for one dimension."""
    return 4 if codec == FLOAT32 else 2 if codec == FLOAT16 else 1


def row_size(codec: Codec, d: int) -> int:
    """The bytes for one vector."""
    return d * value_size(codec) + (0 if codec == FLOAT32 else _SCALE_SIZE)


def first_grids(codec: Codec, d: int) -> np.ndarray:
    """The grids of an empty store. Only `int8` has any."""
    return int8.plain_grids(d) if codec == INT8 else _NO_GRIDS


def encode_rows(codec: Codec, grids: np.ndarray, x: np.ndarray, out: np.ndarray) -> None:
    """Write the float32 vectors `x` as rows of bytes."""
    if codec == FLOAT32:
        out.view(np.float32)[:] = x
        return
    if codec == FLOAT16:  # the scale is 1, or a power of two if the row is too large or too small for float16
        exponents = np.frexp(np.maximum(x.max(axis=1), -x.min(axis=1))[:, None])[1]
        scales = np.ldexp(np.float32(1), np.where((exponents > -8) & (exponents < 16), 0, exponents.clip(-126)))
        values = (x / scales).astype(np.float16)
    else:
        values, scales = int8.round_rows(grids, x)
    out[:, :-_SCALE_SIZE], out[:, -_SCALE_SIZE:] = values.view(np.uint8), scales.view(np.uint8)


def decode_rows(codec: Codec, grids: np.ndarray, data: np.ndarray) -> np.ndarray:
    """Rows of bytes as float32 vectors, with the bits that `load_values` gives. They may share memory."""
    if codec == FLOAT32:
        return data.view(np.float32)
    values, scales = np.ascontiguousarray(data[:, :-_SCALE_SIZE]), data[:, -_SCALE_SIZE:].copy().view(np.float32)
    if codec == FLOAT16:
        return values.view(np.float16) * scales
    return int8.restore_rows(grids, values.view(np.int8), scales)


@inline
def load_values(codec: Codec, store: Any, row: int, column: int, count: int) -> Any:
    """Up to 16 values of a row of a `Store`, from `column` on, as float32. Lanes past `count` are zero."""
    data = store.data
    if codec == FLOAT32:
        return load_some(F32, data, (row, 4 * column), count)
    scale = read(np.float32, data, (row, data.shape[1] - _SCALE_SIZE))
    if codec == FLOAT16:
        return widen_halves(load_some(U16X16, data, (row, 2 * column), count)) * scale
    values, grid = convert(F32, load_some(I8X16, data, (row, column), count)) * scale, int8.FITTED * (scale < 0)
    steps = load_some(F32, store.grids, (grid + int8.STEPS, column), count)
    return values * steps + load_some(F32, store.grids, (grid + int8.ORIGIN, column), count)


@inline
def for_codec(codec: Codec, function: Any, arguments: Any) -> Any:
    """Call `function(*arguments, codec)` with a constant, so that each codec gets a compiled loop of its own."""
    loops_as_written()
    if codec == FLOAT32:
        return function(*arguments, FLOAT32)
    if codec == FLOAT16:
        return function(*arguments, FLOAT16)
    return function(*arguments, INT8)
