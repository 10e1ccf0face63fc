"""Arrays that start on a cache line and grow in amortised constant time."""

import math
from typing import Any

import numpy as np

from adapter.kernels.simd import LINE

_GROWTH = 1.25  # room that is not written yet takes address space but no memory


class _Room(np.ndarray):
    """The memory behind an array made by `zeros`, which starts at `offset`."""

    offset: int


def zeros(shape: tuple[int, ...], dtype: Any, growth: float = 1) -> np.ndarray:
    """A zeroed array, with room for `growth` times its rows."""
    size = int(math.prod(shape) * np.dtype(dtype).itemsize * growth)
    room: Any = np.zeros(size + LINE, np.uint8).view(_Room)[:]  # a view of a view, or NumPy skips it as a base
    room.offset = -room.ctypes.data % LINE
    return np.ndarray(shape, dtype, room, room.offset)


def aligned(values: np.ndarray, dtype: Any) -> np.ndarray:
    """A copy of `values` as `dtype`."""
    copy = zeros(values.shape, dtype)
    copy[...] = values
    return copy


def extended(array: np.ndarray, rows: int) -> np.ndarray:
    """A writable array of `rows` rows that starts with `array`, sharing its memory if there is room."""
    shape, room = (rows, *array.shape[1:]), array.base
    if isinstance(room, _Room) and room.offset + math.prod(shape) * array.itemsize <= len(room):
        return np.ndarray(shape, array.dtype, room, room.offset)
    larger = zeros(shape, array.dtype, _GROWTH if len(array) else 1)
    larger[: len(array)] = array
    return larger
