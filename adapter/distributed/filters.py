"""Turn FAISS's selectors, which cannot be pickled, into filters that can be sent to a shard."""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from adapter.distributed.contents import NO_POSITIONS
from adapter.index.ids import Labels
from adapter.index.selectors import _array, allowed_rows, selected_rows
from adapter.index.state import State
from adapter.tables.store import ALL_LIVE, changed, empty_store
from adapter.validation import as_ids


class IDSelectorRange(NamedTuple):
    """Stands in for FAISS's, which `selected_rows` knows by its name."""

    imin: int
    imax: int


def _holding(ids: np.ndarray) -> State:
    """The state of an index of these ids, and of vectors with no width."""
    store = changed(empty_store(1, "float32", False), np.zeros((len(ids), 0), np.uint8), ALL_LIVE)
    return State(store, Labels(ids), len(ids), None)


def _members(selector: Any, ids: np.ndarray) -> np.ndarray:
    return ids[selected_rows(_holding(ids := ids.copy()), selector)] if len(ids) else ids


def _selector_of(params: Any) -> Any:
    if not hasattr(params, "sel"):
        allowed_rows(_holding(NO_POSITIONS), params, None)  # refuses anything but None
        return None
    return getattr(params, "_sp_field_refs", {}).get("sel", params.sel)  # `params.sel` has lost its class


class Filters:
    """Makes an array of ids or a range for each shard. `ids_of(shard)` fetches all of one shard's ids."""

    def __init__(self, n_shards: int) -> None:
        self._n_shards = n_shards
        # An `IDSelectorBatch` cannot be changed, so its members are kept until the index changes.
        self._batches: weakref.WeakKeyDictionary[Any, tuple[int, list[Any]]] = weakref.WeakKeyDictionary()

    def of_selector(self, selector: Any, version: int, ids_of: Callable[[int], np.ndarray]) -> list[Any]:
        kind = type(selector).__name__
        if not hasattr(selector, "is_member"):
            return [as_ids(selector)] * self._n_shards
        if kind == "IDSelectorRange":
            return [IDSelectorRange(selector.imin, selector.imax)] * self._n_shards
        if kind == "IDSelectorArray":
            return [_array(selector.ids, selector.n, np.int64)] * self._n_shards
        if kind == "IDSelectorBatch" and self._batches.get(selector, (None,))[0] == version:
            return self._batches[selector][1]
        picked = [_members(selector, ids_of(shard)) for shard in range(self._n_shards)]
        if kind == "IDSelectorBatch":
            self._batches[selector] = version, picked
        return picked

    def of_search(self, params: Any, allowed: Any, version: int, ids_of: Callable[[int], np.ndarray]) -> list[Any]:
        """What picks the ids that both `params.sel` and `allowed` do; None if neither is given."""
        selector = _selector_of(params)
        if selector is None or allowed is None:
            only = allowed if selector is None else selector
            return [None] * self._n_shards if only is None else self.of_selector(only, version, ids_of)
        if not hasattr(allowed, "is_member"):
            return [_members(selector, as_ids(allowed))] * self._n_shards
        return [_members(selector, _members(allowed, ids_of(shard))) for shard in range(self._n_shards)]
