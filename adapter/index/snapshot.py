"""The interface for code that builds on an index: shards, and the functions that save and load one."""

from typing import Any

import numpy as np

from adapter.index.base import Index
from adapter.index.hyperplane import IndexHyperplaneLSH
from adapter.index.ids import Labels
from adapter.index.masked import IndexMaskedLSH
from adapter.index.selectors import selected_rows
from adapter.index.state import State, appended_rows, maintained, without_rows, without_tables
from adapter.lsh.protocol import Effort
from adapter.storage.schema import SavedIndex
from adapter.vectors.store import live_flags, reserved


def restored(saved: SavedIndex) -> Index:
    """The index that a file holds."""
    return (IndexMaskedLSH if "mask" in saved.settings else IndexHyperplaneLSH).from_saved(saved)


class Snapshot:
    """What an index holds at one moment. Unlike the index, it names vectors by their rows and never changes.

    A change gives a new snapshot, and leaves the index alone. Only the last snapshot that is kept of a line of
    changes may be added to. A change that drops the removed rows moves the others up, and `n_rows` then falls.
    """

    def __init__(self, index: Index, state: State | None = None) -> None:
        self._index, self._state = index, index._state if state is None else state

    def _showing(self, state: State) -> "Snapshot":
        return Snapshot(self._index, state)

    @property
    def d(self) -> int:
        """The width of the vectors that are added and searched for."""
        return self._index.d

    @property
    def ntotal(self) -> int:
        """The number of live rows."""
        return self._state.ntotal

    @property
    def n_rows(self) -> int:
        """The number of rows, removed ones included."""
        return len(self._state.store.data)

    @property
    def nbytes(self) -> int:
        return self._state.nbytes

    def live_flags(self) -> np.ndarray:
        """For each row, whether it is live."""
        return live_flags(self._state.store)

    def ids_of(self, rows: np.ndarray) -> np.ndarray:
        """The ids of live rows; -1 stays -1."""
        return self._state.row_ids.of_rows(rows)

    def rows_of(self, ids: np.ndarray) -> np.ndarray:
        """The last live row of each id, or -1."""
        return self._state.row_ids.last_rows(self._state.store, ids)

    def selected(self, selector: Any) -> np.ndarray:
        """The live rows that a filter picks, ascending."""
        return selected_rows(self._state, selector)

    def reconstruct(self, rows: np.ndarray) -> np.ndarray:
        return self._index._reconstruct_rows(self._state.store, rows)

    def search(self, x: np.ndarray, k: int, effort: Effort, selector: Any) -> tuple[np.ndarray, np.ndarray]:
        """FAISS's `D`, and the rows."""
        return self._index._search_rows(self._state, x, k, effort, None, selector)

    def range_search(self, x: np.ndarray, radius: float, effort: Effort, selector: Any) -> tuple[np.ndarray, ...]:
        """FAISS's `lims` and `D`, and the rows."""
        return self._index._range_search_rows(self._state, x, radius, effort, None, selector)

    def prepared(self, x: np.ndarray) -> np.ndarray:
        """Vectors checked, and normalised or masked as the index's settings ask, for `appended`."""
        return self._index._checked_vectors(x, False)

    def reserved(self, count: int) -> "Snapshot":
        """The same rows, in memory that takes `count` more without being copied."""
        return self._showing(self._state._replace(store=reserved(self._state.store, count)))

    def appended(self, x: np.ndarray, ids: np.ndarray) -> "Snapshot":
        """With prepared vectors stored under `ids`. It must be `maintained` before it is searched."""
        return self._showing(appended_rows(self._state, x, ids))

    def maintained(self) -> "Snapshot":
        """With tables that cover all the rows. However many batches were appended, they are built at most once."""
        return self._showing(maintained(self._state))

    def without(self, rows: np.ndarray) -> "Snapshot":
        """With live `rows`, ascending, removed."""
        return self._showing(without_rows(self._state, rows)) if len(rows) else self

    def without_tables(self) -> "Snapshot":
        """The same rows, which every search scans exactly."""
        return self._showing(without_tables(self._state))

    def with_ids(self, ids: np.ndarray) -> "Snapshot":
        """With another id for each row."""
        return self._showing(self._state._replace(row_ids=Labels(ids)))

    def saved(self) -> SavedIndex:
        """What a file of these rows holds, with the index's present settings and metadata."""
        return self._index._saved(self._state)
