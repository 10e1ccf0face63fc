"""Check the ids, documents and metadata that users pass, and say how a value is filed for filters."""

import json
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any

import numpy as np

from adapter.limits import MAX_DOCUMENT, MAX_ID, MAX_KEY, MAX_NESTING

Scalar = str | int | float | None
_MAPPINGS = dict, Mapping  # the first is far quicker to test for
_to_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode


# Values of different kinds are never equal or in order. The numbers are stored.
NULL, BOOLEAN, NUMBER, TEXT = range(4)
IN_LIST = 4  # is added to the kind of a list's member
_KINDS = {type(None): NULL, bool: BOOLEAN, int: NUMBER, float: NUMBER, str: TEXT}


def as_text(value: Any, name: str, most: int, part: str = "") -> str:
    """`value` as plain text. An error speaks of `part + name`."""
    if not isinstance(value, str):
        raise ValueError(f"{part}{name} must be a string, got {type(value).__name__}")
    if len(value) > most:
        raise ValueError(f"{part}{name} may have at most {most:,} characters, got {len(value):,}")
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError as error:
            raise ValueError(f"{part}{name} is not valid Unicode: it has a lone surrogate at {error.start}") from None
    return value if type(value) is str else str.__str__(value)  # `str` would give the name of an enumeration's member


def as_json(value: Any, name: str, depth: int = 0) -> Any:
    """`value` in the types that JSON gives back. Whatever JSON would change or lose is refused."""
    if isinstance(value, str):
        return as_text(value, name, MAX_DOCUMENT, "a text in ")
    if value is None or type(value) is bool:
        return value
    if isinstance(value, int):
        if not -(2**63) <= value < 2**63:
            raise ValueError(f"{name} holds an integer that does not fit int64: pass it as a string")
        return int(value)
    if isinstance(value, float):
        return float(value)
    if depth > MAX_NESTING:
        raise ValueError(f"{name} is nested more than {MAX_NESTING} deep")
    if isinstance(value, _MAPPINGS):
        return {
            as_text(key, name, MAX_KEY, "a key in "): as_json(inner, name, depth + 1) for key, inner in value.items()
        }
    if isinstance(value, list | tuple):
        return [as_json(inner, name, depth + 1) for inner in value]
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "biufUO":
        return as_json(value.tolist(), name, depth + 1)
    raise ValueError(f"{name} must hold JSON values, got {type(value).__name__}")


def as_metadata(value: Any, name: str) -> tuple[dict[str, Any], str]:
    """One record's metadata, and its JSON."""
    if value is not None and not isinstance(value, _MAPPINGS):
        raise ValueError(f"{name} must be a dictionary, got {type(value).__name__}")
    metadata = as_json(value or {}, name)
    return metadata, as_text(_to_json(metadata), name, MAX_DOCUMENT, "the JSON of ")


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
    return kind, 0 if value is None else value


def fields_of(row: int, metadata: dict[str, Any]) -> Iterator[tuple[int, str, int, Scalar]]:
    """The row, key, kind and value of all that filters can see, each once."""
    for key, value in metadata.items():
        if found := filed(value):
            yield row, key, *found
        elif type(value) is list:
            for kind, member in dict.fromkeys(filter(None, map(filed, value))):
                yield row, key, kind + IN_LIST, member
