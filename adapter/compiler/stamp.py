"""A checksum of all the source that a module's kernels can contain.

A compiled kernel also contains the functions that it calls, the constants that it reads and the layouts of its records.
All of those reach it through imports, so the stamp covers its module and whatever that imports from this package,
directly or not.
"""

import re
import zlib
from functools import cache
from pathlib import Path

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^(?:from|import) (adapter[\w.]*)(?: import (\([^)]*\)|.*))?", re.MULTILINE)


@cache
def _source(module: str) -> str:
    """The text of a module or of a package's `__init__.py`. Any other name has none."""
    path = _ROOT.joinpath(*module.split("."))
    for file in path.with_suffix(".py"), path / "__init__.py":
        if file.is_file():
            return file.read_text("utf-8")
    return ""


@cache
def _imports(module: str) -> list[str]:
    """What `module` imports from this package. In `from package import name`, the name may be a module too."""
    found = []
    for parent, names in _IMPORT.findall(_source(module)):
        found.append(parent)
        if _ROOT.joinpath(*parent.split(".")).is_dir():
            found += [f"{parent}.{name}" for name in re.findall(r"\w+", names)]
    return found


def dependencies(module: str) -> set[str]:
    """`module` and all that it imports from this package, directly or not."""
    found, waiting = set(), [module]
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += _imports(name)
    return found


@cache
def stamp(module: str) -> str:
    """Eight hexadecimal digits that change when any of the module's dependencies does."""
    return f"{zlib.crc32(''.join(map(_source, sorted(dependencies(module)))).encode()):08x}"
