"""The named arrays and numbers that go into a file, and the checks on those that come out of one.

Kernels check no bounds, and a file with the right checksum can still claim anything. So a part can be taken out
only by saying what it must be like. A failed check is a `ValueError`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from adapter.compiler.record import Record

# Takes some rows of an array and the number of the first, and returns the rows to write in their place.
Blank = Callable[[np.ndarray, int], np.ndarray]
LARGEST = float(np.finfo(np.float32).max)


def require(condition: Any, subject: str) -> None:
    """Refuse the file unless `condition` holds. `subject` is a plural noun."""
    if not condition:
        raise ValueError(f"its {subject} are not valid")


def within(values: np.ndarray, low: float, high: float) -> bool:
    """Whether all the values are from `low` to `high`, both included. NaN is not."""
    return not values.size or bool(low <= values.min() and values.max() <= high)


def blank_rows(kept: np.ndarray, value: int = 0) -> Blank:
    """Write `value` in place of each row whose flag in `kept` is false."""

    def blank(rows: np.ndarray, first: int) -> np.ndarray:
        if not (some := kept[first : first + len(rows)]).all():
            rows = rows.copy()
            rows[~some] = value
        return rows

    return blank


@dataclass
class Parts:
    """An array that is named in `blanks` passes through that function, a piece at a time, as it is written."""

    numbers: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    blanks: dict[str, Blank] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.numbers or self.arrays)

    def put_record(self, prefix: str, record: Record) -> None:
        """Add each field of `record` as `prefix.field`, and likewise those of the records within it."""
        for item in fields(record):  # type: ignore[arg-type]
            path, value = f"{prefix}.{item.name}", getattr(record, item.name)
            if isinstance(value, Record):
                self.put_record(path, value)
            elif isinstance(value, np.ndarray):
                self.arrays[path] = value
            else:
                self.numbers[path] = float(value) if item.type is float else int(value)

    def take_array(
        self, name: str, dtype: Any, shape: tuple[int | None, ...], low: float | None = None, high: float = LARGEST
    ) -> np.ndarray:
        """Remove and return an array. `None` in `shape` allows any size.

        The values must be from `low` to `high`, if `low` is given. Floats must otherwise be finite.
        """
        array = _taken(self.arrays, name)
        require(array.dtype == dtype and array.ndim == len(shape), f"type and shape of {name}")
        require(all(size in (None, found) for size, found in zip(shape, array.shape, strict=True)), f"sizes of {name}")
        if low is not None or array.dtype.kind == "f":
            require(within(array, -LARGEST if low is None else low, high), f"values of {name}")
        return array

    def take_int(self, name: str, low: int, high: int) -> int:
        """Remove and return a whole number from `low` to `high`."""
        return self._take_number(name, int, low, high)

    def take_float(self, name: str, low: float = -LARGEST, high: float = LARGEST) -> float:
        """Remove and return a float from `low` to `high`."""
        return self._take_number(name, float, low, high)

    def _take_number(self, name: str, kind: Any, low: float, high: float) -> Any:
        value = _taken(self.numbers, name)
        require(type(value) is kind and low <= value <= high, f"type and value of {name}")
        return value

    def require_all_taken(self) -> None:
        for name in *self.numbers, *self.arrays:
            raise ValueError(f"it holds an unknown part, {name}")


def _taken(parts: dict[str, Any], name: str) -> Any:
    if name not in parts:
        raise ValueError(f"it lacks the part {name}")
    return parts.pop(name)
