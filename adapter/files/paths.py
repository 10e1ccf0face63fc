"""Tell a URL from a local path."""

import errno
import os
import re
from pathlib import Path

_URL = re.compile(r"[a-z][a-z0-9+.-]+:[/\\]", re.IGNORECASE)  # `Path` leaves one slash; one letter is a drive


def is_url(path: str | os.PathLike[str]) -> bool:
    """Whether `path` starts like `s3://`, or like what `Path` makes of that."""
    return bool(_URL.match(os.fspath(path)))


def local_path(path: str | os.PathLike[str]) -> Path:
    """`path` as a `Path`. A URL is an `OSError`, or `s3://bucket` would be taken for the folder `s3:`."""
    if is_url(path):
        cause = "it is a URL, and only local paths work here (name a local folder with a colon by its absolute path)"
        raise OSError(errno.EINVAL, cause, os.fspath(path))
    return Path(path)
