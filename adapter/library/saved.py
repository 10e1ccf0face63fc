"""A library's file, and what its `metadata` says. Files from earlier releases have only the first few names.

source      The absolute path of the folder or file, when it was last indexed
documents   For each row, its text or its photo's absolute path under `source`
model, ...  The fields of `Encoding`
library     The fields of `Notes`
"""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from adapter.integrations.index_io import read_index
from adapter.library.encoding import Encoding
from adapter.library.layout import Layout

Kind = Literal["images", "documents", "vectors"]
LOOKED_FOR = 100  # photos that decide which of two folders is the library's


@dataclass(frozen=True)
class Notes:
    """What the next update needs to know."""

    relative_source: str | None = None  # the way from the index's folder to the source
    positions: list[int] | None = None  # each row's place in the source, unless the rows are in that order
    files: dict[str, list[Any]] = field(default_factory=dict)  # each file's `Stamp`, by its name within the folder
    column: str | None = None
    encoding: str | None = None
    drop: int | None = None
    folded_on: int | None = None  # the number of vectors that we fitted the mask's fold to


class Library:
    """An index file. One that `lsh-adapter index` did not write counts as a library of bare vectors."""

    def __init__(self, path: Path, mmap: bool = True) -> None:
        self.path, self.index = path, read_index(path, mmap=mmap)
        self.metadata: dict[str, Any] = self.index.metadata
        self.encoding = Encoding.from_metadata(self.metadata)
        self.mask = getattr(self.index, "mask", None)
        self._documents = self.metadata.get("documents")
        source, notes = self.metadata.get("source"), self.metadata.get("library")
        self.saved_source = source if isinstance(source, str) else None
        if not isinstance(notes, dict):
            is_folded = self.mask and self.mask.folded and not self.index.rescore
            notes = {"folded_on": self.index.ntotal if is_folded else None}
        self.notes = Notes(**{name: notes[name] for name in Notes.__dataclass_fields__ if name in notes})

    @property
    def layout(self) -> Layout:
        return Layout.of(self.index, unfold=self.notes.folded_on is not None)

    @property
    def is_intact(self) -> bool:
        """Whether there is still a document for each row. A program may have changed the index."""
        documents = self._documents
        return documents is None or (isinstance(documents, list) and len(documents) == self.index.ntotal)

    @cached_property
    def kind(self) -> Kind:
        if not self._documents or not isinstance(self._documents, list):
            return "vectors"
        prefix = self.saved_source and folder_prefix(self.saved_source)
        are_paths = prefix and all(isinstance(each, str) and each.startswith(prefix) for each in self._documents)
        return "images" if are_paths else "documents"

    @cached_property
    def names(self) -> list[Any]:
        """For each row, its text or its photo's name within the folder."""
        if self.kind != "images":
            return self._documents if self.kind == "documents" else []
        start = len(folder_prefix(str(self.saved_source)))
        return [document[start:] for document in self._documents]

    @cached_property
    def source(self) -> Path | None:
        """Where the source is now: beside the index as it was, if both have moved, or else where it was."""
        if not self.saved_source:
            return None
        was = Path(self.saved_source)
        beside = (self.path.resolve().parent / (self.notes.relative_source or was.name)).resolve()
        if self.kind != "images":
            return beside if beside.is_file() and (self.notes.relative_source or not was.exists()) else was
        some = self.names[:: max(1, len(self.names) // LOOKED_FOR)]
        n_beside, n_was = (sum(os.path.isfile(folder / name) for name in some) for folder in (beside, was))  # noqa: PTH113
        return beside if n_beside > n_was or (n_beside == n_was > 0 and self.notes.relative_source) else was

    def check_usable(self) -> None:
        """Refuse to answer with documents that may be the wrong ones, or with photos that cannot be found."""
        if not self.is_intact:
            raise ValueError(f"{self.path} has gained or lost vectors since its documents were saved: index them again")
        if self.kind == "images" and self.source and not self.source.is_dir():
            raise ValueError(
                f"the photos of {self.path} were in {self.source}, which is not there: "
                "connect its drive, or run `lsh-adapter index` with the folder's new place"
            )

    def document(self, row: int) -> Any:
        """A row's text, its photo's present path, or None."""
        if self.kind == "images":
            return folder_prefix(str(self.source)) + self.names[row]
        return self.names[row] if self.names else None

    def is_present(self, row: int) -> bool:
        """False for a photo that has been deleted since it was indexed."""
        return self.kind != "images" or os.path.isfile(self.document(row))  # noqa: PTH113 (never raises)

    def position(self, row: int) -> int:
        """A row's place in the source, which is the row that a new index would give it."""
        return self.notes.positions[row] if self.notes.positions else row

    def nearest(self, query: np.ndarray, k: int) -> list[list[tuple[int, float]]]:
        """For each query vector, the rows and scores of the `k` nearest that are still present."""
        wanted = max(1, min(k, self.index.ntotal))
        while True:
            D, I = self.index.search(query, wanted)
            found = [
                [(row, score) for row, score in zip(rows, scores, strict=True) if row != -1 and self.is_present(row)]
                for rows, scores in zip(I.tolist(), D.tolist(), strict=True)
            ]
            if wanted >= self.index.ntotal or all(len(hits) >= k for hits in found) or self.kind != "images":
                return [hits[:k] for hits in found]
            wanted = min(4 * wanted, self.index.ntotal)


def folder_prefix(folder: str) -> str:
    """What the paths of a folder's files start with."""
    return folder.rstrip(os.sep) + os.sep
