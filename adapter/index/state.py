"""All that an index holds at one moment, and the changes that lead from one state to the next.

A state never changes. A search reads one from start to end, and a change publishes a new one with a single
assignment, so searches take no lock and a change that fails leaves the index as it was.
"""

from typing import NamedTuple

import numpy as np

from adapter.index.ids import Labels, Positions
from adapter.lsh.flat import NoTables
from adapter.lsh.kinds import KINDS
from adapter.lsh.protocol import TableOptions, Tables
from adapter.storage.schema import SavedIndex
from adapter.vectors.append import appended
from adapter.vectors.store import Store, compacted, live_flags, live_rows, with_data, without

_REMOVED_SHARE = 1 / 8  # removed rows stay, marked, until they are this share of all
_NO_ROWS = np.zeros(0, np.int64)


class State(NamedTuple):
    store: Store
    row_ids: Positions | Labels
    options: TableOptions
    tables: Tables

    @property
    def ntotal(self) -> int:
        return self.store.n_live

    @property
    def given_ids(self) -> np.ndarray | None:
        """The id of each row, removed or not, if the rows were added with ids."""
        return self.row_ids.ids if isinstance(self.row_ids, Labels) else None

    @property
    def nbytes(self) -> int:
        return self.store.nbytes + self.row_ids.nbytes + self.tables.nbytes


def _row_ids(store: Store, ids: np.ndarray | None) -> Positions | Labels:
    if ids is not None and len(ids):
        return Labels(ids)
    return Positions(np.flatnonzero(~live_flags(store)) if len(store.live) else _NO_ROWS)


def fresh_state(store: Store, ids: np.ndarray | None, options: TableOptions) -> State:
    """A state with new tables. Removed rows are dropped, so the others may move to other rows."""
    if store.n_live < len(store.data):
        rows = live_rows(store)
        store, ids = compacted(store, rows), None if ids is None else ids[rows]
    return State(store, _row_ids(store, ids), options, KINDS[options.planes].build(store, options))


def unhashed_state(store: Store, ids: np.ndarray | None, options: TableOptions) -> State:
    """A state that every search scans exactly."""
    return State(store, _row_ids(store, ids), options, NoTables(0))


def loaded_state(saved: SavedIndex, options: TableOptions) -> State:
    """The state that a file holds. Tables of another version are built again."""
    kind = KINDS[options.planes]
    if saved.tables_version != kind.version:
        saved.tables.arrays.clear()  # frees their memory first
        return fresh_state(saved.store, saved.ids, options)
    tables = kind.load(saved.tables, saved.store, options)
    saved.tables.require_all_taken()
    return State(saved.store, _row_ids(saved.store, saved.ids), options, tables)


def shared_state(state: State) -> State:
    """An equal state for a clone. Its arrays are views, which `arrays.extended` copies before it adds to them."""
    store, ids = with_data(state.store, state.store.data[:]), state.given_ids
    return State(store, _row_ids(store, None if ids is None else ids[:]), state.options, state.tables.shared())


def without_tables(state: State) -> State:
    """The same rows, which every search scans exactly."""
    return state._replace(tables=NoTables(0))


def appended_rows(state: State, x: np.ndarray, ids: np.ndarray | None) -> State:
    """`state` with the vectors `x` stored. It must be `maintained` before it is searched.

    `ids` are given if and only if earlier rows had them.
    """
    store, row_ids, options, tables = state
    if ids is not None:
        row_ids = (row_ids if isinstance(row_ids, Labels) else Labels(_NO_ROWS)).appended(ids)
    return State(appended(store, x), row_ids, options, tables)


def maintained(state: State) -> State:
    """`state` with tables that cover all its rows: the old ones extended, if they still fit, or new ones."""
    store, row_ids, options, tables = state
    few_removed = len(store.data) - store.n_live <= _REMOVED_SHARE * len(store.data)
    if few_removed and (longer := tables.extended(store)) is not None:
        return state if longer is tables else State(store, row_ids, options, longer)
    return fresh_state(store, state.given_ids, options)


def without_rows(state: State, rows: np.ndarray) -> State:
    """`state` after removing live `rows`, ascending."""
    store, row_ids, options, tables = state
    if isinstance(row_ids, Positions):
        row_ids = Positions(np.sort(np.concatenate([row_ids.removed, rows]), kind="stable"))
    return maintained(State(without(store, rows), row_ids, options, tables))
