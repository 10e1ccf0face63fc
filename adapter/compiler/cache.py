"""Compiled kernels on disk, one to a file. The wheel ships such files, and a process that compiles adds more.

Numba's own cache fits one model of processor, needs a writable folder even to read, and raises on a damaged file.
"""

import pickle
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Any

import numba
from llvmlite.binding import llvm_version_info
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir

from adapter.compiler.stamp import stamp
from adapter.compiler.targets import HOST, PREFERRED, Target

_config = vars(numba.config)
_VERSIONS = f"Python {sys.version_info.major}.{sys.version_info.minor}, Numba {numba.__version__}"

# Kernels are read from any of these, and written to the first that takes them.
FOLDERS = [Path(__file__).with_name("compiled")]
if _config["CACHE_DIR"]:
    FOLDERS.insert(0, Path(_config["CACHE_DIR"], "lsh-adapter").absolute())
if (_in_home := Path(user_cache_dir("lsh-adapter", False))).is_absolute():  # or else there is no home
    FOLDERS.append(_in_home)


@cache
def _say_once(message: str) -> None:
    """Not a warning, which takes two lines and which a filter can turn into an error."""
    with suppress(OSError, ValueError):  # the stream is closed, or on the same full disk
        print(f"lsh-adapter: {message}", file=sys.stderr, flush=True)


def _digest(*values: object) -> str:
    return f"{zlib.crc32(repr(values).encode()):08x}"


class KernelCache(NullCache):
    """The files of one kernel. One that is missing, damaged or unwritable costs a compilation and nothing else."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__name__}"
        self._stamp = stamp(function.__module__)

    def _path(self, folder: Path, target: Target, signature: Any) -> Path:
        fits = _digest(target.features, EXTENSION_SUFFIXES[0], _VERSIONS, llvm_version_info, _config["BOUNDSCHECK"])
        return folder / f"{target.processor}-{fits}" / f"{self._name}-{self._stamp}-{_digest(signature)}"

    def stored(self, signature: Any) -> Iterator[tuple[Path, bytes]]:
        """Each folder that has an intact file for this process, with the file's contents."""
        for target in dict.fromkeys([PREFERRED, HOST]):
            for folder in FOLDERS:
                with suppress(OSError, zlib.error):  # zlib's checksum finds a file that is half written
                    yield folder, zlib.decompress(self._path(folder, target, signature).read_bytes())

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)  # Numba would load its whole compiler here, which takes far longer
        for _, contents in self.stored(sig):
            with suppress(Exception):  # unpickling may raise anything
                return CompileResult._rebuild(target_context, *pickle.loads(contents))
        missing = f"no compiled kernels fit this install ({_VERSIONS}, {HOST.processor})"
        if _config["DISABLE_JIT"]:
            raise RuntimeError(
                f"{missing}, and NUMBA_DISABLE_JIT forbids compiling {self._name}. "
                "Unset it, or run `lsh-adapter compile` first"
            )
        _say_once(f"{missing}. Compiling them takes about half a minute; `lsh-adapter compile` does it in advance.")
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals:
            raise TypeError(f"{self._name} cannot be stored, because it reads a large global array or a pointer")
        contents, causes = zlib.compress(dumps(cres._reduce())), []
        for folder in FOLDERS:
            try:
                (path := self._path(folder, HOST, sig)).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(contents)
                return
            except OSError as error:
                causes.append(f"{folder}: {error.strerror}")
        _say_once(f"cannot save the kernels ({'; '.join(causes)}). Set NUMBA_CACHE_DIR to a folder that can hold them.")
