"""One shard: the object that lives in a Ray actor.

Every call names the version that it expects. A change builds a draft beside that version, and the draft
takes its place when a call first names it. So a change that fails on one shard has changed none, and an
actor that Ray has restarted cannot answer for vectors that it no longer has.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from adapter.distributed.contents import NO_POSITIONS, Contents, hashed, staged, without
from adapter.distributed.folder import Save
from adapter.distributed.sources import PIECE_BYTES, Assignment, Piece
from adapter.index.base import Index
from adapter.index.snapshot import Snapshot
from adapter.lsh.protocol import Effort
from adapter.storage.index_files import IndexFileError
from adapter.threads import MAX_THREADS, set_num_threads
from adapter.validation import as_new_ids


class Version(NamedTuple):
    """All that the driver knows of the contents."""

    number: int
    counts: list[int]  # of each shard's vectors
    labelled: bool = False  # whether they were added with ids
    save: Save | None = None  # holds exactly this version


class Missing(Exception):
    """The actor has restarted, and cannot get back what it held."""


class Shard:
    def __init__(self, empty_index: Index, number: int, threads: int) -> None:
        set_num_threads(min(threads, MAX_THREADS))
        self._number, self._empty = number, Contents(Snapshot(empty_index), NO_POSITIONS)
        self._versions: dict[int, Contents] = {}

    def _at(self, version: Version) -> Contents:
        """The contents of `version`. Any other version is forgotten."""
        if version.number in self._versions:
            contents = self._versions[version.number]
        elif not version.counts[self._number]:
            contents = self._empty
        elif version.save is None:
            raise Missing("its actor has restarted")
        else:
            try:
                contents = version.save.read_shard(self._number)
            except IndexFileError as error:
                raise Missing(str(error)) from None
        self._versions = {version.number: contents}
        return contents

    def load(self, version: Version) -> None:
        if version.save:
            self._versions = {version.number: version.save.read_shard(self._number)}

    def keep(self, number: int) -> None:
        """Free every other version."""
        self._versions = {number: self._versions[number]} if number in self._versions else {}

    def nbytes(self, version: Version) -> int:
        snapshot, positions = self._at(version)
        return snapshot.nbytes + positions.nbytes

    def _batches(self, pieces: list[tuple[Piece, int]]) -> Iterator[tuple[np.ndarray, ...]]:
        empty = self._empty.snapshot
        step = max(PIECE_BYTES // (4 * empty.d), 1)
        for piece, position in pieces:
            first = 0
            try:
                x, ids = piece.read(slice(piece.start, piece.stop))
                if len(x) != piece.stop - piece.start:
                    raise ValueError("it changed while it was being read")
                positions = position + np.arange(len(x))
                ids = positions if ids is None else as_new_ids(ids, len(x))
                for first in range(0, len(x), step):
                    some = slice(first, first + step)
                    yield empty.prepared(np.array(x[some])), positions[some], ids[some]
            except ValueError as error:
                raise ValueError(f"{piece.source}: {_renumbered(error, piece.offset + piece.start + first)}") from None

    def add(self, version: Version, draft: int, share: int, last: bool, assignment: Assignment) -> None:
        """Store `assignment` in a draft that will hold about `share` vectors. The `last` makes it searchable."""
        begun, base = self._versions.get(draft), self._at(version)
        contents = begun or base
        if contents.snapshot.ntotal != assignment.held:
            raise Missing("its actor restarted during the add")
        if assignment.pieces:
            contents = staged(contents, self._batches(assignment.pieces), max(share - assignment.held, 0))
        self._versions[draft] = hashed(contents) if last and contents is not base else contents

    def ids(self, version: Version) -> np.ndarray:
        snapshot = self._at(version).snapshot
        return snapshot.ids_of(np.flatnonzero(snapshot.live_flags()))

    def select(self, version: Version, selector: Any) -> np.ndarray:
        """The positions that `selector` picks."""
        contents = self._at(version)
        return contents.positions[contents.snapshot.selected(selector)]

    def remove(self, version: Version, draft: int, removed: np.ndarray, selector: Any) -> None:
        contents = self._at(version)
        rows = contents.snapshot.selected(selector)
        self._versions[draft] = without(contents, rows, removed, version.labelled)

    def search(self, version: Version, x: np.ndarray, k: int, effort: Effort, selector: Any) -> tuple[np.ndarray, ...]:
        """Scores, positions and ids."""
        return _best(self._at(version), x, k, effort, selector)

    def search_exactly(
        self, version: Version, x: np.ndarray, k: int, effort: Effort, selector: Any
    ) -> tuple[np.ndarray, ...]:
        """As `search`, without the tables."""
        contents = self._at(version)
        return _best(contents._replace(snapshot=contents.snapshot.without_tables()), x, k, effort, selector)

    def range_search(
        self, version: Version, x: np.ndarray, radius: float, effort: Effort, selector: Any
    ) -> tuple[np.ndarray, ...]:
        """For each hit: its query, score, position and id."""
        contents = self._at(version)
        lims, scores, rows = contents.snapshot.range_search(x.copy(), radius, effort, selector)
        return np.repeat(np.arange(len(x)), np.diff(lims).astype(int)), scores, *contents.of_rows(rows)

    def reconstruct(self, version: Version, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The last position of each id, or -1, and the vectors of those that are here."""
        contents = self._at(version)
        rows = contents.snapshot.rows_of(ids.copy())
        return contents.of_rows(rows)[0], contents.snapshot.reconstruct(rows[rows >= 0])

    def save(self, version: Version, save: Save, effort: Effort) -> None:
        save.write_shard(self._number, self._at(version), effort)


def _best(contents: Contents, x: np.ndarray, k: int, effort: Effort, selector: Any) -> tuple[np.ndarray, ...]:
    # Ray's arrays are read-only, for which Numba would compile every kernel a second time.
    scores, rows = contents.snapshot.search(x.copy(), k, effort, selector)
    return scores, *contents.of_rows(rows)


def _renumbered(error: ValueError, first: int) -> str:
    """A message about a row of a batch, as one about the source, where the batch starts at row `first`."""
    return re.sub(r"^row (\d+)( of x)?", lambda row: f"row {first + int(row[1])}", str(error))
