"""Read format version 1, which has the same container and bytes as version 2, under other names."""

from adapter.parts import require
from adapter.storage.container import Reader

_ARRAYS = {"store.data": "vectors", "store.live": "live"}
_CODECS = {4: "float32", 2: "float16", 1: "int8"}  # by the bytes in a value
_PREFIXES = {"fitted": "fitted.", "gaussian": "textbook."}  # of the tables' parts, by the `planes` setting


def upgrade(reader: Reader) -> None:
    """Make the reader of a version 1 file show it as version 2. Its tables count as their version 1."""
    settings, numbers = reader.description["settings"], {**reader.description["numbers"]}
    prefix = _PREFIXES[settings["planes"]]
    vectors = {"d": numbers.pop("store.d"), "codec": _CODECS[numbers.pop("store.itemsize")]}
    require(numbers.pop("store.l2") == settings["metric"], "settings")
    reader.description = {
        "settings": settings | {"stable_ids": False},
        "vectors": vectors,
        "tables": {"version": 1, "numbers": {name.removeprefix(prefix): value for name, value in numbers.items()}},
    }
    reader.rename(lambda name: f"tables.{name[len(prefix) :]}" if name.startswith(prefix) else _ARRAYS.get(name, name))
