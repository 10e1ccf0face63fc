"""`IndexIDMap`, `IndexIDMap2` and `IndexPreTransform` around our indexes, which FAISS's C++ cannot call.

Each subclasses its namesake without calling its constructor. So it passes `isinstance`, and C++ code refuses
it with a `TypeError` rather than skipping our code.
"""

import base64
from collections.abc import Callable
from operator import attrgetter
from typing import Any, Self

import faiss
import numpy as np

from adapter.index.base import Index
from adapter.index.foreign import is_faiss_index, transforms
from adapter.index.id_map import IdMap
from adapter.integrations.index_io import clone_index
from adapter.validation import as_array, as_output, as_reconstructed, as_vectors, like


def forwarded(target: str, names: str) -> list[Any]:
    """Properties that read and set the attributes `names` of the attribute `target`."""

    def forward(name: str) -> property:
        return property(attrgetter(f"{target}.{name}"), lambda self, value: setattr(getattr(self, target), name, value))

    return [*map(forward, names.split())]


class Wrapper:
    """Hands FAISS's attributes and our settings on to `index`."""

    index: Any = None
    own_fields = False  # FAISS code sets it; Python frees the inner index
    d, ntotal, metric_type, is_trained, verbose = forwarded("index", "d ntotal metric_type is_trained verbose")
    recall, n_probes, metadata, normalize = forwarded("index", "recall n_probes metadata normalize")
    mask, rescore, planes, _is_textbook = forwarded("index", "mask rescore planes _is_textbook")

    def description(self) -> dict[str, str]:
        """All but `index`, as JSON values."""
        return {"class": type(self).__name__}

    @classmethod
    def around(cls, index: Any, description: dict[str, str]) -> Self:
        """The inverse of `description`."""
        wrapper = cls.__new__(cls)
        wrapper.index = index
        return wrapper

    def contents(self) -> tuple[Index, list[dict[str, str]]]:
        """The innermost index, holding any ids itself, and the descriptions of its wrappers from the inside out."""
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        return wrapped, self.contents()

    def __copy__(self) -> Self:
        return clone_index(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.index!r}>"


def _contents(inner: Any, wrapper: Wrapper) -> tuple[Index, list[dict[str, str]]]:
    index, descriptions = inner.contents() if isinstance(inner, Wrapper) else (inner, [])
    return index.with_own_ids() if isinstance(index, IdMap) else index, [*descriptions, wrapper.description()]


def _by_id(index: Any) -> Any:
    """The view of `index` that answers in ids, behind the same transforms."""
    if isinstance(index, IndexPreTransform):
        view = IndexPreTransform.__new__(IndexPreTransform)
        view.index, view._real = _by_id(index.index), index._real
        return view
    return index._by_id if isinstance(index, _IDMap) else IdMap(index)


class _IDMap(Wrapper):
    """As in FAISS, this answers in ids and `index` in positions."""

    _index: Any = None
    _by_id: Any = None
    train, add, add_with_ids, remove_ids, reset = forwarded("_by_id", "train add add_with_ids remove_ids reset")
    search, assign, range_search, candidates = forwarded("_by_id", "search assign range_search candidates")
    reconstruct, reconstruct_n, reconstruct_batch = forwarded("_by_id", "reconstruct reconstruct_n reconstruct_batch")
    search_and_reconstruct, ids, nbytes = forwarded("_by_id", "search_and_reconstruct ids nbytes")
    (_search_exactly,) = forwarded("_by_id", "_search_exactly")

    def __init__(self, index: Any) -> None:
        """Takes an empty index, or one that holds ids of its own, which move to the map."""
        if index.ntotal and not hasattr(index, "id_map"):
            raise RuntimeError(f"index must be empty on input, and has {index.ntotal:,} vectors")
        self.index = index

    @property
    def index(self) -> Any:
        return self._index

    @index.setter
    def index(self, index: Any) -> None:
        self._by_id, self._index = _by_id(index), index

    @property
    def id_map(self) -> Any:
        """A copy of the ids, for `faiss.vector_to_array`."""
        return self._by_id.id_map

    def contents(self) -> tuple[Index, list[dict[str, str]]]:
        return _contents(self._by_id, self)

    def check_compatible_for_merge(self, other: Any) -> None:
        self._by_id.check_compatible_for_merge(getattr(other, "_by_id", other))

    def merge_from(self, other: Any, add_id: int = 0) -> None:
        self._by_id.merge_from(getattr(other, "_by_id", other), add_id)

    def around_faiss(self, index: Any) -> Any:
        index.ntotal = 0  # FAISS wraps only an empty index
        real = faiss.IndexIDMap2(index)
        real.ntotal = index.ntotal = self.ntotal
        faiss.copy_array_to_vector(self.ids, real.id_map)
        real.construct_rev_map()
        return real


class IndexIDMap(_IDMap, faiss.IndexIDMap):  # type: ignore[misc, override]
    pass


class IndexIDMap2(_IDMap, faiss.IndexIDMap2):  # type: ignore[misc, override]
    pass


