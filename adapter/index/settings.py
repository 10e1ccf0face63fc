"""The options that every index has, checked once, and the lock that orders its changes."""

import numbers
import os
import threading
import weakref
from typing import Any, NoReturn

import numpy as np

from adapter.index.state import State, fresh_state
from adapter.tables.recipe import MAX_BITS, MAX_PROBES, MAX_TABLES, Effort, Recipe
from adapter.tables.store import ITEM_SIZES, empty_store
from adapter.validation import MAX_D, one_of, whole_number

METRIC_INNER_PRODUCT = 0
METRIC_L2 = 1

_indexes: "weakref.WeakSet[Settings]" = weakref.WeakSet()


def _unlock_all() -> None:
    """A forked child has no thread that could release a lock held at the fork."""
    for index in _indexes:
        index._lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_all)


def _optional(value: Any, name: str, high: int) -> int | None:
    return None if value is None else whole_number(value, name, 1, high)


class Settings:
    """An index's options and state. Slots make a misspelt attribute an error, as in FAISS."""

    __slots__ = (
        "__weakref__",
        "_d",
        "_effort",
        "_id_map",
        "_lock",
        "_normalize",
        "_recipe",
        "_stable_ids",
        "_state",
        "metadata",
        "verbose",
    )

    def __init__(
        self,
        d: int,
        metric: int = METRIC_INNER_PRODUCT,
        *,
        recall: float = 0.99,
        normalize: bool = False,
        n_tables: int | None = None,
        n_bits: int | None = None,
        n_probes: int | None = None,
        planes: str = "fitted",
        seed: int = 0,
        storage: str = "float32",
        stable_ids: bool = False,
    ) -> None:
        self._d = whole_number(d, "d", 1, MAX_D)
        stored_d, kept = self._dimensions()
        self._stable_ids = one_of(stable_ids, "stable_ids", (False, True))
        self._id_map: weakref.ref[Any] | None = None  # the `IdMap` around this index, which alone may change it
        self._normalize = one_of(normalize, "normalize", (False, True))
        self._recipe = Recipe(
            one_of(planes, "planes", ("fitted", "gaussian")),
            _optional(n_tables, "n_tables", MAX_TABLES),
            _optional(n_bits, "n_bits", MAX_BITS),
            whole_number(seed, "seed", 0, 2**64 - 1),
            kept,
        )
        self.recall = recall
        self.n_probes = n_probes
        l2 = one_of(metric, "metric", (METRIC_INNER_PRODUCT, METRIC_L2)) == METRIC_L2
        store = empty_store(stored_d, one_of(storage, "storage", ITEM_SIZES), l2)
        self._state: State = fresh_state(store, None, self._recipe)
        self._lock = threading.Lock()
        _indexes.add(self)
        self.verbose = False  # FAISS code sets it; nothing is printed
        self.metadata: dict[str, Any] = {}  # the user's own JSON values, saved with the index

    def _dimensions(self) -> tuple[int, np.ndarray]:
        """The width of a stored vector, and which of its dimensions the tables see."""
        return self._d, np.arange(self._d)

    def _options(self) -> dict[str, Any]:
        """The constructor's keyword arguments for an empty index like this one."""
        recipe, itemsize = self._recipe, self._state.store.itemsize
        return {
            "metric": self.metric_type,
            "recall": self.recall,
            "normalize": self._normalize,
            "n_tables": recipe.n_tables,
            "n_bits": recipe.n_bits,
            "n_probes": self.n_probes,
            "planes": recipe.planes,
            "seed": recipe.seed,
            "storage": next(name for name, size in ITEM_SIZES.items() if size == itemsize),
            "stable_ids": self._stable_ids,
        }

    @property
    def d(self) -> int:
        """The width of the vectors that `add` and `search` take."""
        return self._d

    @property
    def ntotal(self) -> int:
        """The number of vectors stored."""
        return self._state.ntotal

    @property
    def metric_type(self) -> int:
        """`METRIC_INNER_PRODUCT` or `METRIC_L2`."""
        return self._state.store.l2

    @property
    def is_trained(self) -> bool:
        """Always true: the index fits itself."""
        return True

    @property
    def normalize(self) -> bool:
        """Whether vectors and queries are scaled to unit length."""
        return self._normalize

    @property
    def nbytes(self) -> int:
        """The size of the vectors, ids, tables and sketches."""
        return self._state.nbytes

    @property
    def recall(self) -> float:
        """The mean share of the true neighbours to find; 1 is exact. Setting it clears `n_probes`."""
        return self._effort.recall

    @recall.setter
    def recall(self, value: float) -> None:
        if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) <= 1:
            raise ValueError(f"recall must be a number above 0 and at most 1, got {value!r}")
        self._effort: Effort = Effort(float(value), None)

    @property
    def n_probes(self) -> int | None:
        """A fixed number of buckets to probe for each table, which overrides `recall`."""
        return self._effort.n_probes

    @n_probes.setter
    def n_probes(self, value: int | None) -> None:
        self._effort = Effort(self.recall, _optional(value, "n_probes", MAX_PROBES))

    def _no_nprobe(self, value: object = None) -> NoReturn:
        raise AttributeError("this index has no nprobe: set index.recall, for example to 0.95")

    nprobe = property(_no_nprobe, _no_nprobe)
