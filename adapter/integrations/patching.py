"""`patch_faiss`: let FAISS's own functions and wrappers take our indexes."""

import io
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from adapter.index.base import Index
from adapter.integrations import index_io
from adapter.integrations.hooks import Hook, Patch, function_hooks
from adapter.threads import MAX_THREADS, set_num_threads

_START = 4  # bytes that tell the formats apart
_UNKNOWN_START = re.compile(r"Index type 0x([0-9a-f]{8})")  # how FAISS reports those bytes


def _is_ours(index: Any) -> bool:
    from adapter.integrations.wrappers import Wrapper

    return isinstance(index, Index | Wrapper)


def _starts_ours(start: bytes) -> bool:
    """FAISS's files start with four letters, and ours with the length of a short header."""
    return start[_START - 1 :] == b"\0"


class _Stream(io.RawIOBase):
    """A `faiss.IOWriter` or `IOReader` as a file, from which `start` has been read already."""

    def __init__(self, channel: Any, start: bytes = b"") -> None:
        self._channel, self._start = channel, start

    def _transfer(self, buffer: Any) -> int:
        import faiss

        return self._channel(faiss.swig_ptr(np.frombuffer(buffer, np.uint8)), 1, len(buffer))

    def write(self, data: Any) -> int:
        if not (written := self._transfer(data)):
            raise OSError("the writer takes no more bytes")
        return written

    def readinto(self, out: Any) -> int:
        count = min(len(out), len(self._start))
        out[:count], self._start = self._start[:count], self._start[count:]
        return count or self._transfer(out)


def _write_index(original: Callable[..., Any], index: Any, file: Any, *flags: int) -> None:
    import faiss

    if not _is_ours(index):
        return original(index, file, *flags)
    return index_io.write_index(index, _Stream(file) if isinstance(file, faiss.IOWriter) else file)  # type: ignore[arg-type]


def _read_stream(original: Callable[..., Any], reader: Any, *flags: int) -> Any:
    """FAISS reads first, since a reader cannot be rewound and FAISS maps a file only through its own readers."""
    try:
        return original(reader, *flags)
    except RuntimeError as error:
        unknown = _UNKNOWN_START.search(str(error))
        if not unknown or not _starts_ours(start := int(unknown[1], 16).to_bytes(_START, sys.byteorder)):
            raise
    return index_io.read_index(_Stream(reader, start))  # type: ignore[arg-type]


def _read_index(original: Callable[..., Any], file: Any, *flags: int) -> Any:
    import faiss

    if isinstance(file, faiss.IOReader):
        return _read_stream(original, file, *flags)
    if isinstance(file, str | os.PathLike) and os.access(file, os.R_OK) and Path(file).is_file():
        with Path(file).open("rb") as opened:
            if _starts_ours(opened.read(_START)):
                return index_io.read_index(file, *flags)
    return original(file, *flags)


def _clone_index(original: Callable[..., Any], index: Any) -> Any:
    return index_io.clone_index(index) if _is_ours(index) else original(index)


def _downcast_index(original: Callable[..., Any], index: Any) -> Any:
    return index if _is_ours(index) else original(index)


def _omp_set_num_threads(original: Callable[..., Any], num_threads: int) -> None:
    original(num_threads)
    set_num_threads(min(max(num_threads, 1), MAX_THREADS))


def _construct(original: Callable[..., Any], self: Any, *arguments: Any) -> None:
    """Only constructors are patched, so FAISS's classes stay what `isinstance` and pickles know."""
    from adapter.integrations.wrappers import CLASSES

    if not (arguments and _is_ours(arguments[-1]) and type(self).__name__ in CLASSES):
        return original(self, *arguments)
    self.__class__ = CLASSES[type(self).__name__]
    return self.__init__(*arguments)


def accepting_hooks() -> list[Hook]:
    """The hooks that let FAISS take our indexes. `serialize_index` and its inverse call the first two."""
    import faiss

    from adapter.integrations.wrappers import CLASSES

    functions = function_hooks(_write_index, _read_index, _clone_index, _downcast_index, _omp_set_num_threads)
    return [*functions, *(Hook(getattr(faiss, name), "__init__", _construct) for name in CLASSES)]


def patch_faiss() -> Patch:
    """Make FAISS accept our indexes, until `undo()` is called on the result or its `with` block ends.

    This covers `write_index`, `read_index`, `serialize_index`, `deserialize_index`, `clone_index`,
    `downcast_index`, `IndexIDMap`, `IndexIDMap2` and `IndexPreTransform`. Real indexes are as before.
    `omp_set_num_threads` also sets our number of threads.
    """
    return Patch(accepting_hooks())
