"""Turn FAISS's selectors, which cannot be pickled, into filters that can be sent to a shard."""

from collections.abc import Callable
from typing import Any

import numpy as np

from adapter.index.selectors import BatchCache, listed_ids, selected_ids, selector_of


class Filters:
    """Makes an array of ids or a range for each shard. `ids_of(shard)` fetches all of one shard's ids."""

    def __init__(self, n_shards: int) -> None:
        self._n_shards, self._batches = n_shards, BatchCache()

    def of_selector(self, selector: Any, version: int, ids_of: Callable[[int], np.ndarray]) -> list[Any]:
        if (ids := listed_ids(selector)) is not None:
            return [ids] * self._n_shards
        shards = range(self._n_shards)
        return self._batches.get(selector, version, lambda: [selected_ids(selector, ids_of(shard)) for shard in shards])

    def of_search(self, params: Any, allowed: Any, version: int, ids_of: Callable[[int], np.ndarray]) -> list[Any]:
        """What picks the ids that both `params.sel` and `allowed` do; None if neither is given."""
        selector = selector_of(params)
        if selector is None or allowed is None:
            only = allowed if selector is None else selector
            return [None] * self._n_shards if only is None else self.of_selector(only, version, ids_of)
        if isinstance(ids := listed_ids(allowed), np.ndarray):
            return [selected_ids(selector, ids)] * self._n_shards
        return [selected_ids(selector, selected_ids(allowed, ids_of(shard))) for shard in range(self._n_shards)]
