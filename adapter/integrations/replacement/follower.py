"""Our index over the vectors of a FAISS index, which it follows from change to change.

It reads a flat index's memory in place. It copies an IVF index's lists, and a flat index whose rows a removal is
about to move from under the tables. A change that it cannot follow only makes it read the vectors again.
"""

import logging
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import faiss
import numpy as np

from adapter.arrays import aligned
from adapter.index.foreign import faiss_contents
from adapter.index.hyperplane import IndexHyperplaneLSH
from adapter.index.selectors import selected_places, selected_rows
from adapter.index.state import State, appended_rows, fresh_state, unhashed_state, without_rows
from adapter.validation import as_array, as_rows
from adapter.vectors.exact import scorable
from adapter.vectors.metrics import Metric, padding
from adapter.vectors.store import Store, as_store, with_data, without

log = logging.getLogger("adapter")

# Tables are built once exact scans have cost as much as a build. Whatever the program does next, it then spends at
# most about twice what the better choice would have cost. These two decide only when that is, and never the recall.
_BUILD = 4096  # a build takes about as long as scanning for a batch of this many queries
_SMALLEST_BATCH = 8  # a scan for fewer queries waits for memory, and takes as long


class UnscorableVectors(ValueError):
    """The FAISS index holds NaN or infinity, to which no tables can be fitted."""


@lru_cache(maxsize=8)  # to make a store takes longer than to scan a small index
def _store_at(address: int, n: int, d: int, metric: Metric) -> Store:
    """A store that only points at `n` vectors, and so is right for whatever they hold later."""
    return as_store(faiss.rev_swig_ptr(faiss.cast_integer_to_float_ptr(address), n * d).reshape(n, d), metric)


def _cast(values: Any, dtype: type) -> np.ndarray:
    """As FAISS casts vectors and ids. Unlike our own checks, it lets an unsigned hash wrap round, for example."""
    return np.ascontiguousarray(as_array(values, "x"), dtype)


