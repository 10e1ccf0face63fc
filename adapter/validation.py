"""Check and coerce what users pass, once, so that the layers below can trust their input."""

import numbers
import sys
from collections.abc import Collection, Set, ValuesView
from decimal import Decimal
from typing import Any, TypeVar

import numpy as np

from adapter.limits import MAX_LENGTH, MAX_NTOTAL

T = TypeVar("T")
_FLOAT32 = np.dtype(np.float32)


def is_tensor(x: object) -> bool:
    """Whether `x` is a torch tensor, without importing torch."""
    return type(x) is not np.ndarray and isinstance(x, getattr(sys.modules.get("torch"), "Tensor", ()))


def as_array(x: Any, name: str) -> np.ndarray:
    """A NumPy array from an array, a list or a torch tensor."""
    if is_tensor(x):
        x = x.detach().cpu()
        x = x.float() if x.is_floating_point() and x.element_size() < 4 else x  # NumPy has no bfloat16
    try:
        return np.asarray(x)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from None


def _unboxed(x: np.ndarray, name: str) -> np.ndarray:
    """An object array as pandas gives it, of numbers or of one vector for each row, as an array of numbers."""
    x = as_array(x.tolist(), name)
    if x.dtype != object or not x.ndim:
        return x
    for place, value in np.ndenumerate(np.atleast_2d(x)):
        if not isinstance(value, numbers.Real | Decimal):
            raise ValueError(f"{name} must hold real numbers, got {value!r} in row {place[0]}")
    return x.astype(np.float64)


