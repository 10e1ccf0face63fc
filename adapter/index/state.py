"""All that an index holds at one moment, and the changes that lead from one state to the next.

A state never changes. A search reads one from start to end, and a change publishes a new one with a single
assignment, so searches take no lock and a change that fails leaves the index as it was.
"""

from typing import NamedTuple

import numpy as np

from adapter.index.ids import Labels, Positions
from adapter.kernels.exact import Store
from adapter.tables.fitted import FEWEST_ROWS, FittedTables
from adapter.tables.recipe import Recipe
from adapter.tables.store import appended, compacted, live_rows, without
from adapter.tables.textbook import TextbookTables

_REMOVED_SHARE = 1 / 8  # removed rows stay, marked, until they are this share of all
_NO_ROWS = np.zeros(0, np.int64)


class State(NamedTuple):
    store: Store
    names: Positions | Labels
    ntotal: int
    tables: FittedTables | TextbookTables | None  # None while there are too few rows to fit

    @property
    def nbytes(self) -> int:
        names = self.names.ids if isinstance(self.names, Labels) else self.names.removed
        return self.store.nbytes + names.nbytes + (self.tables.nbytes if self.tables else 0)


def fresh_state(store: Store, ids: np.ndarray | None, recipe: Recipe) -> State:
    """A state with new tables, for a store whose rows are all live."""
    n, tables = len(store.data), None
    if recipe.planes == "gaussian" or n >= FEWEST_ROWS:
        tables = (TextbookTables if recipe.planes == "gaussian" else FittedTables).build(store, recipe)
    return State(store, Positions(_NO_ROWS) if ids is None or not n else Labels(ids), n, tables)


def _maintained(state: State, recipe: Recipe) -> State:
    """`state` with tables that cover all its rows: the old ones extended, if they still fit, or new ones."""
    store, names, ntotal, tables = state
    removed = len(store.data) - ntotal
    if removed <= _REMOVED_SHARE * len(store.data):
        if tables is None and ntotal < FEWEST_ROWS:
            return state
        if tables and tables.fits(store, ntotal, recipe):
            if (longer := tables.extended(store, recipe)) is tables:
                return state
            if longer.fits(store, ntotal, recipe):
                return State(store, names, ntotal, longer)
    ids = names.ids if isinstance(names, Labels) else None
    if removed:
        rows = live_rows(store)
        store, ids = compacted(store, rows), None if ids is None else ids[rows]
    return fresh_state(store, ids, recipe)


def with_rows(state: State, x: np.ndarray, ids: np.ndarray | None, recipe: Recipe) -> State:
    """`state` after adding the vectors `x`. `ids` are given if and only if earlier rows had them."""
    names = state.names
    if ids is not None:
        names = (names if isinstance(names, Labels) else Labels(_NO_ROWS)).appended(ids)
    return _maintained(State(appended(state.store, x), names, state.ntotal + len(x), state.tables), recipe)


def without_rows(state: State, rows: np.ndarray, recipe: Recipe) -> State:
    """`state` after removing live `rows`, ascending."""
    names = state.names
    if isinstance(names, Positions):
        names = Positions(np.sort(np.concatenate([names.removed, rows]), kind="stable"))
    return _maintained(State(without(state.store, rows), names, state.ntotal - len(rows), state.tables), recipe)
