"""`write_index`, `read_index` and `clone_index`, and pickling, which wraps the same bytes."""

import copy
import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np

from adapter.files import replace_atomically
from adapter.index.base import Index
from adapter.index.hyperplane import IndexHyperplaneLSH
from adapter.index.masked import IndexMaskedLSH
from adapter.mask import DimensionMask
from adapter.storage.blanking import blanked
from adapter.storage.checks import check_state, check_vectors, require
from adapter.storage.container import Reader, write_arrays
from adapter.storage.parts import VECTORS, assembled, flattened
from adapter.validation import whole_number

T = TypeVar("T", bound=Index)
File = str | os.PathLike[str] | BinaryIO

_FAISS_MMAP_FLAGS = 0x8 | 0x200  # bits of faiss.IO_FLAG_MMAP and IO_FLAG_MMAP_IFC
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


def _is_path(file: File, method: str) -> bool:
    if isinstance(file, str | os.PathLike):
        return True
    if not hasattr(file, method):
        raise TypeError(f"expected a path or a binary file, got {type(file).__name__}")
    return False


def _unwrapped(index: Any) -> tuple[Index, list[Any]]:
    """An index, and descriptions of the wrappers that `patch_faiss` let FAISS put around it."""
    if isinstance(index, Index):
        return index, []
    if not hasattr(index, "around_faiss"):
        raise TypeError(f"index must be an lsh-adapter index (see from_faiss), got {type(index).__name__}")
    return index.contents()


def _wrapped(index: Index, wrappers: list[Any]) -> Any:
    if not wrappers:
        return index
    from adapter.integrations.wrappers import wrapped  # needs FAISS

    return wrapped(index, wrappers)


def _write(index: Index, file: BinaryIO, extras: dict[str, Any]) -> None:
    settings, (state, blanks) = index._arguments(), blanked(index._state)
    mask, parts = settings.pop("mask", None), flattened(state)
    arrays = {name: parts.pop(name) for name in list(parts) if isinstance(parts[name], np.ndarray)}
    extras = {"mask": mask and mask.to_dict(), "verbose": bool(index.verbose), **extras}
    try:
        arrays["extras"] = np.frombuffer(json.dumps(extras).encode(), np.uint8)
    except TypeError as error:
        raise TypeError(f"index.metadata must be a dictionary of JSON values: {error}") from None
    write_arrays(file, {"settings": settings, "numbers": parts}, arrays, blanks)


def _read(file: BinaryIO, size: int | None, mapped: bool) -> Any:
    reader = Reader(file, size)
    settings, numbers = reader.description["settings"], reader.description["numbers"]
    arrays = reader.arrays(
        mapped, VECTORS, lambda rows: check_vectors(rows, numbers["store.d"], numbers["store.itemsize"])
    )
    extras = json.loads(arrays.pop("extras").tobytes())
    if extras["mask"] is None:
        index: Index = IndexHyperplaneLSH(**settings)
    else:
        index = IndexMaskedLSH(DimensionMask.from_dict(extras["mask"]), **settings)
    require(arrays[VECTORS].shape[1:] == index._state.store.data.shape[1:], "vectors")
    check_state(state := assembled(numbers | arrays), index._state.store, index._recipe)
    index._state, index.metadata, index.verbose = state, {**extras.get("metadata", {})}, extras["verbose"]
    return _wrapped(index, extras.get("wrappers", []))


def write_index(index: Any, file: File) -> None:
    """Save `index`, with its mask, settings and `metadata`, to a path or an open binary file.

    A path is replaced atomically. Other threads may search and change the index meanwhile.
    """
    index, wrappers = _unwrapped(index)
    extras = {"metadata": {**index.metadata}, "wrappers": wrappers}
    with _explained("write", file, OSError):
        target: Any = file
        with replace_atomically(target) if _is_path(file, "write") else nullcontext(target) as opened:
            _write(index, opened, extras)


def read_index(file: File, io_flags: int = 0, *, mmap: bool = False) -> Any:
    """Load what `write_index` saved, after checking all of it. Anything else is an `IndexFileError`.

    With `mmap=True`, or FAISS's flags for it, the arrays stay in the file, which is never written to.
    """
    source: Any = file
    mapped = mmap or bool(whole_number(io_flags, "io_flags", 0, 2**32 - 1) & _FAISS_MMAP_FLAGS)
    if not _is_path(file, "readinto"):
        if mmap:
            raise ValueError("mmap=True needs a path, not an open file")
        with _explained("read", file, OSError, MemoryError, *_MALFORMED):
            return _read(source, None, False)
    with _explained("read", file, OSError, *_MALFORMED), Path(source).open("rb") as opened:
        return _read(opened, os.fstat(opened.fileno()).st_size if opened.seekable() else None, mapped)


def _recast(cls: type[T], index: Index, attributes: dict[str, Any]) -> T:
    """An index of class `cls` that takes over the settings and the state of `index`."""
    new = cls.__new__(cls)
    own_class = IndexMaskedLSH if isinstance(index, IndexMaskedLSH) else IndexHyperplaneLSH
    own_class.__init__(new, **index._arguments())  # type: ignore[arg-type]
    new._state = index._state
    for name, value in attributes.items():
        setattr(new, name, value)
    return new


def _attributes(index: Index) -> dict[str, Any]:
    return {"metadata": index.metadata, "verbose": index.verbose, **getattr(index, "__dict__", {})}


def clone_index(index: Any) -> Any:
    """An independent copy. It shares memory with `index` until vectors are added to it."""
    index, wrappers = _unwrapped(index)
    clone = _recast(type(index), index, copy.deepcopy(_attributes(index)))
    # A view has no room to grow into, and `index` only ever writes where the clone does not look.
    parts = {name: part[:] if np.ndim(part) else part for name, part in flattened(clone._state).items()}
    clone._state = assembled(parts)
    return _wrapped(clone, wrappers)


def pickled(index: Index) -> tuple[Any, ...]:
    """What `Index.__reduce__` returns."""
    _write(index, file := io.BytesIO(), {})
    return _unpickle, (type(index), file.getvalue(), _attributes(index))


def _unpickle(cls: type[T], data: bytes, attributes: dict[str, Any]) -> T:
    return _recast(cls, read_index(io.BytesIO(data)), attributes)
