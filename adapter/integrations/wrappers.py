"""`IndexIDMap`, `IndexIDMap2` and `IndexPreTransform` around our indexes, which FAISS's C++ cannot call.

Each subclasses its namesake without calling its constructor. So it passes `isinstance`, and C++ code refuses
it with a `TypeError` rather than skipping our code.
"""

import base64
from collections.abc import Callable
from typing import Any, Self

import faiss
import numpy as np

from adapter.index.base import Index
from adapter.storage import clone_index
from adapter.validation import as_output, as_vectors, like


def _of_inner(name: str) -> Any:
    return property(lambda self: getattr(self.index, name), lambda self, value: setattr(self.index, name, value))


class Wrapper:
    """Hands FAISS's methods and our settings on to `index`."""

    index: Any = None
    d, ntotal, metric_type, is_trained, verbose = map(
        _of_inner, ["d", "ntotal", "metric_type", "is_trained", "verbose"]
    )
    recall, n_probes, metadata = map(_of_inner, ["recall", "n_probes", "metadata"])
    train, add, add_with_ids, remove_ids, reset = map(
        _of_inner, ["train", "add", "add_with_ids", "remove_ids", "reset"]
    )
    search, assign, range_search, search_and_reconstruct = map(
        _of_inner, ["search", "assign", "range_search", "search_and_reconstruct"]
    )
    reconstruct, reconstruct_n, reconstruct_batch = map(
        _of_inner, ["reconstruct", "reconstruct_n", "reconstruct_batch"]
    )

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
        """The innermost index, and the descriptions of its wrappers from the inside out."""
        index, descriptions = self.index.contents() if isinstance(self.index, Wrapper) else (self.index, [])
        return index, [*descriptions, self.description()]

    def check_compatible_for_merge(self, other: Any) -> None:
        if not isinstance(other, Wrapper) or other.description() != self.description():
            raise RuntimeError(f"can only merge from an equal {type(self).__name__}, got {other!r}")
        self.index.check_compatible_for_merge(other.index)

    def merge_from(self, other: Any, add_id: int = 0) -> None:
        self.check_compatible_for_merge(other)
        self.index.merge_from(other.index, add_id)

    def __reduce__(self) -> tuple[Any, ...]:
        return wrapped, self.contents()

    def __copy__(self) -> Self:
        return clone_index(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.index!r}>"


class _IDMap(Wrapper):
    """Our indexes keep ids themselves, so this only forbids `add`."""

    def __init__(self, index: Any) -> None:
        if index.ntotal:
            raise RuntimeError(f"index must be empty on input, and has {index.ntotal:,} vectors")
        self.index = index

    def add(self, x: Any) -> None:
        raise RuntimeError(f"add does not make sense with {type(self).__name__}: use add_with_ids")

    @property
    def id_map(self) -> Any:
        """A copy of the ids, for `faiss.vector_to_array`."""
        faiss.copy_array_to_vector(self.contents()[0]._ids(), ids := faiss.Int64Vector())
        return ids

    def around_faiss(self, index: Any) -> Any:
        return index if index.ntotal else faiss.IndexIDMap2(index)


class IndexIDMap(_IDMap, faiss.IndexIDMap):  # type: ignore[misc, override]
    pass


class IndexIDMap2(_IDMap, faiss.IndexIDMap2):  # type: ignore[misc, override]
    pass


def transforms(index: Any) -> list[Any]:
    """The steps of an `IndexPreTransform`, which it owns."""
    return [faiss.downcast_VectorTransform(index.chain.at(at)) for at in range(index.chain.size())]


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
    add, add_with_ids, search, assign, range_search = map(
        _transforming, ["add", "add_with_ids", "search", "assign", "range_search"]
    )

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

    def _backward(self, stored: Any, out: Any) -> Any:
        rows = np.asarray(stored).reshape(-1, self.index.d)
        for step in reversed(transforms(self)):
            rows = step.reverse_transform(rows)
        return as_output(stored, x=(rows.reshape(*stored.shape[:-1], self.d), out))[0]

    def reconstruct(self, key: Any, x: Any = None) -> Any:
        return self._backward(self.index.reconstruct(key), x)

    def reconstruct_batch(self, key: Any, x: Any = None) -> Any:
        return self._backward(self.index.reconstruct_batch(key), x)

    def reconstruct_n(self, n0: int = 0, ni: int = -1, x: Any = None) -> Any:
        return self._backward(self.index.reconstruct_n(n0, ni), x)

    def search_and_reconstruct(self, x: Any, k: int, *, R: Any = None, **options: Any) -> tuple[Any, ...]:
        D, I, stored = self.index.search_and_reconstruct(self._forward(x), k, **options)
        return D, I, self._backward(stored, R)


CLASSES: dict[str, Any] = {cls.__name__: cls for cls in (IndexIDMap, IndexIDMap2, IndexPreTransform)}


def wrapped(index: Any, descriptions: list[dict[str, str]]) -> Any:
    """The inverse of `Wrapper.contents`."""
    for description in descriptions:
        index = CLASSES[description["class"]].around(index, description)
    return index
