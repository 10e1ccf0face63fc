"""Map a file into memory, and keep a save from overwriting the bytes that a mapping shows.

Each mapping holds a shared lock on its file, which other processes see, even in other containers. A save that must
overwrite the file moves this process's mappings to a copy, and goes ahead only if it then gets an exclusive lock.
"""

import ctypes
import mmap
import os
import sys
import tempfile
import time
import weakref
from contextlib import suppress
from typing import BinaryIO, NamedTuple

import numpy as np

if sys.platform != "win32":
    import fcntl

_HAS_LOCKS = sys.platform != "win32"
_MAP_FIXED = 0x10  # on Linux, macOS and the BSDs
_PATIENCE = 60  # seconds to wait for another save of the same file


class _Mapped(NamedTuple):
    mapping: "weakref.ref[mmap.mmap]"
    file: os.stat_result


_mapped: dict[int, _Mapped] = {}  # by the descriptor that holds the lock


def _lock(descriptor: int, kind: int) -> bool:
    """Take a lock without waiting. Return False if another lock is in the way."""
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except OSError as error:  # some file systems have no locks
        return not isinstance(error, BlockingIOError)
    return True


def _forget(descriptor: int, mapping: "weakref.ref[mmap.mmap]") -> None:
    """Close the descriptor. Unlocking it would take the lock from forked children too."""
    if (known := _mapped.get(descriptor)) and known.mapping is mapping and _mapped.pop(descriptor, None):
        os.close(descriptor)


def map_file(file: BinaryIO) -> mmap.mmap:
    """A read-only mapping of a file that was opened by its path. `replace_atomically` never changes what it shows."""
    mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if _HAS_LOCKS:
        with suppress(FileNotFoundError):  # no save can reach a file that has been deleted
            descriptor = os.open(file.name, os.O_RDONLY)  # `mapping` has a copy of `file`'s, which cannot be closed
            reference = weakref.ref(mapping, lambda dead: _forget(descriptor, dead))
            _mapped[descriptor] = _Mapped(reference, os.fstat(file.fileno()))
            _lock(descriptor, fcntl.LOCK_SH)
    return mapping


def _move_to_copy(mapping: mmap.mmap) -> None:
    """Show the same bytes at the same address from a nameless file. Threads that are reading them notice nothing."""
    map_at = ctypes.CDLL(None, use_errno=True).mmap
    map_at.restype = ctypes.c_void_p
    map_at.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long
    address = np.frombuffer(mapping, np.uint8).ctypes.data
    with tempfile.TemporaryFile() as copy:
        copy.write(mapping)
        copy.flush()
        if map_at(address, len(mapping), mmap.PROT_READ, mmap.MAP_SHARED | _MAP_FIXED, copy.fileno(), 0) != address:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def claim(file: BinaryIO) -> bool:
    """Make it safe to overwrite `file` until it is closed. Return False if a mapping may still show it."""
    status = os.fstat(file.fileno())
    if not _HAS_LOCKS:
        return not status.st_size  # an empty file cannot be mapped
    for descriptor, known in _mapped.copy().items():
        if os.path.samestat(known.file, status) and (mapping := known.mapping()) is not None and not mapping.closed:
            _move_to_copy(mapping)
            _forget(descriptor, known.mapping)
    deadline = time.monotonic() + _PATIENCE
    while not _lock(file.fileno(), fcntl.LOCK_EX):
        if _lock(file.fileno(), fcntl.LOCK_SH) or time.monotonic() > deadline:  # only mappings are left, if any
            return _lock(file.fileno(), fcntl.LOCK_EX)
        time.sleep(0.01)
    return True
