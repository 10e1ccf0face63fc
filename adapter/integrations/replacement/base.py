"""What every index from `replace_faiss` does. FAISS holds its vectors and ids, and a `Follower` searches them.

It subclasses its namesake, and keeps the real index in `_plain`. FAISS's C++ can reach an object only through its
`this`. Here that is a property, which *releases* the index: it turns into the real one for good. So a method or an
attribute that our classes do not list, or a call that takes the index, can never make a change that the tables miss.
"""

import functools
import sys
import weakref
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import faiss
import numpy as np

from adapter.integrations.replacement.follower import Follower, UnscorableVectors, log
from adapter.integrations.wrappers import forwarded
from adapter.validation import as_array, is_tensor
from adapter.vectors.metrics import Metric

set_class = vars(object)["__class__"].__set__  # past the property of that name


def readable(names: str) -> list[Any]:
    """Properties that read attributes of the real index. Setting one releases the index."""

    def read(name: str) -> property:
        def write(self: Any, value: Any) -> None:
            setattr(self._released(f"its {name} was set"), name, value)

        return property(attrgetter(f"_plain.{name}"), write)

    return [*map(read, names.split())]


def until_released(method: Callable[..., Any]) -> Any:
    """For a method that must be FAISS's after a release, even if the program has kept it, as in `add = index.add`."""

    @functools.wraps(method)
    def call(self: Any, *arguments: Any, **named: Any) -> Any:
        try:
            if isinstance(self, Replaced):
                return method(self, *arguments, **named)
        except AttributeError:
            if isinstance(self, Replaced):  # or else another thread has just released it
                raise
        return getattr(self, method.__name__)(*arguments, **named)

    call.__doc__ = getattr(faiss.IndexIVF, method.__name__).__doc__
    return call


def plain(index: Any) -> Any:
    """The real index, if `index` is a replaced one, for a call that neither changes its vectors nor reads its graph."""
    return index._plain if isinstance(index, Replaced) else index


def completed(index: Any) -> Any:
    """The same, for a call that may read its graph."""
    return index._completed() if isinstance(index, Replaced) else index


class Replaced:
    """What every replaced index does."""

    _plain: Any
    _follower: Follower
    _family: "weakref.WeakSet[Replaced]"  # an index and the id maps around it, which are released together

    d, ntotal, metric_type, metric_arg = readable("d ntotal metric_type metric_arg")
    is_trained, verbose, train = forwarded("_plain", "is_trained verbose train")
    reconstruct, reconstruct_n, reconstruct_batch = forwarded("_plain", "reconstruct reconstruct_n reconstruct_batch")
    sa_code_size, sa_encode, sa_decode = forwarded("_plain", "sa_code_size sa_encode sa_decode")
    (recall,) = forwarded("_follower", "recall")

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """FAISS's own class, with which `faiss.contrib` and other programs compare it."""
        return type(self._plain)

    @property
    def this(self) -> Any:
        return self._released("other FAISS code has taken it, or its memory").this

    def _completed(self) -> Any:
        """The real index, with any work that was put off done."""
        return self._plain

    def _released(self, reason: str) -> Any:
        real = self._completed()
        log.info("Left %s to FAISS from now on: %s", repr(self), reason)
        for member in list(self._family):
            vars(member).update(vars(member._plain))
            set_class(member, type(member._plain))
        self._follower.forget()
        return real

    def _ours(self, name: str, x: Any, *arguments: Any, **named: Any) -> Any:
        """The result of one of our search methods."""
        self._follower.prepare(len(x))
        return getattr(self._follower, name)(x, *arguments, **named)

    def _answer(self, name: str, x: Any, *arguments: Any, **named: Any) -> Any:
        """Input that we refuse goes to FAISS, so that the program gets the answer or the error that it got before."""
        if type(x) is not np.ndarray and is_tensor(x) and "faiss.contrib.torch_utils" not in sys.modules:
            x = as_array(x, "x")  # FAISS then answers in arrays
        try:
            if "numeric_type" not in named:
                result = self._ours(name, x, *arguments, **named)
                if isinstance(self, Replaced):  # or else another thread has made the follower forget its vectors
                    return result
        except UnscorableVectors:
            self._released("it holds NaN or infinity")
        except ValueError:
            pass
        return getattr(completed(self), name)(x, *arguments, **named)

    @until_released
    def search(self, x: Any, k: int, *arguments: Any, **named: Any) -> Any:
        return self._answer("search", x, k, *arguments, **named)

    @until_released
    def search_and_reconstruct(self, x: Any, k: int, *arguments: Any, **named: Any) -> Any:
        return self._answer("search_and_reconstruct", x, k, *arguments, **named)

    @until_released
    def range_search(self, x: Any, thresh: float, **named: Any) -> Any:
        return self._answer("range_search", x, thresh, **named)

    def assign(self, x: Any, k: int, labels: Any = None) -> Any:
        return self.search(x, k, I=labels)[1]

    @until_released
    def reset(self) -> None:
        self._follower.follow_rewrite(self._plain.reset)

    def check_compatible_for_merge(self, otherIndex: Any) -> None:
        self._plain.check_compatible_for_merge(plain(otherIndex))

    @until_released
    def merge_from(self, otherIndex: Any, add_id: int = 0) -> None:
        if isinstance(otherIndex, Replaced):
            otherIndex._follower.forget()
        self._follower.follow_rewrite(functools.partial(self._plain.merge_from, plain(otherIndex), add_id))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle that needs only FAISS."""
        return faiss.deserialize_index, (faiss.serialize_index(self),)  # type: ignore[arg-type]

    def __repr__(self) -> str:
        metric = Metric(self.metric_type).name
        return f"<faiss.{type(self).__name__} d={self.d} ntotal={self.ntotal} METRIC_{metric} recall={self.recall}>"
