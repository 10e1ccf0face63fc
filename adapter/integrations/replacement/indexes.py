"""Each kind of replaced index, and how a FAISS index becomes one."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import faiss
import numpy as np

from adapter.index.foreign import faiss_contents
from adapter.index.selectors import selected_places, selector_of
from adapter.integrations.replacement.base import Replaced, readable, set_class, until_released
from adapter.integrations.replacement.follower import Follower, log
from adapter.integrations.wrappers import forwarded
from adapter.limits import MAX_D
from adapter.vectors.metrics import Metric

_PLACE_OF_IDS = {"search": 1, "search_and_reconstruct": 1, "range_search": 2}  # in each method's result
_LARGEST_MAPPED = 1 << 28  # bytes of mapped IVF lists that are copied; a program maps larger ones to save memory
_set_ntotal = vars(faiss.Index)["ntotal"].fset  # past FAISS's `__setattr__`, which takes a microsecond


class Choices(NamedTuple):
    """The arguments of `replace_faiss`."""

    eager: bool
    options: dict[str, Any]


class Holding(Replaced):
    """An index that is not an id map."""

    _holder: Any  # the FAISS index that holds the vectors, as a pointer that does not own it

    def _add(self, add: Callable[[], None], x: Any, ids: Any = None) -> None:
        self._follower.follow_add(add, x, ids)

    def _remove(self, remove: Callable[[], int], selector: Any, ids: np.ndarray | None = None) -> int:
        return self._follower.follow_removal(remove, selector, ids)

    @until_released
    def add(self, x: Any, *arguments: Any, **named: Any) -> None:
        self._add(partial(self._holder.add, x, *arguments, **named), x)

    @until_released
    def add_with_ids(self, x: Any, ids: Any, *arguments: Any, **named: Any) -> None:
        self._add(partial(self._holder.add_with_ids, x, ids, *arguments, **named), x, ids)

    @until_released
    def remove_ids(self, x: Any) -> int:
        return self._remove(partial(self._plain.remove_ids, x), x)


class _Flat(Holding):
    (code_size,) = readable("code_size")

    @until_released
    def reset(self) -> None:
        """The old rows stay until `add` overwrites them. After FAISS's own reset, it would first write zeros there."""
        self._follower.follow_rewrite(partial(_set_ntotal, self._holder, 0))

    def _completed(self) -> Any:
        real = self._plain
        if not real.ntotal and real.codes.size():
            real.reset()
        return real


class _IVF(Holding):
    nlist, code_size, by_residual, quantizer = readable("nlist code_size by_residual quantizer")
    nprobe, max_codes, parallel_mode, own_fields = forwarded("_plain", "nprobe max_codes parallel_mode own_fields")
    cp, clustering_index, quantizer_trains_alone = forwarded("_plain", "cp clustering_index quantizer_trains_alone")
    direct_map, make_direct_map = forwarded("_plain", "direct_map make_direct_map")
    set_direct_map_type, get_list_size = forwarded("_plain", "set_direct_map_type get_list_size")

    def _ours(self, name: str, x: Any, *arguments: Any, **named: Any) -> Any:
        if not self._follower.ntotal and not self.is_trained:
            raise ValueError("the index is not trained")
        return super()._ours(name, x, *arguments, **named)

    @until_released
    def update_vectors(self, keys: Any, x: Any) -> None:
        self._follower.follow_rewrite(partial(self._plain.update_vectors, keys, x))


class _Graph(faiss.HNSW):
    """`index.hnsw`. Its settings are free to use. Anything else needs the whole graph, and releases the index."""

    efSearch, efConstruction = forwarded("_graph", "efSearch efConstruction")
    check_relative_distance, search_bounded_queue = forwarded("_graph", "check_relative_distance search_bounded_queue")

    def __init__(self, index: Any) -> None:
        self._index, self._graph = index, index._plain.hnsw

    @property
    def this(self) -> Any:
        if isinstance(self._index, Replaced):
            self._index._released("its graph was read or changed")
        return self._graph.this


class _Linker(faiss.IndexHNSWFlat):
    """Subclasses are never replaced."""


class _HNSW(Holding):
    """Vectors go to the storage alone. They are linked into the graph only when FAISS is about to read it."""

    @property
    def hnsw(self) -> _Graph:
        return _Graph(self)

    def _add(self, add: Callable[[], None], x: Any, ids: Any = None) -> None:
        try:
            super()._add(add, x, ids)
        finally:
            _set_ntotal(self._plain, self._holder.ntotal)

    def _remove(self, remove: Callable[[], int], selector: Any, ids: np.ndarray | None = None) -> int:
        return remove()  # which FAISS refuses

    def _completed(self) -> Any:
        """The graph is built aside, so that searches can go on, and an interruption leaves no half of it."""
        real = self._plain
        with self._follower._lock:
            _set_ntotal(real, self._holder.ntotal)  # a signal's handler may get here during `_add`
            if (linked := real.hnsw.levels.size()) < real.ntotal:
                x, linker = faiss_contents(self._holder)[0], _Linker(real.d, 2, real.metric_type)
                linker.storage.add(x[:linked])
                linker.hnsw, linker.ntotal, linker.verbose = real.hnsw, linked, real.verbose
                linker.add(x[linked:])
                real.hnsw = linker.hnsw
        return real


