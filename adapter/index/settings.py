"""The options that every index has, checked once, and the lock that orders its changes."""

import numbers
import os
import threading
import weakref
from typing import Any, NoReturn

import numpy as np

from adapter.index.state import State, fresh_state
from adapter.limits import MAX_D
from adapter.lsh.kinds import KINDS
from adapter.lsh.protocol import MAX_BITS, MAX_PROBES, MAX_TABLES, Effort, TableOptions
from adapter.validation import one_of, whole_number
from adapter.vectors.codecs import Codec
from adapter.vectors.metrics import METRIC_INNER_PRODUCT, Metric
from adapter.vectors.store import empty_store

_indexes: "weakref.WeakSet[Settings]" = weakref.WeakSet()


def _unlock_all() -> None:
    """A forked child has no thread that could release a lock held at the fork."""
    for index in _indexes:
        index._lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_all)


def _optional(value: Any, name: str, high: int) -> int | None:
    return None if value is None else whole_number(value, name, 1, high)


def effort_for(recall: Any) -> Effort:
    """The effort that a user's `recall` asks for, with no fixed number of probes."""
    real = type(recall) is float or (isinstance(recall, numbers.Real) and not isinstance(recall, bool))
    if not real or not 0 < float(recall) <= 1:
        raise ValueError(f"recall must be a number above 0 and at most 1, got {recall!r}")
    return Effort(float(recall), None)


def effort_of_call(recall: Any, own: Effort) -> Effort:
    """A `recall` that is passed to one call takes the place of the index's `own` recall and number of probes."""
    return own if recall is None else effort_for(recall)


class Settings:
    """An index's options and state. Slots make a misspelt attribute an error, as in FAISS."""

    __slots__ = (
        "__weakref__",
        "_d",
        "_effort",
        "_id_map",
        "_lock",
        "_normalize",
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
        options = TableOptions(
            one_of(planes, "planes", KINDS),
            _optional(n_tables, "n_tables", MAX_TABLES),
            _optional(n_bits, "n_bits", MAX_BITS),
            whole_number(seed, "seed", 0, 2**64 - 1),
            kept,
        )
        self.recall = recall
        self.n_probes = n_probes
        codec = Codec[one_of(storage, "storage", Codec.__members__)]
        store = empty_store(stored_d, codec, Metric(one_of(metric, "metric", [int(each) for each in Metric])))
        self._state: State = fresh_state(store, None, options)
        self._lock = threading.Lock()
        _indexes.add(self)
        self.verbose = False  # FAISS code sets it; nothing is printed
        self.metadata: dict[str, Any] = {}  # the user's own JSON values, saved with the index

    def _dimensions(self) -> tuple[int, np.ndarray]:
        """The width of a stored vector, and which of its dimensions the tables see."""
        return self._d, np.arange(self._d)

    def _options(self) -> dict[str, Any]:
        """The constructor's keyword arguments for an empty index like this one."""
        options = self._state.options
        return {
            "metric": self.metric_type,
            "recall": self.recall,
            "normalize": self._normalize,
            "n_tables": options.n_tables,
            "n_bits": options.n_bits,
            "n_probes": self.n_probes,
            "planes": options.planes,
            "seed": options.seed,
            "storage": self.storage,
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
        return int(self._state.store.metric)

    @property
    def is_trained(self) -> bool:
        """Always true: the index fits itself."""
        return True

    @property
    def normalize(self) -> bool:
        """Whether vectors and queries are scaled to unit length."""
        return self._normalize

    @property
    def storage(self) -> str:
        """How the vectors are stored: "float32", "float16" or "int8"."""
        return self._state.store.codec.name

    @property
    def stable_ids(self) -> bool:
        """Whether `add` gives ids that removal does not shift."""
        return self._stable_ids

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
        self._effort: Effort = effort_for(value)

    @property
    def n_probes(self) -> int | None:
        """A fixed number of buckets to probe for each table, which overrides `recall`."""
        return self._effort.n_probes

    @n_probes.setter
    def n_probes(self, value: int | None) -> None:
        self._effort = Effort(self.recall, _optional(value, "n_probes", MAX_PROBES))

    @property
    def _is_textbook(self) -> bool:
        """Whether the tables are those of textbook mode, to which `recall` does not apply."""
        return self._state.options.planes == "gaussian"

    def _no_nprobe(self, value: object = None) -> NoReturn:
        raise AttributeError("this index has no nprobe: set index.recall, for example to 0.95")

    nprobe = property(_no_nprobe, _no_nprobe)
