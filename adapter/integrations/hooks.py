"""Put our functions in front of FAISS's, and take them away again."""

import functools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, Self


class Hook(NamedTuple):
    """`function` is called in place of `owner.name`, with the original as its first argument."""

    owner: Any
    name: str
    function: Callable[..., Any]


_lock = threading.Lock()
_originals: dict[Hook, Any] = {}  # in the order of installing
patches: list["Patch"] = []  # those in force, oldest first


def function_hooks(*functions: Callable[..., Any]) -> list[Hook]:
    """Hooks for the FAISS functions that are named like `functions`, without the leading underscore.

    They go on FAISS's extension module, where its Python functions look at each call. So they also apply to a
    function that was taken earlier with `from faiss import ...`.
    """
    import faiss

    extension = faiss.Index.__swig_destroy__.__self__  # type: ignore[attr-defined]
    return [Hook(extension, function.__name__[1:], function) for function in functions]


def _install(hook: Hook) -> None:
    owner, name, function = hook
    _originals[hook] = original = getattr(owner, name)
    setattr(owner, name, functools.wraps(original)(lambda *given, **named: function(original, *given, **named)))


class Patch:
    """Hooks stay in place until every `Patch` is undone."""

    def __init__(self, hooks: list[Hook]) -> None:
        with _lock:
            for hook in hooks:
                if hook not in _originals:
                    _install(hook)
            patches.append(self)

    def undo(self) -> None:
        """End this patch. Indexes that were wrapped or replaced meanwhile keep working."""
        with _lock:
            if self in patches:
                patches.remove(self)
            while _originals and not patches:
                (owner, name, _), original = _originals.popitem()
                setattr(owner, name, original)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.undo()
