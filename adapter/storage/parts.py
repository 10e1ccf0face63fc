"""A state as a flat dictionary of arrays and numbers, named by the fields that lead to them."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from adapter.index.ids import Labels, Positions
from adapter.index.state import State
from adapter.kernels.exact import Store
from adapter.tables.fitted import FittedTables
from adapter.tables.store import live_flags
from adapter.tables.textbook import TextbookTables

VECTORS = "store.data"
_TABLES = {"fitted": FittedTables, "textbook": TextbookTables}


def _fields(cls: Any) -> list[dataclasses.Field]:
    return [field for field in dataclasses.fields(cls) if not field.name.startswith("_")]  # not the caches


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    for field in _fields(value):
        name, part = f"{path}.{field.name}", getattr(value, field.name)
        if dataclasses.is_dataclass(part):
            yield from _leaves(part, name)
        else:
            yield name, field.type(part) if field.type in (int, float) else part  # type: ignore[operator]


def flattened(state: State) -> dict[str, Any]:
    """The vectors come first, so that the tables are what a pass over the file leaves in the page cache."""
    parts = dict(_leaves(state.store, "store"))
    if isinstance(state.names, Labels):
        parts["ids"] = state.names.ids
    for kind, cls in _TABLES.items():
        if isinstance(state.tables, cls):
            parts.update(_leaves(state.tables, kind))
    return parts


def _built(cls: Any, path: str, parts: dict[str, Any]) -> Any:
    values = {}
    for field in _fields(cls):
        name = f"{path}.{field.name}"
        if dataclasses.is_dataclass(field.type):
            values[field.name] = _built(field.type, name, parts)
        else:
            values[field.name] = parts.pop(name)
            if type(values[field.name]) is not (field.type if field.type in (int, float) else np.ndarray):
                raise ValueError(f"{name} has the wrong type")
    return cls(**values)


def assembled(parts: dict[str, Any]) -> State:
    """The inverse of `flattened`. No kernel may see the result before `check_state` has."""
    parts, tables = dict(parts), None
    store, ids = _built(Store, "store", parts), parts.pop("ids", None)
    if parts:
        kind = next(iter(parts)).partition(".")[0]
        tables = _built(_TABLES[kind], kind, parts)
    if parts:
        raise ValueError(f"it holds an unknown part, {next(iter(parts))}")
    removed = np.flatnonzero(~live_flags(store) if len(store.live) else ())
    return State(store, Positions(removed) if ids is None else Labels(ids), len(store.data) - len(removed), tables)
