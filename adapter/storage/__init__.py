"""Save, load and copy an index. `docs/file-format.md` describes the file."""

from adapter.storage.index_files import IndexFileError, clone_index, read_index, write_index

__all__ = ["IndexFileError", "clone_index", "read_index", "write_index"]
