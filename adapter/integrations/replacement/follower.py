"""Our index over the vectors of a FAISS index, which it follows from change to change.

It reads a flat index's memory in place. It copies an IVF index's lists, and a flat index whose rows a removal is
about to move from under the tables. A change that it cannot follow only makes it read the vectors again.
"""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from adapter.arrays import aligned
from adapter.index.foreign import faiss_contents
from adapter.index.hyperplane import IndexHyperplaneLSH
from adapter.index.selectors import selected_places, selected_rows
from adapter.index.state import appended_rows, fresh_state, unhashed_state, without_rows
from adapter.validation import as_ids, as_rows
from adapter.vectors.exact import scorable
from adapter.vectors.metrics import Metric
from adapter.vectors.store import Store, as_store, with_data

log = logging.getLogger("adapter")

# Tables are built once exact scans have cost as much as a build. Whatever the program does next, it then spends at
# most about twice what the better choice would have cost. These two decide only when that is, and never the recall.
_BUILD = 4096  # a build takes about as long as scanning for a batch of this many queries
_SMALLEST_BATCH = 8  # a scan for fewer queries waits for memory, and takes as long


class UnscorableVectors(ValueError):
    """The FAISS index holds NaN or infinity, to which no tables can be fitted."""


class Follower(IndexHyperplaneLSH):
    """Call `prepare` before each search, and change `source` only inside `adding`, `removing` or `rewriting`."""

    def __init__(self, source: Any, eager: bool, options: dict[str, Any], expects_build: bool) -> None:
        """With `eager`, every search that finds no tables builds them. With `expects_build`, the first one does."""
        super().__init__(source.d, source.metric_type, **options)
        self._source, self._eager, self._empty = source, eager, self._state
        self._is_current = False  # whether the state holds what the source does; if not, its memory may be gone
        self._has_tables = False
        self._borrows = False  # whether the state's vectors are the source's own memory
        self._scanned = math.inf if expects_build else 0  # pairs of a query and a row, since the last build

    def _contents_now(self) -> tuple[Store, np.ndarray | None]:
        x, ids = faiss_contents(self._source)
        return as_store(x, Metric(self.metric_type)), ids

    def prepare(self, n_queries: int) -> None:
        """Catch up with the source, and build tables if this search makes them worth their cost."""
        if self._is_current and self._has_tables:
            return
        with self._lock:
            if not self._is_current:
                store, ids = self._contents_now()
                self._state = unhashed_state(store, ids, self._state.options)
                self._has_tables, self._borrows, self._is_current = False, ids is None, True
            if self._has_tables or not self.ntotal or self._effort == (1, None):
                return
            self._scanned += max(n_queries, _SMALLEST_BATCH) * self.ntotal
            if self._eager or self._scanned >= _BUILD * self.ntotal:
                store, _, options, _ = state = self._state
                if not scorable(store.data.view(np.float32)):
                    raise UnscorableVectors
                self._state = fresh_state(store, state.given_ids, options)
                self._has_tables, self._scanned = True, 0
                if self._state.tables.nbytes:  # a few rows get none
                    log.info("Built tables for %d vectors of d=%d", self.ntotal, self.d)

    @contextmanager
    def _changing(self) -> Iterator[bool]:
        """Yield whether the state is current. It stays so if it gains or loses as many vectors as the source does."""
        with self._lock:
            was_current, self._is_current = self._is_current, False
            gap = self._source.ntotal - self.ntotal
            try:
                yield was_current
            finally:
                self._is_current = was_current and self._source.ntotal - self.ntotal == gap

    @contextmanager
    def adding(self, x: Any, ids: Any = None) -> Iterator[None]:
        """Around a call that adds `x` to the source."""
        with self._changing() as is_current:
            yield
            state = self._state
            if not is_current or (self._borrows and not self._has_tables) or not scorable(x := as_rows(x, self.d)):
                return
            if self._borrows:
                state = state._replace(store=self._contents_now()[0])
            elif state.given_ids is None:
                state = appended_rows(state, x, None)
            else:
                state = appended_rows(state, x, state.ntotal + np.arange(len(x)) if ids is None else as_ids(ids))
            if not self._has_tables:
                self._state = state
            elif (tables := state.tables.extended(state.store)) is not None:
                self._state = state._replace(tables=tables)

    @contextmanager
    def removing(self, selector: Any, ids: np.ndarray | None) -> Iterator[None]:
        """Around a call that removes from the source what `selector` picks, by an id map's `ids` if there is one."""
        with self._changing() as is_current:
            rows = np.zeros(0, np.int32)
            if is_current and self._has_tables:
                rows = selected_rows(self._state, selector if ids is None else selected_places(selector, ids))
            if len(rows) and self._borrows:
                store = self._state.store
                self._state = self._state._replace(store=with_data(store, aligned(store.data, np.uint8)))
                self._borrows = False
            yield
            if 0 < len(rows) < self.ntotal:
                self._state = without_rows(self._state, rows)

    @contextmanager
    def rewriting(self) -> Iterator[None]:
        """Around any other change to the source."""
        with self._lock:
            self.forget()
            yield

    def forget(self) -> None:
        """Free the tables, and any copy of the vectors."""
        self._is_current, self._state, self._scanned = False, self._empty, 0
