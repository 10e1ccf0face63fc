"""A saved sharded index: a folder of index files, and a manifest that says which of them count.

Each save writes files of its own, then replaces the manifest, then removes the files of other saves.
"""

import json
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import xxhash
from filelock import FileLock

from adapter.distributed.contents import Contents
from adapter.files import replace_atomically
from adapter.index.base import Index
from adapter.storage import IndexFileError, read_index, write_index

MANIFEST = "manifest.json"
FORMAT, VERSION = "lsh-adapter shards", 1
_OURS = re.compile(r"\.?(?:empty|shard-\d+)\.([0-9a-f]{16})\.(?:index|positions).*")  # drafts included


class Save(NamedTuple):
    folder: Path
    name: str  # 16 hexadecimal digits, in the name of each of its files
    counts: list[int]
    labelled: bool

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / MANIFEST
        try:
            said = json.loads(path.read_bytes())
            save = cls(folder, said["name"], [int(count) for count in said["counts"]], said["labelled"])
            if said != save.manifest or not save.counts or not _OURS.fullmatch(save.empty_file.name):
                raise ValueError
        except OSError as error:
            raise IndexFileError(f"cannot read {path}: {error.strerror}") from None
        except (ValueError, TypeError, LookupError, OverflowError, RecursionError):
            raise IndexFileError(f"cannot read {path}: it is not a manifest of {FORMAT}, version {VERSION}") from None
        return save

    @property
    def manifest(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "version": VERSION,
            "name": self.name,
            "counts": self.counts,
            "labelled": self.labelled,
        }

    @property
    def empty_file(self) -> Path:
        """An index with the settings, the mask and the metadata, and no vectors."""
        return self.folder / f"empty.{self.name}.index"

    def files(self, shard: int) -> tuple[Path, Path]:
        stem = f"shard-{shard}.{self.name}"
        return self.folder / f"{stem}.index", self.folder / f"{stem}.positions"

    def _seal(self, shard: int, positions: np.ndarray) -> dict[str, Any]:
        """Kept in a shard's index file, whose checksum then covers the positions and the manifest too."""
        return {"shard": shard, "positions": xxhash.xxh3_128_hexdigest(positions.data), "manifest": self.manifest}

    def write_shard(self, shard: int, index: Index, positions: np.ndarray) -> None:
        index_file, positions_file = self.files(shard)
        index.metadata = self._seal(shard, positions)
        write_index(index, index_file)
        with replace_atomically(positions_file) as file:
            file.write(positions.data)

    def read_shard(self, shard: int) -> Contents:
        index_file, positions_file = self.files(shard)
        index = read_index(index_file)
        try:
            positions = np.fromfile(positions_file, np.int64, len(index._state.store.data))
        except OSError as error:
            raise IndexFileError(f"cannot read {positions_file}: {error.strerror}") from None
        if index.metadata != self._seal(shard, positions):
            raise IndexFileError(f"cannot read {index_file}: it does not match {positions_file.name} or {MANIFEST}")
        return Contents(index._state, positions)


@contextmanager
def saving(folder: Path, counts: list[int], labelled: bool) -> Iterator[Save]:
    """Yield a save whose files the block writes. If it succeeds, they take the place of the last save's."""
    save, manifest = Save(folder, secrets.token_hex(8), counts, labelled), folder / MANIFEST
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):  # or two saves could remove each other's files
        if manifest.exists() and FORMAT.encode() not in manifest.read_bytes():
            raise IndexFileError(f"cannot write {manifest}: it exists, and is not a manifest of {FORMAT}")
        try:
            yield save
            for shard in range(len(counts)):
                if not all(path.exists() for path in save.files(shard)):
                    raise IndexFileError(f"cannot write {folder}: shard {shard}'s node does not share it")
            with replace_atomically(manifest) as file:
                file.write(json.dumps(save.manifest, indent=2).encode())
        finally:
            current = manifest.read_bytes() if manifest.exists() else b""
            for path in folder.iterdir():
                if (ours := _OURS.fullmatch(path.name)) and ours[1].encode() not in current:
                    path.unlink(missing_ok=True)