def _serialized_transforms(index: Any) -> bytes:
    writer = faiss.VectorIOWriter()
    for step in transforms(index):
        faiss.write_VectorTransform(step, writer)  # type: ignore[arg-type]
    return faiss.vector_to_array(writer.data).tobytes()


def _transforming(name: str) -> Callable[..., Any]:
    def method(self: "IndexPreTransform", x: Any, *arguments: Any, **options: Any) -> Any:
        return getattr(self.index, name)(self._forward(x), *arguments, **options)

    return method


class IndexPreTransform(Wrapper, faiss.IndexPreTransform):  # type: ignore[misc]
    """The transforms live in a real `faiss.IndexPreTransform` over an empty index."""

    _real: Any = None
    d = property(lambda self: self._real.d)
    chain = property(lambda self: self._real.chain)
    is_trained = property(lambda self: all(step.is_trained for step in transforms(self)))
    remove_ids, reset, ids, id_map, nbytes = forwarded("index", "remove_ids reset ids id_map nbytes")
    add, add_with_ids, search, assign, range_search, candidates = map(
        _transforming, ["add", "add_with_ids", "search", "assign", "range_search", "candidates"]
    )
    _search_exactly = _transforming("_search_exactly")

    def __init__(self, *arguments: Any) -> None:
        """Takes `(index)` or `(transform, index)`."""
        self.index = arguments[-1]
        self._real = faiss.IndexPreTransform(*arguments[:-1], faiss.IndexFlatL2(self.index.d))  # type: ignore[call-overload]

    def description(self) -> dict[str, str]:
        data = faiss.serialize_index(self._real).tobytes()
        return super().description() | {"faiss": base64.b64encode(data).decode()}

    @classmethod
    def around(cls, index: Any, description: dict[str, str]) -> Self:
        wrapper = super().around(index, description)
        wrapper._real = faiss.deserialize_index(np.frombuffer(base64.b64decode(description["faiss"]), np.uint8))
        if wrapper._real.index.d != index.d:
            raise ValueError("its transforms do not suit its index")
        return wrapper

    def contents(self) -> tuple[Index, list[dict[str, str]]]:
        return _contents(self.index, self)

    def check_compatible_for_merge(self, other: Any) -> None:
        other = faiss.downcast_index(other) if is_faiss_index(other) else other
        alike = isinstance(other, faiss.IndexPreTransform)
        if not alike or _serialized_transforms(other) != _serialized_transforms(self):
            raise RuntimeError(f"can only merge from an equal IndexPreTransform (see from_faiss), got {other!r}")
        self.index.check_compatible_for_merge(other.index)

    def merge_from(self, other: Any, add_id: int = 0) -> None:
        self.check_compatible_for_merge(other)
        if is_faiss_index(other):
            self.index.merge_from(faiss.downcast_index(other).index, add_id)  # type: ignore[attr-defined]
            other.reset()  # it keeps a count of its own
        else:
            self.index.merge_from(other.index, add_id)

    def around_faiss(self, index: Any) -> Any:
        own, real = faiss.deserialize_index(faiss.serialize_index(self._real)), faiss.IndexPreTransform(index)
        for step in reversed(transforms(own)):
            real.prepend_transform(step)
        real.referenced_objects.append(own)  # type: ignore[attr-defined]
        return real

    def prepend_transform(self, transform: Any) -> None:
        self._real.prepend_transform(transform)

    def train(self, x: Any) -> None:
        self._real.train(as_vectors(x, self.d))

    def _forward(self, x: Any) -> Any:
        rows = as_vectors(x, self.d)
        for step in transforms(self):
            rows = step.apply(rows)
        return like(x, rows)

    def _backward(self, stored: Any) -> np.ndarray:
        rows = as_array(stored, "x").reshape(-1, self.index.d)
        for step in reversed(transforms(self)):
            rows = step.reverse_transform(rows)
        return rows.reshape(*stored.shape[:-1], self.d)

    def reconstruct(self, key: Any, x: Any = None) -> Any:
        return as_reconstructed(key, self._backward(self.index.reconstruct(key)), x)

    def reconstruct_batch(self, key: Any, x: Any = None) -> Any:
        return as_output(key, x=(self._backward(self.index.reconstruct_batch(key)), x))[0]

    def reconstruct_n(self, n0: int = 0, ni: int = -1, x: Any = None) -> Any:
        return as_reconstructed(n0, self._backward(self.index.reconstruct_n(n0, ni)), x)

    def search_and_reconstruct(
        self, x: Any, k: int, D: Any = None, I: Any = None, R: Any = None, **options: Any
    ) -> tuple[Any, ...]:
        D, I, stored = self.index.search_and_reconstruct(self._forward(x), k, D, I, **options)
        return D, I, *as_output(x, R=(self._backward(stored), R))


CLASSES: dict[str, Any] = {cls.__name__: cls for cls in (IndexIDMap, IndexIDMap2, IndexPreTransform)}


def wrapped(index: Any, descriptions: list[dict[str, str]]) -> Any:
    """The inverse of `Wrapper.contents`."""
    for description in descriptions:
        index = CLASSES[description["class"]].around(index, description)
    return index
