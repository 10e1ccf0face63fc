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
from adapter.distributed.sources import PIECE_BYTES, Hand, Piece
from adapter.index.base import Index
from adapter.index.searching import search_range
from adapter.index.selectors import selected_rows
from adapter.storage import IndexFileError, clone_index
from adapter.tables.recipe import Effort
from adapter.tables.store import vectors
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
        self._index, self._number = empty_index, number
        self._empty = Contents(empty_index._state, NO_POSITIONS)
        self._versions: dict[int, Contents] = {}

    def _at(self, version: Version) -> Contents:
        """The contents of `version`, which the index now shows. Any other version is forgotten."""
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
        self._versions, self._index._state = {version.number: contents}, contents.state
        return contents

    def load(self, version: Version) -> None:
        if version.save:
            self._versions = {version.number: version.save.read_shard(self._number)}

    def keep(self, number: int) -> None:
        """Free every other version."""
        self._versions = {number: self._versions[number]} if number in self._versions else {}
        self._index._state = self._empty.state

    def nbytes(self, version: Version) -> int:
        state, positions = self._at(version)
        return state.nbytes + positions.nbytes

    def _batches(self, pieces: list[tuple[Piece, int]]) -> Iterator[tuple[np.ndarray, ...]]:
        step = max(PIECE_BYTES // (4 * self._index.d), 1)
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
                    yield self._index._checked_vectors(np.array(x[some]), False), positions[some], ids[some]
            except ValueError as error:
                raise ValueError(f"{piece.source}: {_renumbered(error, piece.offset + piece.start + first)}") from None

    def add(self, version: Version, draft: int, share: int, last: bool, hand: Hand) -> None:
        """Store `hand` in a draft that will hold about `share` vectors. The `last` makes it searchable."""
        begun, base = self._versions.get(draft), self._at(version)
        contents = begun or base
        if contents.state.ntotal != hand.held:
            raise Missing("its actor restarted during the add")
        if hand.pieces:
            contents = staged(contents, self._batches(hand.pieces), max(share - hand.held, 0))
        self._versions[draft] = hashed(contents, self._index._recipe) if last and contents is not base else contents

    def ids(self, version: Version) -> np.ndarray:
        self._at(version)
        return self._index._ids()

    def select(self, version: Version, selector: Any) -> np.ndarray:
        """The positions that `selector` picks."""
        contents = self._at(version)
        return contents.positions[selected_rows(contents.state, selector)]

    def remove(self, version: Version, draft: int, removed: np.ndarray, selector: Any) -> None:
        contents = self._at(version)
        rows = selected_rows(contents.state, selector)
        self._versions[draft] = without(contents, rows, removed, version.labelled, self._index._recipe)

    def search(self, version: Version, x: np.ndarray, k: int, effort: Effort, selector: Any) -> tuple[np.ndarray, ...]:
        """Scores, positions and ids."""
        contents, self._index._effort = self._at(version), effort
        # Ray's arrays are read-only, for which Numba would compile every kernel a second time.
        scores, rows = self._index._search_rows(contents.state, x.copy(), k, None, selector)
        return scores, *contents.of_rows(rows)

    def range_search(
        self, version: Version, x: np.ndarray, radius: float, effort: Effort, selector: Any
    ) -> tuple[np.ndarray, ...]:
        """For each hit: its query, score, position and id."""
        contents, xq = self._at(version), self._index._checked_vectors(x.copy(), True)
        allowed = None if selector is None else selected_rows(contents.state, selector)
        lims, scores, rows = search_range(contents.state, self._index._recipe, xq, radius, effort, allowed)
        return np.repeat(np.arange(len(x)), np.diff(lims).astype(int)), scores, *contents.of_rows(rows)

    def reconstruct(self, version: Version, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The last position of each id, or -1, and the vectors of those that are here."""
        contents = self._at(version)
        store, names, *_ = contents.state
        rows = names.last_rows(store, ids.copy())
        return contents.of_rows(rows)[0], self._index._from_stored(vectors(store, rows[rows >= 0]))

    def save(self, version: Version, save: Save, effort: Effort) -> None:
        contents, self._index._effort = self._at(version), effort
        save.write_shard(self._number, clone_index(self._index), contents.positions)


def _renumbered(error: ValueError, first: int) -> str:
    """A message about a row of a batch, as one about the source, where the batch starts at row `first`."""
    return re.sub(r"^row (\d+)( of x)?", lambda row: f"row {first + int(row[1])}", str(error))
