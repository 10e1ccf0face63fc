"""Write a `SavedIndex` to a path, a stream or a pickle, read it back, and explain what goes wrong.

Stored pickles name this module and `_unpickle`, so neither can move.
"""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, BinaryIO, TypeVar

from adapter.files import local_path, replace_atomically
from adapter.storage.container import Reader
from adapter.storage.schema import SavedIndex, decode, encode

T = TypeVar("T")
File = str | os.PathLike[str] | BinaryIO

# What reading values of the wrong kind from a header can raise.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)


class IndexFileError(RuntimeError):
    """An index cannot be read or written. It is a `RuntimeError`, as in FAISS."""


@contextmanager
def _explained(action: str, file: File, *causes: type[Exception]) -> Iterator[None]:
    try:
        yield
    except causes as error:
        name = os.fspath(file) if isinstance(file, str | os.PathLike) else getattr(file, "name", "the stream")
        cause = error.strerror or error if isinstance(error, OSError) else error
        if not isinstance(error, OSError | MemoryError) and type(error) is not ValueError:
            cause = f"its header is malformed ({type(error).__name__}: {error})"
        raise IndexFileError(f"cannot {action} {name}: {cause}") from error


def is_path(file: File, method: str) -> bool:
    """Whether `file` is a path. If not, it must be a stream that has `method`."""
    if isinstance(file, str | os.PathLike):
        return True
    if not hasattr(file, method):
        raise TypeError(f"expected a path or a binary file, got {type(file).__name__}")
    return False


def write_saved(saved: SavedIndex, file: File) -> None:
    """Write to an open binary file, or replace the file at a path."""
    with _explained("write", file, OSError):
        target: Any = file
        with replace_atomically(target) if is_path(file, "write") else nullcontext(target) as opened:
            encode(saved, opened)


def read_saved(file: File, restore: Callable[[SavedIndex], T], mapped: bool = False) -> T:
    """What `restore` makes of a file. It may refuse the file with a `ValueError`. Only a path is ever mapped."""
    source: Any = file
    if not is_path(file, "readinto"):  # a stream's size is unknown, so its header can claim any
        with _explained("read", file, OSError, MemoryError, *_MALFORMED):
            return restore(decode(Reader(source, None), False))
    with _explained("read", file, OSError, *_MALFORMED), local_path(source).open("rb") as opened:
        size = os.fstat(opened.fileno()).st_size if opened.seekable() else None
        return restore(decode(Reader(opened, size), mapped))


def pickled(cls: type, saved: SavedIndex, attributes: dict[str, Any]) -> tuple[Any, ...]:
    """What `__reduce__` returns for an index of class `cls`. Its `attributes` may hold any Python values."""
    encode(saved, file := io.BytesIO())
    return _unpickle, (cls, file.getvalue(), attributes)


def _unpickle(cls: Any, data: bytes, attributes: dict[str, Any]) -> Any:
    index = read_saved(io.BytesIO(data), cls.from_saved)
    for name, value in attributes.items():
        setattr(index, name, value)
    return index
