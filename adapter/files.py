"""Replace a file so that a reader, or a crash, meets the old one or the new one and never a part."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replace_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path`, with its permissions, once the block succeeds."""
    if Path(path).exists() and not Path(path).is_file():  # a pipe or a device must stay one
        with Path(path).open("wb") as file:
            yield file
        return
    target = Path(path).resolve()  # write through a symbolic link, as `open` would
    draft = target.with_name(f".{target.name[:48]}.{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        if error.filename == str(draft):  # name the file that the caller knows
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        if draft.exists():
            draft.unlink()
    if os.name == "posix":  # the rename is durable once its folder is
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