class _IDMap(Replaced):
    """It shares the follower of `index`, and turns the positions that it finds into ids."""

    _inner: Holding
    _whole: Any  # the real inner index, as a pointer that does not own it
    id_map, own_fields = forwarded("_plain", "id_map own_fields")
    (add,) = forwarded("_plain", "add")  # which refuses

    @property
    def index(self) -> Holding:
        return self._inner

    @index.setter
    def index(self, index: Any) -> None:
        self._released("its index was set").index = index

    def _completed(self) -> Any:
        self._inner._completed()
        self._plain.index = self._whole  # a signal's handler may get here during `add_with_ids`
        return self._plain

    def _ids(self) -> np.ndarray:
        """A view of the ids."""
        id_map = self._plain.id_map
        return faiss.rev_swig_ptr(id_map.data(), count) if (count := id_map.size()) else np.zeros(0, np.int64)

    def _ours(self, name: str, x: Any, *arguments: Any, params: Any = None, **named: Any) -> Any:
        ids = self._ids()
        if len(ids) != self._inner.ntotal:
            raise ValueError("vectors were added to the inner index, or removed from it")
        if params is not None and (selector := selector_of(params)) is not None:
            by_place = isinstance(selector, faiss.IDSelectorTranslated)  # which FAISS does not translate again
            named["allowed"] = selector if by_place else selected_places(selector, ids)
        result = self._inner._ours(name, x, *arguments, **named)
        if len(ids):
            places = np.asarray(result[_PLACE_OF_IDS[name]])
            np.copyto(places, ids.take(places), where=places >= 0)
        return result

    @until_released
    def add_with_ids(self, x: Any, ids: Any, *arguments: Any, **named: Any) -> None:
        real = self._plain

        def add() -> None:
            try:
                real.index = self._inner._holder
                real.add_with_ids(x, ids, *arguments, **named)
            finally:
                real.index = self._whole

        self._inner._add(add, x)

    @until_released
    def remove_ids(self, x: Any) -> int:
        if isinstance(self._inner, _IVF):
            return self._released("an id map loses track of an IVF index's ids when some are removed").remove_ids(x)
        return self._inner._remove(partial(self._plain.remove_ids, x), x, self._ids())


CLASSES: dict[type, type] = {
    real: type(real.__name__, (ours, real), {"__module__": __name__})
    for ours, reals in {
        _Flat: (faiss.IndexFlat, faiss.IndexFlatIP, faiss.IndexFlatL2),
        _IVF: (faiss.IndexIVFFlat,),
        _HNSW: (faiss.IndexHNSWFlat,),
        _IDMap: (faiss.IndexIDMap, faiss.IndexIDMap2),
    }.items()
    for real in reals
}


def _holder_of(index: Any) -> Any:
    """The index that holds the vectors of `index` in a way that a follower can read, or None."""
    if index.metric_type not in set(Metric) or not 0 < index.d <= MAX_D:
        return None
    if isinstance(index, faiss.IndexIVF):
        lists = faiss.downcast_InvertedLists(index.invlists)  # type: ignore[arg-type]
        is_mapped = getattr(lists, "read_only", False) and not lists.filename  # type: ignore[attr-defined]
        is_small = index.ntotal * index.code_size <= _LARGEST_MAPPED
        is_readable = isinstance(lists, faiss.ArrayInvertedLists) or (is_mapped and is_small)
        return faiss.downcast_index(index) if is_readable else None
    holder = faiss.downcast_index(index.storage if isinstance(index, faiss.IndexHNSW) else index)
    return holder if type(holder) in CLASSES and holder.metric_type == index.metric_type else None


def _become(index: Any, **attributes: Any) -> Any:
    """Move the real index out of the object `index`, which becomes the replaced one."""
    real = object.__new__(type(index))
    vars(real).update(vars(index))
    set_class(index, CLASSES[type(index)])
    vars(index).clear()
    vars(index).update(attributes, _plain=real)
    index._family.add(index)
    log.info("Replaced %s", repr(index))
    return index


def replaced_around(id_map: Any, inner: Any) -> Any:
    """`id_map`, replaced in place if the index inside it, `inner`, has been."""
    if not isinstance(inner, Holding):
        return id_map
    return _become(id_map, _inner=inner, _whole=id_map.index, _follower=inner._follower, _family=inner._family)


def replaced(index: Any, choices: Choices) -> Any:
    """A new FAISS index, to which nothing else points, replaced in place if it is of a kind that we search."""
    if type(index) not in CLASSES:
        return index
    if isinstance(index, faiss.IndexIDMap):
        if isinstance(inner := faiss.downcast_index(index.index), faiss.IndexIDMap | None):
            return index
        inner.referenced_objects = [index.this]  # type: ignore[attr-defined]  # which owns it
        return replaced_around(index, replaced(inner, choices))
    if (holder := _holder_of(index)) is None:
        return index
    # A program that fills an IVF or HNSW index expects to wait for a build, and not for scans.
    follower = Follower(holder, *choices, expects_build=not (isinstance(index, faiss.IndexFlat) or index.ntotal))
    return _become(index, _holder=holder, _follower=follower, _family=weakref.WeakSet())
