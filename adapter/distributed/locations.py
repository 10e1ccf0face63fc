"""Where a file or a folder is: a `Path`, or a `Remote` on one of Arrow's file systems, such as S3."""

import io
import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import BinaryIO, Self
from urllib.parse import quote

import pyarrow as pa
from pyarrow.fs import FileSelector, FileSystem, FileType, LocalFileSystem

from adapter.files import is_url, replace_atomically

_REQUEST_BYTES = 1 << 25  # read at once, because each request waits for the server
_connected = lru_cache(16)(pickle.loads)


@dataclass(frozen=True, repr=False)
class Remote:
    """A path on an Arrow file system, with the few methods of `Path` that are needed here."""

    scheme: str
    path: PurePosixPath
    settings: bytes  # the pickled file system: every call to a shard carries it, and few need to connect

    @property
    def system(self) -> FileSystem:
        return _connected(self.settings)

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def suffix(self) -> str:
        return self.path.suffix

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=self.path / name)

    def with_name(self, name: str) -> Self:
        return replace(self, path=self.path.with_name(name))

    def __repr__(self) -> str:
        """The URL, without the password that it may have held."""
        return f"{self.scheme}://{self.path}"

    def exists(self) -> bool:
        return self.system.get_file_info(str(self.path)).type != FileType.NotFound

    def iterdir(self) -> list[Self]:
        listed = self.system.get_file_info(FileSelector(str(self.path), allow_not_found=True))
        return [self / entry.base_name for entry in listed]

    def read_bytes(self) -> bytes:
        with random_access(self) as file:
            return file.read()

    def unlink(self) -> None:
        self.system.delete_file(str(self.path))

    def copy(self, target: Self) -> None:
        self.system.copy_file(str(self.path), str(target.path))


Location = Path | Remote


def located(where: str | os.PathLike[str]) -> Location:
    """A path or a URL, in a form that means the same on every node."""
    if not is_url(where):
        return Path(where).absolute()
    scheme, _, rest = os.fspath(where).partition(":")
    if not rest.startswith("//"):
        raise ValueError(f"give the {scheme}:// URL as a string with both its slashes: a Path drops one")
    url = quote(f"{scheme.lower()}:{rest}", safe="%/:?&=@+,;[]")  # Arrow refuses spaces and letters beyond ASCII
    try:
        system, path = FileSystem.from_uri(url)
    except (pa.ArrowInvalid, NotImplementedError) as error:
        raise ValueError(f"cannot use the {scheme}:// URL: {str(error).replace(url, f'{scheme}://...')}") from None
    if isinstance(system, LocalFileSystem):
        return Path(path)
    return Remote(scheme, PurePosixPath(path), pickle.dumps(system))


def random_access(file: Location) -> pa.NativeFile:
    """`file`, opened to read parts of it."""
    return pa.OSFile(str(file)) if isinstance(file, Path) else file.system.open_input_file(str(file.path))


class _NamedReader(io.BufferedReader):
    name = ""  # for messages


def reading(file: Location) -> io.BufferedReader:
    """`file`, opened to read all of it."""
    reader = _NamedReader(random_access(file), _REQUEST_BYTES)
    reader.name = str(file)
    return reader


@contextmanager
def creating(file: Location) -> Iterator[BinaryIO]:
    """Yield a new file. If the block fails, a remote one may be left with a part of its contents."""
    if isinstance(file, Path):
        with replace_atomically(file) as opened:
            yield opened
    else:
        with file.system.open_output_stream(str(file.path), compression=None) as opened:
            yield opened
