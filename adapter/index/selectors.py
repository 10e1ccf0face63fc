"""Find the rows that a FAISS `IDSelector`, or a plain array of ids, picks: live, as ascending int32.

FAISS calls a selector once for each row. The common kinds are read directly instead, which for a range or an
array takes time only for the rows picked.
"""

import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from adapter.index.ids import Labels, Positions, flagged
from adapter.index.state import State
from adapter.validation import as_ids
from adapter.vectors.codecs import Codec
from adapter.vectors.metrics import Metric
from adapter.vectors.store import Store, live_flags, live_rows, store_of

T = TypeVar("T")

_LOGIC = {"IDSelectorAnd": np.logical_and, "IDSelectorOr": np.logical_or, "IDSelectorXOr": np.logical_xor}


class BatchCache:
    """What each `IDSelectorBatch` picks. It can be neither read nor changed, so it is asked once for each state."""

    def __init__(self) -> None:
        self._picked: weakref.WeakKeyDictionary[Any, tuple[object, Any]] = weakref.WeakKeyDictionary()

    def get(self, selector: Any, version: object, pick: Callable[[], T]) -> T:
        """`pick()`, or its last result if `selector` is a batch and `version` is the same."""
        if type(selector).__name__ != "IDSelectorBatch":
            return pick()
        kept = self._picked.get(selector)
        if kept is None or kept[0] != version:
            kept = self._picked[selector] = version, pick()
        return kept[1]


_batches = BatchCache()


def selector_of(params: Any) -> Any:
    """The selector of a `faiss.SearchParameters`, or None."""
    try:
        return params._sp_field_refs["sel"]  # `params.sel` has lost its class
    except (AttributeError, KeyError):
        if params is not None and not hasattr(params, "sel"):
            raise ValueError(
                f"params must be faiss.SearchParameters, got {type(params).__name__}; pass ids as allowed="
            ) from None
        if (selector := getattr(params, "sel", None)) is None:
            return None
        kept = getattr(params, "referenced_objects", ())  # where FAISS 1.12 keeps it
        return next((each for each in kept if hasattr(each, "is_member") and each.this == selector.this), selector)


def listed_ids(selector: Any) -> range | np.ndarray | None:
    """The ids that a filter picks from any index, or None if it has to be asked about those of each."""
    kind = type(selector).__name__
    if kind == "IDSelectorRange":
        return range(selector.imin, selector.imax)
    if kind == "IDSelectorArray":
        return _array(selector.ids, selector.n, np.int64)
    if type(selector) is range and selector.step == 1:
        return selector
    return None if hasattr(selector, "is_member") else as_ids(selector)


def contents_of(selector: Any) -> object:
    """A value that is equal for filters that pick the same ids, and that no change to one affects. None if unknown."""
    if (ids := listed_ids(selector)) is not None:
        return ids if isinstance(ids, range) else ("ids", ids.tobytes())
    if (kind := type(selector).__name__) == "IDSelectorBitmap":
        return "bitmap", _array(selector.bitmap, selector.n, np.uint8).tobytes()
    return weakref.ref(selector) if kind == "IDSelectorBatch" else None


def rows_in_both(state: State, first: Any, second: Any) -> np.ndarray:
    """The rows that two filters both pick."""
    return flagged(_flags(state.store, state.row_ids, first) & _flags(state.store, state.row_ids, second))


def selected_rows(state: State, selector: Any) -> np.ndarray:
    """The rows that one filter picks."""
    return _picked_rows(state.store, state.row_ids, selector)