class Follower(IndexHyperplaneLSH):
    """Call `prepare` before each search, and make each change to `source` through a `follow_...` method."""

    def __init__(self, source: Any, eager: bool, options: dict[str, Any], expects_build: bool) -> None:
        """With `eager`, every search that finds no tables builds them. With `expects_build`, the first one does."""
        super().__init__(source.d, source.metric_type, **options)
        self._lock = threading.RLock()  # type: ignore[assignment]  # a signal's handler may save during a change
        self._source, self._eager, self._empty = source, eager, self._state
        self._is_current = False  # whether the state holds what the source does; if not, its memory may be gone
        self._has_tables = False
        self._borrows = False  # whether the state's vectors are the source's own memory
        self._scanned = math.inf if expects_build else 0  # pairs of a query and a row, since the last build

    def _contents_now(self) -> tuple[Store, np.ndarray | None]:
        source, metric = self._source, self._empty.store.metric
        if isinstance(source, faiss.IndexFlat) and (n := source.ntotal):
            return _store_at(int(source.get_xb()), n, self._d, metric), None
        x, ids = faiss_contents(source)
        return as_store(x, metric), ids

    def prepare(self, n_queries: int) -> None:
        """Catch up with the source, and build tables if this search makes them worth their cost."""
        if self._is_current and self._has_tables:
            return
        with self._lock:
            if not self._is_current:
                store, ids = self._contents_now()
                self._state = unhashed_state(store, ids, self._state.options)
                self._has_tables, self._borrows, self._is_current = False, ids is None or not len(ids), True
            if self._has_tables or not (n := self._state.store.n_live) or self._effort == (1, None):
                return
            self._scanned += max(n_queries, _SMALLEST_BATCH) * n
            if self._eager or self._scanned >= _BUILD * n:
                store, _, options, _ = state = self._state
                if not scorable(store.data.view(np.float32)):
                    raise UnscorableVectors
                self._state = fresh_state(store, state.given_ids, options)
                self._has_tables, self._scanned = True, 0
                if self._state.tables.nbytes:  # a few rows get none
                    log.info("Built tables for %d vectors of d=%d", n, self.d)

    def _nan_queries(self, x: Any) -> tuple[np.ndarray, np.ndarray]:
        """The queries without NaN, and a flag for each query that holds some. FAISS finds nothing for those."""
        has_nan = np.isnan(xq := as_rows(x, self._d)).any(axis=1)
        return xq[~has_nan], has_nan

    def _search_rows(self, state: State, x: Any, *arguments: Any) -> tuple[np.ndarray, np.ndarray]:
        try:
            return super()._search_rows(state, x, *arguments)
        except ValueError:
            xq, has_nan = self._nan_queries(x)
        D, I = super()._search_rows(state, xq, *arguments)
        places = np.cumsum(~has_nan)[has_nan]
        return np.insert(D, places, padding(state.store.metric), axis=0), np.insert(I, places, -1, axis=0)

    def _range_search_rows(self, state: State, x: Any, *arguments: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        try:
            return super()._range_search_rows(state, x, *arguments)
        except ValueError:
            xq, has_nan = self._nan_queries(x)
        lims, D, I = super()._range_search_rows(state, xq, *arguments)
        return lims[np.append(0, np.cumsum(~has_nan))], D, I

    def _miss(self, change: Callable[[], Any]) -> Any:
        """Make a change after which the next search reads the source again."""
        with self._lock:
            self._is_current = False
            try:
                return change()
            finally:
                self._is_current = False  # a signal's handler may have searched meanwhile

    @contextmanager
    def _changing(self) -> Iterator[bool]:
        """Yield whether the state is current. It stays so if it gains or loses as many vectors as the source does."""
        with self._lock:
            was_current, self._is_current = self._is_current, False
            gap = self._source.ntotal - self.ntotal
            try:
                yield was_current
            finally:
                was_searched = self._is_current  # by a signal's handler
                self._is_current = was_current and not was_searched and self._source.ntotal - self.ntotal == gap

    def follow_add(self, add: Callable[[], None], x: Any, ids: Any = None) -> None:
        """Call `add`, which adds `x` to the source."""
        if not self._is_current or (self._borrows and not self._has_tables):
            return self._miss(add)
        with self._changing() as is_current:
            state, first = self._state, self._source.ntotal  # an IVF index counts rows with NaN, and drops them
            add()
            if not is_current or not scorable(x := as_rows(_cast(x, np.float32), self._d)):
                return None
            if self._borrows:
                state = state._replace(store=self._contents_now()[0])
            elif state.given_ids is None:
                state = appended_rows(state, x, None)
            else:
                state = appended_rows(state, x, first + np.arange(len(x)) if ids is None else _cast(ids, np.int64))
            if not self._has_tables:
                self._state = state
            elif (tables := state.tables.extended(state.store)) is not None:
                self._state = state._replace(tables=tables)
        return None

    def follow_removal(self, remove: Callable[[], int], selector: Any, ids: np.ndarray | None) -> int:
        """Call `remove`, which removes what `selector` picks, by an id map's `ids` if there is one."""
        with self._changing() as is_current:
            rows = np.zeros(0, np.int32)
            if is_current and (self._has_tables or not self._borrows):
                selector = selector if isinstance(selector, faiss.IDSelector) else _cast(selector, np.int64).ravel()
                rows = selected_rows(self._state, selector if ids is None else selected_places(selector, ids))
            if len(rows) and self._borrows:
                store = self._state.store
                self._state = self._state._replace(store=with_data(store, aligned(store.data, np.uint8)))
                self._borrows = False
            state, count = self._state, remove()
            if self._has_tables and 0 < len(rows) < state.ntotal:
                self._state = without_rows(state, rows)
            elif len(rows) and state.ntotal - len(rows) > len(state.store.data) // 2:  # or else a new copy is smaller
                self._state = state._replace(store=without(state.store, rows))
            return count

    def follow_rewrite(self, change: Callable[[], None]) -> None:
        """Call `change`, which changes the source in any other way."""
        self.forget()
        self._miss(change)

    def forget(self) -> None:
        """Free the tables, and any copy of the vectors."""
        self._is_current, self._state, self._scanned = False, self._empty, 0
