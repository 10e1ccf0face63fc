"""A saved sharded index: a folder of index files, and a manifest that says which of them count.

Each save writes files of its own, then replaces the manifest, then removes the files of other saves.
"""

import json
import os
import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import xxhash
from filelock import FileLock

from adapter.distributed.contents import Contents, matched
from adapter.distributed.locations import Location, creating, reading
from adapter.files import replace_atomically
from adapter.index.base import Index
from adapter.index.snapshot import Snapshot, restored
from adapter.lsh.protocol import Effort
from adapter.storage.index_files import IndexFileError, read_saved, write_saved
from adapter.storage.schema import SavedIndex
from adapter.vectors.store import live_flags

T = TypeVar("T")

MANIFEST = "manifest.json"
FORMAT, VERSION = "lsh-adapter shards", 1
_OURS = re.compile(r"\.?(?:empty|manifest|shard-\d+)\.([0-9a-f]{16})\.(?:index|json|positions).*")  # and drafts


class Save(NamedTuple):
    folder: Location
    name: str  # 16 hexadecimal digits, in the name of each of its files
    counts: list[int]
    labelled: bool

    @classmethod
    def read(cls, folder: Location) -> Self:
        path = folder / MANIFEST
        with _explained("read", path):
            text = path.read_bytes()
        try:
            said = json.loads(text)
            save = cls(folder, said["name"], [int(count) for count in said["counts"]], said["labelled"])
            if said != save.manifest or not save.counts or not _OURS.fullmatch(save.empty_file.name):
                raise ValueError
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
    def empty_file(self) -> Location:
        """An index with the settings, the mask and the metadata, and no vectors."""
        return self.folder / f"empty.{self.name}.index"

    def files(self, shard: int) -> tuple[Location, Location]:
        stem = f"shard-{shard}.{self.name}"
        return self.folder / f"{stem}.index", self.folder / f"{stem}.positions"

    def _metadata(self, shard: int, positions: np.ndarray) -> dict[str, Any]:
        """Kept in a shard's index file, whose checksum then covers the positions and the manifest too."""
        return {"shard": shard, "positions": xxhash.xxh3_128_hexdigest(positions.data), "manifest": self.manifest}

    def write_empty(self, index: Index) -> None:
        _write(Snapshot(index).saved(), self.empty_file)

    def read_empty(self) -> Index:
        return _read(self.empty_file, restored)

    def write_shard(self, shard: int, contents: Contents, effort: Effort) -> None:
        index_file, positions_file = self.files(shard)
        saved, positions = contents.snapshot.saved(), contents.positions
        _write(
            saved._replace(settings=saved.settings | effort._asdict(), metadata=self._metadata(shard, positions)),
            index_file,
        )
        with _explained("write", positions_file), creating(positions_file) as file:
            file.write(positions.view(np.uint8).data)

    def read_shard(self, shard: int) -> Contents:
        index_file, positions_file = self.files(shard)
        # The file's own rows have positions, and loading drops the removed ones if it builds new tables.
        live, index = _read(index_file, lambda saved: (live_flags(saved.store), restored(saved)))
        positions = np.zeros(len(live), np.int64)
        with _explained("read", positions_file), reading(positions_file) as file:
            file.readinto(positions.view(np.uint8).data)
        if index.metadata != self._metadata(shard, positions):
            raise IndexFileError(f"cannot read {index_file}: it does not match {positions_file.name} or {MANIFEST}")
        return matched(Snapshot(index), positions, live)


@contextmanager
def _explained(action: str, file: Location) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise IndexFileError(f"cannot {action} {file}: {os.strerror(error.errno) if error.errno else error}") from None


def _write(saved: SavedIndex, file: Location) -> None:
    with _explained("write", file), creating(file) as opened:
        write_saved(saved, opened)


def _read(file: Location, restore: Callable[[SavedIndex], T]) -> T:
    if isinstance(file, Path):
        return read_saved(file, restore)  # which can then compare the header with the file's size
    with _explained("read", file), reading(file) as opened:
        return read_saved(opened, restore)


def _current(manifest: Location) -> bytes:
    with _explained("read", manifest):
        return manifest.read_bytes() if manifest.exists() else b""


def _publish(save: Save) -> None:
    """Replace the manifest in one step."""
    manifest, text = save.folder / MANIFEST, json.dumps(save.manifest, indent=2).encode()
    if isinstance(manifest, Path):
        # A copy of the folder that was made of hard links must keep the manifest of its own files.
        with replace_atomically(manifest, follow_hard_links=False) as file:
            file.write(text)
    else:  # Arrow stores even a stream that fails, but an object store copies all or nothing
        with _explained("write", manifest):
            with creating(draft := manifest.with_name(f"manifest.{save.name}.json")) as file:
                file.write(text)
            draft.copy(manifest)
        with suppress(OSError):
            draft.unlink()


@contextmanager
def saving(folder: Location, counts: list[int], labelled: bool) -> Iterator[Save]:
    """Yield a save whose files the block writes. If it succeeds, they take the place of the last save's."""
    save, manifest = Save(folder, secrets.token_hex(8), counts, labelled), folder / MANIFEST
    with ExitStack() as stack:
        if isinstance(folder, Path):
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(folder / ".lock"))
        with _explained("write", manifest):
            if manifest.exists() and FORMAT.encode() not in manifest.read_bytes():
                raise IndexFileError(f"cannot write {manifest}: it exists, and is not a manifest of {FORMAT}")
        replaced = b""
        try:
            yield save
            for shard in range(len(counts)):
                if not all(path.exists() for path in save.files(shard)):
                    raise IndexFileError(f"cannot write {folder}: shard {shard}'s node does not share it")
            replaced = _current(manifest)
            _publish(save)
        finally:
            with suppress(OSError, IndexFileError):  # files that are left over do no harm
                _tidy(save, replaced)


def _tidy(save: Save, replaced: bytes) -> None:
    """Remove the files of saves that the manifest does not name.

    A remote folder has no lock, so another save may be under way. There, only the files of this save and of the
    manifest that it `replaced` are known to be finished with.
    """
    current, finished = _current(save.folder / MANIFEST), replaced + save.name.encode()
    for path in save.folder.iterdir():
        name = ours[1].encode() if (ours := _OURS.fullmatch(path.name)) else None
        if name and name not in current and (isinstance(path, Path) or name in finished):
            with suppress(FileNotFoundError):
                path.unlink()