def _picked_rows(store: Store, row_ids: Positions | Labels, selector: Any) -> np.ndarray:
    ids = listed_ids(selector)
    if isinstance(ids, range):
        return row_ids.rows_between(store, ids.start, ids.stop)
    if ids is not None:
        return row_ids.rows_among(store, ids)
    if (kind := type(selector).__name__) == "IDSelectorBitmap":
        return row_ids.rows_in_bitmap(store, _array(selector.bitmap, selector.n, np.uint8))
    if kind == "IDSelectorAll":
        return live_rows(store)
    if kind == "IDSelectorNot":
        return flagged(live_flags(store) ^ _flags(store, row_ids, _operand(selector, "sel")))
    if kind in _LOGIC:
        return flagged(_LOGIC[kind](*(_flags(store, row_ids, _operand(selector, side)) for side in ("lhs", "rhs"))))
    if kind != "IDSelectorBatch":
        return _asked_rows(store, row_ids, selector)
    # An id map and its inner index share a store, and name its rows differently.
    version = weakref.ref(store), weakref.ref(row_ids)
    return _batches.get(selector, version, lambda: _batch_rows(store, row_ids, selector))


def selected_places(selector: Any, ids: np.ndarray) -> np.ndarray:
    """The places in `ids` of those that a filter picks, ascending. No vectors are needed."""
    if not len(ids):
        return np.zeros(0, np.int32)
    store = store_of(np.zeros((len(ids), 0), np.uint8), 0, Codec.float32, Metric.L2)
    return _picked_rows(store, Labels(ids.copy()), selector)


def selected_ids(selector: Any, ids: np.ndarray) -> np.ndarray:
    """Those of `ids` that a filter picks, in their order."""
    return ids[selected_places(selector, ids)]


def _flags(store: Store, row_ids: Positions | Labels, selector: Any) -> np.ndarray:
    flags = np.zeros(len(store.data), bool)
    flags[_picked_rows(store, row_ids, selector)] = True
    return flags


def _array(pointer: Any, n: int, dtype: type) -> np.ndarray:
    import faiss

    return faiss.rev_swig_ptr(pointer, n) if n else np.zeros(0, dtype)


def _operand(selector: Any, name: str) -> Any:
    """A selector's operand, with its class if the object that was passed to the constructor is still it."""
    operand, (given, *_) = getattr(selector, name), getattr(selector, "referenced_objects", [()])
    return next((s for s in (given if isinstance(given, tuple) else [given]) if s.this == operand.this), operand)


def _holder() -> Any:
    """A FAISS index of single numbers. It is never searched, and `replace_faiss` leaves this metric alone."""
    import faiss

    return faiss.IndexFlat(1, faiss.METRIC_L1)


def _by_place(store: Store, row_ids: Positions | Labels, selector: Any) -> Any:
    """A selector that takes a place among the live rows, in place of an id."""
    import faiss

    if not isinstance(row_ids, Labels):
        return selector
    holder = faiss.IndexIDMap(_holder())
    faiss.copy_array_to_vector(row_ids.ids[live_flags(store)] if len(store.live) else row_ids.ids, holder.id_map)
    return faiss.IDSelectorTranslated(holder, selector)  # type: ignore[arg-type]


def _asked_rows(store: Store, row_ids: Positions | Labels, selector: Any) -> np.ndarray:
    """Have FAISS call any selector for every id, by removing the others from an index of row numbers."""
    import faiss

    holder = _holder()
    holder.add(live_rows(store).view(np.float32)[:, None])
    holder.remove_ids(faiss.IDSelectorNot(_by_place(store, row_ids, selector)))
    return faiss.vector_to_array(holder.codes).view(np.int32)


def _batch_rows(store: Store, row_ids: Positions | Labels, selector: Any) -> np.ndarray:
    """The same in half the time, by a range search of zeros. A selector that raised here would abort Python."""
    import faiss

    zeros, found = np.zeros(store.n_live + 1, np.float32), faiss.RangeSearchResult(1)
    pointer: Any = faiss.swig_ptr(zeros)
    faiss.range_search_inner_product(
        pointer, pointer, 1, 1, store.n_live, -1, found, _by_place(store, row_ids, selector)
    )
    places = _array(found.labels, int(_array(found.lims, 2, np.uint64)[1]), np.int64)
    return live_rows(store).take(places) if len(store.live) else places.astype(np.int32)
