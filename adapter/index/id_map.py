"""Two views of one index, as `faiss.IndexIDMap` gives: the map answers in ids, and its inner index in positions.

Both read one state, so one assignment changes both, and searches still take no lock.
"""

import copy
import weakref
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np

from adapter.index.base import Index
from adapter.index.ids import Labels, Positions
from adapter.index.state import State
from adapter.vectors.store import live_flags


@dataclass(frozen=True, eq=False)
class _MappedPositions(Positions):
    """Positions, which carry the map's ids for the same rows."""

    labels: Labels


def _of_inner(name: str) -> Any:
    return property(attrgetter(f"_inner.{name}"))


class IdMap(Index):
    """The view of `inner` in ids. It takes over any that `inner` has, which from then on answers in positions."""

    __slots__ = ("_inner",)

    _d, _effort, _lock, _normalize = map(_of_inner, ["_d", "_effort", "_lock", "_normalize"])
    _to_stored, _from_stored, _stored_like = map(_of_inner, ["_to_stored", "_from_stored", "_stored_like"])

    def __init__(self, inner: Index) -> None:
        self._inner, self._id_map, self._stable_ids = inner, None, False
        with inner._lock:
            state = inner._state
            if state.ntotal and not isinstance(state.row_ids, Labels):
                state = state._replace(row_ids=Labels(state.row_ids.of_rows(np.arange(len(state.store.data)))))
            self._state, inner._id_map = state, weakref.ref(self)

    @property
    def _state(self) -> State:
        state: Any = self._inner._state
        return state._replace(row_ids=state.row_ids.labels) if state.ntotal else state

    @_state.setter
    def _state(self, state: State) -> None:
        if isinstance(state.row_ids, Labels):
            old = self._inner._state
            if isinstance(old.row_ids, Positions) and old.store.live is state.store.live:
                removed = old.row_ids.removed  # so that an add does not read every row
            else:
                removed = np.flatnonzero(~live_flags(state.store))
            state = state._replace(row_ids=_MappedPositions(removed, state.row_ids))
        self._inner._state = state

    def _with(self, x: np.ndarray, ids: np.ndarray | None) -> State:
        if ids is None:
            raise RuntimeError("add does not make sense with an IndexIDMap: vectors need ids, as from add_with_ids")
        return super()._with(x, ids)

    def with_own_ids(self) -> Index:
        """An index of the inner one's class that holds the ids itself, to save or to clone. It must not be changed."""
        index = copy.copy(self._inner)
        index._state = self._state
        return index
