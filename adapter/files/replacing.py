"""Replace a file's contents so that a reader, or a crash, loses as little as the case allows.

The new contents are first written in full to a draft. The draft is renamed over the file, which is atomic, unless
that is impossible or would lose something: an open handle, a hard link or the owner. Then it is copied into the file.
"""

import errno
import io
import os
import secrets
import shutil
import stat
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from adapter.files.handles import is_open_for_writing
from adapter.files.mapping import claim
from adapter.files.paths import local_path

_NOT_ALLOWED = {errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY, errno.EXDEV, errno.ENOTSUP, errno.ENOSYS}
_IN_USE = (
    "another file cannot take its place, and it is mapped or in use, so it cannot be overwritten. "
    "Save under another name, or first close every index that was loaded from it with mmap=True"
)


class _Draft:
    """The new contents: beside the target if possible, or else in the temporary folder, or else in memory."""

    def __init__(self, target: Path, exists: bool) -> None:
        self.path: Path | None = None
        self.file: BinaryIO = io.BytesIO()
        self.is_needed = False  # whether the target is half overwritten
        try:
            self._create(target, 0o600 if exists else 0o666)
        except OSError as error:
            if not exists or error.errno not in {*_NOT_ALLOWED, errno.ENOENT}:  # the last is from /dev/fd
                raise
            with suppress(OSError):
                self._create(Path(tempfile.gettempdir(), target.name), 0o600)

    def _create(self, beside: Path, mode: int) -> None:
        path = beside.with_name(f".{beside.name[:48]}.{secrets.token_hex(4)}.tmp")
        self.file = open(path, "x+b", opener=lambda name, flags: os.open(name, flags, mode))  # noqa: SIM115
        self.path = path

    def sync(self) -> None:
        self.file.flush()
        if self.path:
            os.fsync(self.file.fileno())

    def take_owner_and_permissions(self, target: Path) -> bool:
        if not self.path or self.path.parent != target.parent:
            return False
        try:
            old, new = target.stat(), self.path.stat()
            if (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
                os.fchown(self.file.fileno(), old.st_uid, old.st_gid)
            shutil.copystat(target, self.path)  # access control lists and extended attributes too
            os.utime(self.path)
        except OSError as error:
            return isinstance(error, FileNotFoundError)  # then there is nothing to keep
        return True

    def rename(self, target: Path) -> bool:
        assert self.path
        self.file.close()  # Windows renames no open file
        try:
            self.path.replace(target)
        except OSError as error:
            if error.errno not in _NOT_ALLOWED or not target.exists():
                raise
            self.file = self.path.open("rb")
            return False
        with suppress(OSError):  # the rename is durable once its folder is, but not every folder can be synced
            folder = os.open(target.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
        return True

    def overwrite(self, target: Path) -> bool:
        """Copy the draft into `target`. Return False, with nothing changed, if it is mapped."""
        with os.fdopen(os.open(target, os.O_WRONLY | getattr(os, "O_BINARY", 0)), "wb", buffering=0) as file:
            if not claim(file):
                return False
            size = file.seek(0, os.SEEK_END)
            try:
                self._copy(file, size)  # the part past the old end goes first, so that a full disk harms nothing
            except BaseException:
                file.truncate(size)
                raise
            self.is_needed = True
            try:
                self._copy(file, 0)
            except BaseException:  # after Ctrl-C, the only way to a whole file is forward
                self._copy(file, 0)
                self.is_needed = False
                raise
            self.is_needed = False
        return True

    def _copy(self, file: BinaryIO, start: int) -> None:
        file.seek(self.file.seek(start))
        while piece := memoryview(self.file.read(1 << 21)):
            while piece:
                piece = piece[file.write(piece) :]
        file.truncate()
        os.fsync(file.fileno())

    def close(self) -> None:
        with suppress(OSError):  # a write that failed fails again here
            self.file.close()
        if self.path and not self.is_needed:
            self.path.unlink(missing_ok=True)


def _put_in_place(draft: _Draft, target: Path, old: os.stat_result, follow_hard_links: bool) -> None:
    # An empty file has nothing to lose, and may be a temporary file that any other process holds open.
    can_rename = old.st_size and not is_open_for_writing(old) and draft.take_owner_and_permissions(target)
    is_linked = follow_hard_links and old.st_nlink > 1
    if (can_rename and not is_linked and draft.rename(target)) or draft.overwrite(target):
        return
    if not (can_rename and is_linked and draft.rename(target)):
        raise OSError(errno.EBUSY, _IN_USE)
    warnings.warn(f"{target} is saved, but its other hard links keep the old contents, which are in use", stacklevel=2)


@contextmanager
def replace_atomically(path: str | os.PathLike[str], *, follow_hard_links: bool = True) -> Iterator[BinaryIO]:
    """Yield a file whose contents `path` gets once the block succeeds. If the block fails, nothing changes.

    As with `open`, the file keeps its owner, permissions and links, and one that is read-only is refused.
    """
    given = local_path(path)
    try:
        old = given.stat()
    except FileNotFoundError:
        old = None
    if old and not stat.S_ISREG(old.st_mode):  # a pipe or a device must stay one
        with given.open("wb") as file:
            yield file
        return
    if old and not os.access(given, os.W_OK, effective_ids=os.access in os.supports_effective_ids):
        os.close(os.open(path, os.O_WRONLY))  # raises the system's own reason
    target = given.resolve()  # write through a symbolic link
    if old and not target.exists():  # such as /dev/fd/3, for a file without a name
        target = given
    with _named(path):
        draft = _Draft(target, bool(old))
    try:
        yield draft.file
        with _named(path):
            draft.sync()
            if old:
                _put_in_place(draft, target, old, follow_hard_links)
            elif not draft.rename(target):
                raise OSError(errno.EBUSY, _IN_USE)
    except OSError as error:
        if draft.is_needed and draft.path:
            error.strerror = f"{error.strerror}. It is half written, and {draft.path} holds the new contents"
        raise
    finally:
        draft.close()


@contextmanager
def _named(path: str | os.PathLike[str]) -> Iterator[None]:
    """Name the file that the caller knows, and not the draft."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
