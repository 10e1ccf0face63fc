"""Turn FAISS's selectors, which cannot be pickled, into filters that can be sent to a shard."""

from collections.abc import Callable
from typing import Any

import numpy as np

from adapter.index.ids import Labels
from adapter.index.selectors import BatchCache, listed_ids, selected_rows, selector_of
from adapter.index.state import State
from adapter.tables.store import ALL_LIVE, changed, empty_store


def _holding(ids: np.ndarray) -> State:
    """The state of an index of these ids, and of vectors with no width."""
    store = changed(empty_store(1, "float32", False), np.zeros((len(ids), 0), np.uint8), ALL_LIVE)
    return State(store, Labels(ids), len(ids), None)


def _members(selector: Any, ids: np.ndarray) -> np.ndarray:
    return ids[selected_rows(_holding(ids := ids.copy()), selector)] if len(ids) else ids


class Filters:
    """Makes an array of ids or a range for each shard. `ids_of(shard)` fetches all of one shard's ids."""

    def __init__(self, n_shards: int) -> None:
        self._n_shards, self._batches = n_shards, BatchCache()

    def of_selector(self, selector: Any, version: int, ids_of: Callable[[int], np.ndarray]) -> list[Any]:
        if (ids := listed_ids(selector)) is not None:
            return [ids] * self._n_shards
        shards = range(self._n_shards)
        return self._batches.get(selector, version, lambda: [_members(selector, ids_of(shard)) for shard in shards])

    def of_search(self, params: Any, allowed: Any, version: int, ids_of: Callable[[int], np.ndarray]) -> list[Any]:
        """What picks the ids that both `params.sel` and `allowed` do; None if neither is given."""
        selector = selector_of(params)
        if selector is None or allowed is None:
            only = allowed if selector is None else selector
            return [None] * self._n_shards if only is None else self.of_selector(only, version, ids_of)
        if isinstance(ids := listed_ids(allowed), np.ndarray):
            return [_members(selector, ids)] * self._n_shards
        return [_members(selector, _members(allowed, ids_of(shard))) for shard in range(self._n_shards)]
