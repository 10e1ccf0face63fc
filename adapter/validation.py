"""Check and coerce what users pass, once, so that the layers below can trust their input."""

import numbers
import sys
from collections.abc import Collection
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")

MAX_D = 65_536
MAX_NTOTAL = 2**31 - 1  # tables hold row numbers as int32
MAX_K = 2**24
MAX_LENGTH = 1e19  # the squared length of a longer vector overflows float32


def is_tensor(x: object) -> bool:
    """Whether `x` is a torch tensor, without importing torch."""
    return type(x) is not np.ndarray and isinstance(x, getattr(sys.modules.get("torch"), "Tensor", ()))


def as_array(x: Any, name: str) -> np.ndarray:
    """A NumPy array from an array, a list or a torch tensor."""
    if is_tensor(x):
        x = x.detach().cpu()
        x = x.float() if x.is_floating_point() else x  # NumPy has no bfloat16
    try:
        return np.asarray(x)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from None


def as_rows(x: Any, d: int, name: str = "x") -> np.ndarray:
    """`x` as C-contiguous float32 of shape (n, d). One vector becomes one row. Values are not checked."""
    x = as_array(x, name)
    if x.dtype.kind not in "fiub":
        raise ValueError(f"{name} must hold real numbers, got dtype {x.dtype}")
    if x.ndim not in (1, 2) or x.shape[-1] != d:
        raise ValueError(f"{name} must have shape (n, {d}), got {x.shape}")
    if x.dtype != np.float32:
        with np.errstate(over="ignore"):  # becomes infinity, which `check_values` names
            x = x.astype(np.float32, order="C")
    return np.ascontiguousarray(x if x.ndim == 2 else x[None])


def check_values(x: np.ndarray, name: str = "x") -> None:
    """Refuse rows that cannot be scored, naming the first."""
    scorable = np.einsum("ij,ij->i", x, x) <= MAX_LENGTH**2
    if not scorable.all():
        row = int(np.argmin(scorable))
        if np.isfinite(x[row]).all():
            raise ValueError(f"row {row} of {name} is longer than {MAX_LENGTH:g}: its scores overflow float32")
        raise ValueError(f"row {row} of {name} holds NaN or infinity")


def as_vectors(x: Any, d: int, name: str = "x") -> np.ndarray:
    """`x` as C-contiguous, finite float32 of shape (n, d)."""
    x = as_rows(x, d, name)
    check_values(x, name)
    return x


def as_ids(ids: Any, name: str = "ids") -> np.ndarray:
    """`ids` as a 1-D int64 array."""
    ids = np.atleast_1d(as_array(list(ids) if isinstance(ids, set | frozenset) else ids, name))
    if ids.ndim != 1:
        raise ValueError(f"{name} must have shape (n,), got {ids.shape}")
    if ids.size and ids.dtype.kind not in "iu":
        raise ValueError(f"{name} must be integers that fit int64, got dtype {ids.dtype}")
    if ids.size and ids.dtype == np.uint64 and ids.max() >= 2**63:
        raise ValueError(f"{name} must fit int64, got {ids.max()}")
    return np.ascontiguousarray(ids, np.int64)


def whole_number(value: Any, name: str, low: int, high: int) -> int:
    """`value` as an int from `low` to `high`, both included."""
    whole = type(value) is int or (isinstance(value, numbers.Integral) and not isinstance(value, bool))
    if not whole or not low <= value <= high:
        raise ValueError(f"{name} must be a whole number from {low:,} to {high:,}, got {value!r}")
    return int(value)


def one_of(value: T, name: str, choices: Collection[T]) -> T:
    """The member of `choices` that equals `value`."""
    for choice in choices:
        if np.ndim(value) == 0 and value == choice:  # type: ignore[arg-type]
            return choice
    raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