def as_rows(x: Any, d: int, name: str = "x") -> np.ndarray:
    """`x` as C-contiguous float32 of shape (n, d). One vector becomes one row. Values are not checked."""
    if type(x) is np.ndarray and x.dtype == _FLOAT32 and x.ndim == 2 and x.shape[1] == d and x.flags.carray:
        return x  # a search for one query takes only a few microseconds
    if (x := as_array(x, name)).dtype == object:
        x = _unboxed(x, name)
    if x.dtype.kind not in "fiub":
        raise ValueError(f"{name} must hold real numbers, got dtype {x.dtype}")
    if x.ndim not in (1, 2) or x.shape[-1] != d:
        raise ValueError(f"{name} must have shape (n, {d}), got {x.shape}")
    check_total(x.size // d)  # before any copy is made
    if x.dtype != np.float32:
        with np.errstate(over="ignore"):  # becomes infinity, which `check_values` names
            x = x.astype(np.float32, order="C")
    return np.require(x if x.ndim == 2 else x[None], requirements=["C", "A"])


def check_values(x: np.ndarray, name: str = "x") -> None:
    """Refuse rows that cannot be scored, naming the first."""
    scorable = np.einsum("ij,ij->i", x, x) <= 0.999 * MAX_LENGTH**2  # refuses all that the kernels do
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


def _whole_floats(ids: np.ndarray, name: str) -> np.ndarray:
    """Floats as int64, if each is a whole number that no other integer rounds to."""
    bits = min(np.finfo(ids.dtype).nmant + 1, 63)
    if not (whole := (ids == np.trunc(ids)) & np.isfinite(ids)).all():
        raise ValueError(f"{name} must be integers, got {ids[whole.argmin()]} in row {whole.argmin()}")
    if not (exact := np.abs(ids) < 2.0**bits).all():
        raise ValueError(
            f"{name} must be integers that fit int64, got {ids[exact.argmin()]} in row {exact.argmin()}: "
            f"as {ids.dtype}, an id of 2^{bits} or more may have been rounded"
        )
    return ids.astype(np.int64)


def _whole_objects(ids: np.ndarray, name: str) -> np.ndarray:
    """Python's numbers as int64. None passes through a float, which would round a large one."""
    kinds = set(map(type, ids))
    for kind in kinds:
        if kind is bool or not issubclass(kind, numbers.Real | Decimal):
            row = [*map(type, ids)].index(kind)
            raise ValueError(f"{name} must be integers, got {ids[row]!r} in row {row}")
        if issubclass(kind, float | np.floating):
            _whole_floats(np.array([id if type(id) is kind else 0 for id in ids], kind), name)
    try:
        integers = ids.astype(np.int64)
    except (OverflowError, ValueError) as error:
        raise ValueError(f"{name} must be integers that fit int64: {error}") from None
    if not (whole := integers == ids).all():
        raise ValueError(f"{name} must be integers, got {ids[whole.argmin()]} in row {whole.argmin()}")
    return integers


def as_ids(ids: Any, name: str = "ids") -> np.ndarray:
    """`ids` as a 1-D int64 array. Whole numbers of any type are taken, since pandas gives floats and objects."""
    if type(ids) is not np.ndarray:
        ids = as_array(list(ids) if isinstance(ids, Set | ValuesView) else ids, name)
    ids = np.atleast_1d(ids)
    if ids.ndim != 1:
        raise ValueError(f"{name} must have shape (n,), got {ids.shape}")
    if ids.size and ids.dtype.kind not in "iu":
        if ids.dtype.kind not in "fO":
            raise ValueError(f"{name} must be integers that fit int64, got dtype {ids.dtype}")
        ids = _whole_floats(ids, name) if ids.dtype.kind == "f" else _whole_objects(ids, name)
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


def as_new_ids(ids: Any, n: int) -> np.ndarray:
    """The ids for `n` vectors that are being added."""
    ids = as_ids(ids)
    if len(ids) != n:
        raise ValueError(f"got {len(ids):,} ids for {n:,} vectors")
    if (ids == -1).any():
        raise ValueError(f"row {np.argmax(ids == -1)} has the id -1, which marks a missing result")
    return ids


def check_total(n: int) -> None:
    if n > MAX_NTOTAL:
        raise ValueError(f"an index holds at most {MAX_NTOTAL:,} vectors, got {n:,}")


def check_id_kind(has_ids: bool, gets_ids: bool) -> None:
    """Refuse to mix `add` and `add_with_ids` on an index that is not empty."""
    if has_ids != gets_ids:
        used, refused = ("add_with_ids", "add") if has_ids else ("add", "add_with_ids")
        raise RuntimeError(
            f"cannot mix {refused} with the {used} that filled this index: "
            "positions shift when vectors are removed, and would clash with given ids"
        )


def as_radius(radius: Any) -> float:
    """A range search's threshold, rounded to float32 as in FAISS."""
    if isinstance(radius, (float, np.float32)) and -1e38 < radius < 1e38:
        return float(np.float32(radius))
    value = as_array(radius, "thresh")
    if value.size != 1 or value.dtype.kind not in "fiu" or np.isnan(value):
        raise ValueError(f"thresh must be a number, got {radius!r}")
    with np.errstate(over="ignore"):
        return value.astype(np.float32).item()


def like(given: Any, result: np.ndarray) -> Any:
    """`result`, as a tensor on the same device if `given` is one."""
    if not is_tensor(given):
        return result
    return (
        sys.modules["torch"].from_numpy(result.view(np.int64) if result.dtype == np.uint64 else result).to(given.device)
    )


def as_reconstructed(given: Any, result: np.ndarray, out: Any) -> Any:
    """What `reconstruct` and `reconstruct_n` return: a tensor once `faiss.contrib.torch_utils` is imported."""
    if out is None and "faiss.contrib.torch_utils" in sys.modules and not is_tensor(given):
        return sys.modules["torch"].from_numpy(result)
    return result if out is None and type(given) is int else as_output(given, x=(result, out))[0]


def as_output(given: Any, **results: tuple[np.ndarray, Any]) -> tuple[Any, ...]:
    """Each result `like` the input or, where the caller passed an array beside it, written into that."""
    for name, (result, out) in results.items():
        if out is not None and (
            getattr(out, "shape", None) != result.shape or not str(out.dtype).endswith(f"{result.dtype}")
        ):
            got = f"{out.dtype} of shape {tuple(out.shape)}" if hasattr(out, "shape") else type(out).__name__
            raise ValueError(f"{name} must be a {result.dtype} array of shape {result.shape}, got {got}")
    for result, out in results.values():
        if out is not None:
            out[...] = like(out, result)
    return tuple(like(given, result) if out is None else out for result, out in results.values())
