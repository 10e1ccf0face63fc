"""What one shard holds at one moment: an index's state, and where its rows stand among all the shards' rows.

The state's ids are those that users see: the ones they gave, or else the positions.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from adapter.index.ids import Labels
from adapter.index.state import State, with_rows, without_rows
from adapter.tables.arrays import extended
from adapter.tables.recipe import Recipe
from adapter.tables.store import appended, changed, live_flags

NO_POSITIONS = np.zeros(0, np.int64)


class Contents(NamedTuple):
    state: State
    positions: np.ndarray  # for each row of the store, the live rows of all shards that were added before it

    def of_rows(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The positions and the ids of live rows; -1 stays -1."""
        positions = Labels(self.positions).of_rows(rows) if self.state.ntotal else rows
        return positions, self.state.names.of_rows(rows)


def _aligned(state: State, positions: np.ndarray, live: np.ndarray) -> Contents:
    """If the state has just let go of its removed rows, their positions go too."""
    return Contents(state, positions if len(state.store.data) == len(positions) else positions[live])


def staged(contents: Contents, batches: Iterable[tuple[np.ndarray, ...]], room: int) -> Contents:
    """`contents` with `room` made and batches of (vectors, positions, ids) stored, but not searchable."""
    store, names, ntotal, tables = contents.state
    names, positions = (names if isinstance(names, Labels) else Labels(NO_POSITIONS), Labels(contents.positions))
    held = len(store.data)
    store = changed(store, extended(extended(store.data, held + room), held), store.live)
    for x, places, ids in batches:
        store, positions, names = appended(store, x), positions.appended(places), names.appended(ids)
    return Contents(State(store, names, ntotal + len(store.data) - held, tables), positions.ids)


def hashed(contents: Contents, recipe: Recipe) -> Contents:
    """`contents` with tables that cover the rows staged: one fit, however many batches there were."""
    state = contents.state
    nothing = np.zeros((0, state.store.d), np.float32)
    return _aligned(with_rows(state, nothing, None, recipe), contents.positions, live_flags(state.store))


def without(contents: Contents, rows: np.ndarray, removed: np.ndarray, labelled: bool, recipe: Recipe) -> Contents:
    """`contents` after its `rows` go. `removed` holds the positions that go from all shards, ascending."""
    state, positions = contents
    (live := live_flags(state.store))[rows] = False
    state = without_rows(state, rows, recipe) if len(rows) else state
    state, positions = _aligned(state, positions - removed.searchsorted(positions), live)
    renumbered = state.ntotal and not labelled
    return Contents(state._replace(names=Labels(positions)) if renumbered else state, positions)
