"""`write_index`, `read_index` and `clone_index`. They take our indexes alone, or inside FAISS's wrappers."""

import copy
from typing import Any

from adapter.index.base import Index
from adapter.index.snapshot import Snapshot, restored
from adapter.storage.index_files import File, is_path, read_saved, write_saved
from adapter.validation import whole_number

_FAISS_MMAP_FLAGS = 0x8 | 0x200  # bits of faiss.IO_FLAG_MMAP and IO_FLAG_MMAP_IFC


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


def write_index(index: Any, file: File) -> None:
    """Save `index`, with its mask, settings and `metadata`, to a path or an open binary file.

    A path is replaced atomically. Other threads may search and change the index meanwhile.
    """
    index, wrappers = _unwrapped(index)
    write_saved(Snapshot(index).saved()._replace(wrappers=wrappers), file)


def read_index(file: File, io_flags: int = 0, *, mmap: bool = False) -> Any:
    """Load what `write_index` saved, after checking all of it. Anything else is an `IndexFileError`.

    With `mmap=True`, or FAISS's flags for it, the arrays stay in the file, which is never written to.
    Tables that another release laid out differently are built again from the vectors.
    """
    mapped = mmap or bool(whole_number(io_flags, "io_flags", 0, 2**32 - 1) & _FAISS_MMAP_FLAGS)
    if not is_path(file, "readinto") and mmap:
        raise ValueError("mmap=True needs a path, not an open file")
    return read_saved(file, lambda saved: _wrapped(restored(saved), saved.wrappers), mapped)


def clone_index(index: Any) -> Any:
    """An independent copy. It shares memory with `index` until vectors are added to it."""
    index, wrappers = _unwrapped(index)
    return _wrapped(copy.copy(index), wrappers)
