"""Local files: check their paths, map them, and replace them without losing their contents."""

from adapter.files.mapping import map_file
from adapter.files.paths import is_url, local_path
from adapter.files.replacing import replace_atomically

__all__ = ["is_url", "local_path", "map_file", "replace_atomically"]
