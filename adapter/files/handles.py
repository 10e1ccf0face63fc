"""Find out whether a program holds a file open, and would be left with the old one by a rename."""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path


def is_open_for_writing(file: os.stat_result) -> bool:
    """Whether this process or, on Linux, its parent has `file` open for writing, as `NamedTemporaryFile` does."""
    if sys.platform == "win32":  # which refuses the rename
        return False
    import fcntl

    for link in _links("/dev/fd"):
        with suppress(OSError):  # closed since it was listed
            number = int(link.name)
            if os.path.samestat(os.fstat(number), file) and fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE:
                return True
    for link in _links(f"/proc/{os.getppid()}/fd"):
        with suppress(OSError):
            if link.lstat().st_mode & stat.S_IWUSR and os.path.samestat(link.stat(), file):
                return True
    return False


def _links(folder: str) -> list[Path]:
    try:
        return list(Path(folder).iterdir())
    except OSError:
        return []
