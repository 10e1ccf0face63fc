"""Arrays that start on a cache line and grow in amortised constant time."""

import math
from typing import Any, TypeVar

import numpy as np

from adapter.compiler.record import Record
from adapter.compiler.simd import LINE

R = TypeVar("R", bound=Record)
_GROWTH = 1.25  # capacity that is not written yet takes address space but no memory


class _Buffer(np.ndarray):
    """The memory behind an array made by `zeros`, which starts at `offset`."""

    offset: int


def zeros(shape: tuple[int, ...], dtype: Any, growth: float = 1) -> np.ndarray:
    """A zeroed array, with room for `growth` times its rows."""
    size = int(math.prod(shape) * np.dtype(dtype).itemsize * growth)
    buffer: Any = np.zeros(size + LINE, np.uint8).view(_Buffer)[:]  # without `[:]`, NumPy skips it as a base
    buffer.offset = -buffer.ctypes.data % LINE
    return np.ndarray(shape, dtype, buffer, buffer.offset)


def zeroed(cls: type[R], **shapes: int | tuple[int, ...]) -> R:
    """Scratch space for kernels: a record whose arrays are zeros of these shapes."""
    return cls(**{name: zeros(np.broadcast_shapes(shape), cls.dtypes[name]) for name, shape in shapes.items()})


def aligned(values: np.ndarray, dtype: Any) -> np.ndarray:
    """A copy of `values` as `dtype`."""
    copy = zeros(values.shape, dtype)
    copy[...] = values
    return copy


def extended(array: np.ndarray, rows: int) -> np.ndarray:
    """A writable array of `rows` rows that starts with `array`, sharing its memory if there is room.

    A view, such as `array[:]`, never has room. That is how a clone avoids writing to memory that it shares.
    """
    shape, buffer = (rows, *array.shape[1:]), array.base
    if isinstance(buffer, _Buffer) and buffer.offset + math.prod(shape) * array.itemsize <= len(buffer):
        return np.ndarray(shape, array.dtype, buffer, buffer.offset)
    larger = zeros(shape, array.dtype, _GROWTH if len(array) else 1)
    larger[: len(array)] = array
    return larger


def joined_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`arange(start, start + length)` for each pair, one after another."""
    return np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())
