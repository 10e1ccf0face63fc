"""Check the ids, documents and metadata that users pass, and say how a value is filed for filters."""

import json
from collections.abc import Iterable, Iterator, Mapping, Set
from enum import IntEnum
from typing import Any

import numpy as np

from adapter.limits import MAX_DOCUMENT, MAX_ID, MAX_KEY, MAX_NESTING

Scalar = str | int | float | None
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class Kind(IntEnum):
    """Values of different kinds are never equal or in order. The numbers are stored."""

    NULL = 0
    BOOLEAN = 1
    NUMBER = 2
    TEXT = 3


IN_LIST = 4  # is added to the kind of a list's member
_KINDS = {type(None): Kind.NULL, bool: Kind.BOOLEAN, int: Kind.NUMBER, float: Kind.NUMBER, str: Kind.TEXT}


def as_text(value: Any, name: str, most: int) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{name} must be a string, got {type(value).__name__}")
    if len(value) > most:
        raise ValueError(f"{name} may have at most {most:,} characters, got {len(value):,}")
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError as error:
            raise ValueError(f"{name} is not valid Unicode: it has a lone surrogate at {error.start}") from None
    return str.__str__(value)  # of a subclass, such as an enumeration, the plain text


def as_json(value: Any, name: str, depth: int = 0) -> Any:
    """`value` in the types that JSON gives back. Whatever JSON would change or lose is refused."""
    if isinstance(value, str):
        return as_text(value, f"a text in {name}", MAX_DOCUMENT)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int | np.integer) and not isinstance(value, np.timedelta64):
        if not -(2**63) <= int(value) < 2**63:
            raise ValueError(f"{name} holds an integer that does not fit int64: pass it as a string")
        return int(value)
    if isinstance(value, float | np.floating | np.bool_):
        return bool(value) if isinstance(value, np.bool_) else float(value)
    if depth > MAX_NESTING:
        raise ValueError(f"{name} is nested more than {MAX_NESTING} deep")
    if isinstance(value, Mapping):
        what = f"a key in {name}"
        return {as_text(key, what, MAX_KEY): as_json(inner, name, depth + 1) for key, inner in value.items()}
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        return [as_json(inner, name, depth + 1) for inner in value]
    raise ValueError(f"{name} must hold JSON values, got {type(value).__name__}")


def as_metadata(value: Any, name: str) -> tuple[dict[str, Any], str]:
    """One record's metadata, and its JSON."""
    if value is not None and not isinstance(value, Mapping):
        raise ValueError(f"{name} must be a dictionary, got {type(value).__name__}")
    metadata = as_json(value or {}, name)
    return metadata, as_text(_to_json(metadata), f"the JSON of {name}", MAX_DOCUMENT)


def as_list(values: Any, name: str, n: int | None = None) -> list[Any]:
    """One value for each record. A string or a dictionary is one value. With `n`, the order matters."""
    if isinstance(values, str | Mapping):
        values = [values]
    if not isinstance(values, Iterable) or (n is not None and isinstance(values, Set)):
        raise ValueError(f"{name} must be a list, got {type(values).__name__}")
    values = list(values)
    if n is not None and len(values) != n:
        raise ValueError(f"got {len(values):,} {name} for {n:,} vectors")
    return values


def as_string_ids(ids: Any, n: int | None = None) -> list[str]:
    return [as_text(id, f"ids[{place}]", MAX_ID) for place, id in enumerate(as_list(ids, "ids", n))]


def filed(value: Any) -> tuple[int, Scalar] | None:
    """The kind and the SQL value under which filters find a JSON value. None for a list, a dictionary or NaN."""
    if (kind := _KINDS.get(type(value))) is None or value != value:
        return None
    return kind.value, 0 if value is None else value


def fields_of(metadata: dict[str, Any]) -> Iterator[tuple[str, int, Scalar]]:
    """The key, kind and value of all that filters can see."""
    for key, value in metadata.items():
        members, shift = (value, IN_LIST) if type(value) is list else ((value,), 0)
        for member in members:
            if found := filed(member):
                yield key, found[0] + shift, found[1]
