"""What a source holds now. Each text or photo has a key, a hash of its content, by which its vector is found again."""

import hashlib
import os
import stat
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xxhash
from tqdm.auto import tqdm

from adapter.documents import read_documents
from adapter.library.encoding import for_images
from adapter.library.journal import journal_path
from adapter.library.saved import Library, folder_prefix

if TYPE_CHECKING:
    from adapter.encoders import Encoder

Batch = list[tuple[str, np.ndarray]]  # keys and their vectors
TEXT_BATCH = 256
IMAGE_BATCH = 16


class Texts:
    """The documents of a file. `names` and `keys` are in the file's order."""

    def __init__(self, path: Path, column: str | None, encoding: str | None) -> None:
        self.names = read_documents(path, column, encoding)
        self.keys = list(map(_text_key, self.names))

    def files_to_record(self, indexed: set[str]) -> dict[str, list[Any]]:
        return {}

    def keys_of(self, library: Library) -> list[str | None]:
        """The key of each of a library's rows."""
        return [_text_key(str(text)) for text in library.names]

    def document(self, name: str) -> str:
        return name

    def encode(self, encoder: "Encoder", positions: list[int]) -> Iterator[Batch]:
        positions = sorted(positions, key=lambda i: len(self.names[i]))  # texts of like length need little padding
        for start in range(0, len(positions), TEXT_BATCH):
            some = positions[start : start + TEXT_BATCH]
            vectors = encoder.encode([self.names[i] for i in some], "document")
            yield [(self.keys[i], vector) for i, vector in zip(some, vectors, strict=True)]


def _text_key(text: str) -> str:
    return xxhash.xxh3_128_hexdigest(text.encode(errors="surrogatepass"))


class Stamp(NamedTuple):
    """A file is read again only if its size or one of its times has changed."""

    size: int
    modified: int
    changed: int  # unlike `modified`, no program can set this back
    key: str  # empty if the file is not an image


def _size_and_times(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Photos:
    """The images in a folder. `names`, which are relative to it, and `keys` are in the order of their paths."""

    def __init__(self, folder: Path, library: Library | None, index_path: Path, retry: bool) -> None:
        self._prefix = folder_prefix(str(folder))
        self._files: dict[str, list[Any]] = {}
        self._postponed: set[str] = set()  # keys that got no vector, through no fault of their content
        known = library.notes.files if library else {}
        indexed = {name: known[name] for name in library.names if name in known} if library else {}
        self._scan(folder, indexed if retry else known, indexed, index_path)

        unreadable = {""}
        if library and library.is_intact and not retry:
            unreadable |= set(map(_key, known.values())) - set(map(_key, indexed.values()))
        self.names = [name for name, stamp in self._files.items() if _key(stamp) not in unreadable]
        self.names.sort(key=lambda name: name.split(os.sep))  # noqa: PTH206 (the order of `Path`, but faster)
        self.keys = [_key(self._files[name]) for name in self.names]

    def _scan(self, folder: Path, known: dict[str, Any], indexed: dict[str, Any], index_path: Path) -> None:
        """Stamp every file. Indexed photos that are out of reach, as opposed to deleted, keep their stamps."""
        from adapter.encoders.images import walk_files, warn_skipped

        unreachable: list[str] = []

        def on_error(error: OSError) -> None:
            warn_skipped(error)
            unreachable.append(folder_prefix(error.filename))

        index, journal = str(index_path.resolve()), str(journal_path(index_path))  # they may be among the photos
        paths = [path for path in walk_files(folder, on_error) if path != index and not path.startswith(journal)]
        for path in tqdm(paths, "Looking for changes", unit=" files", disable=None, delay=1, leave=False):
            name = path.removeprefix(self._prefix)
            try:
                if stamp := _stamp(path, known.get(name)):
                    self._files[name] = stamp
            except FileNotFoundError:  # just deleted, or a link to a drive that is not connected
                unreachable.append(folder_prefix(path))
            except OSError as error:
                warn_skipped(OSError(error.errno, error.strerror, path))
                self._files |= {name: indexed[name]} if name in indexed else {}
        prefixes = tuple(unreachable)
        if kept := {name: stamp for name, stamp in indexed.items() if self.document(name).startswith(prefixes)}:
            example = self.document(next(iter(kept)))
            warnings.warn(f"kept {len(kept):,} photos whose folder cannot be reached, such as {example}", stacklevel=1)
            self._files |= kept

    def keys_of(self, library: Library) -> list[str | None]:
        """The key of each of a library's rows, or None where it recorded none."""
        return [_key(stamp) if (stamp := library.notes.files.get(name)) else None for name in library.names]

    def document(self, name: str) -> str:
        return self._prefix + name

    def encode(self, encoder: "Encoder", positions: list[int]) -> Iterator[Batch]:
        """An image that cannot be read, or that no longer has the content of its key, gets no vector."""
        from adapter.encoders.base import chunks
        from adapter.encoders.images import warn_skipped

        results = for_images(encoder).image_vectors([self.document(self.names[i]) for i in positions])
        for some in chunks(zip(positions, results, strict=True), IMAGE_BATCH):
            batch = []
            for i, result in some:
                if not self._is_unchanged(self.names[i]):
                    cause = f"{self.document(self.names[i])} changed or went away during this run: run it again"
                    warn_skipped(ValueError(cause))
                    self._postponed.add(self.keys[i])
                elif isinstance(result, ValueError):
                    warn_skipped(result)
                    if getattr(result.__cause__, "errno", None) or isinstance(result.__cause__, MemoryError):
                        self._postponed.add(self.keys[i])  # the system failed, and the file may be sound
                else:
                    batch.append((self.keys[i], result))
            yield batch

    def files_to_record(self, indexed: set[str]) -> dict[str, list[Any]]:
        """The stamps of the `indexed` files, and of the others that are not worth trying again until they change."""
        return {n: stamp for n, stamp in self._files.items() if n in indexed or _key(stamp) not in self._postponed}

    def _is_unchanged(self, name: str) -> bool:
        try:
            stamp = _stamp(self.document(name), self._files[name])
        except OSError:
            return False
        return stamp is self._files[name]


def _key(stamp: list[Any]) -> str:
    return Stamp(*stamp).key


def _stamp(path: str, known: list[Any] | None) -> list[Any] | None:
    """A regular file's stamp, as JSON holds it: `known` itself, if that is still true."""
    from adapter.encoders.images import is_image, warn_skipped

    status = os.stat(path)  # noqa: PTH116 (faster)
    if not stat.S_ISREG(status.st_mode):
        return None
    if known and tuple(known[:3]) == _size_and_times(status):
        return known
    with Path(path).open("rb") as file:
        if is_image(file):
            file.seek(0)
            key = hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()  # type: ignore[arg-type]
        else:
            key = ""
            warn_skipped(ValueError(f"{path} is not an image that Pillow can read"))
    return list(Stamp(*_size_and_times(status), key))
