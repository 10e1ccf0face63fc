"""The hooks of `replace_faiss`: FAISS's constructors and loaders give replaced indexes, and its functions take them."""

from collections.abc import Callable
from typing import Any

import faiss

from adapter.files.replacing import replace_atomically
from adapter.index.foreign import is_faiss_index
from adapter.integrations.hooks import Hook, Patch, function_hooks, patches
from adapter.integrations.patching import accepting_hooks
from adapter.integrations.replacement.base import Replaced, completed, plain
from adapter.integrations.replacement.indexes import CLASSES, Choices, Holding, replaced, replaced_around


class Replacement(Patch):
    """The newest one that is in force decides the options of each new index."""

    def __init__(self, choices: Choices) -> None:
        self.choices = choices
        super().__init__([*accepting_hooks(), *_replacing_hooks()])


def _replaced(index: Any) -> Any:
    newest = next((patch for patch in patches[::-1] if isinstance(patch, Replacement)), None)
    return replaced(index, newest.choices) if newest else index


def _construct(original: Callable[..., Any], self: Any, *arguments: Any) -> None:
    original(self, *arguments)
    _replaced(self)


def _construct_id_map(original: Callable[..., Any], self: Any, *arguments: Any) -> None:
    if len(arguments) == 1 and isinstance(inner := arguments[0], Holding) and type(self) in CLASSES:
        original(self, inner._plain)
        replaced_around(self, inner)
    else:
        original(self, *arguments)


def _set_state(original: Callable[..., Any], self: Any, state: Any) -> None:
    """Unpickle what FAISS pickled."""
    original(self, state)
    _replaced(self)


def _index_factory(original: Callable[..., Any], *arguments: Any) -> Any:
    return _replaced(original(*arguments))


def _read_index(original: Callable[..., Any], *arguments: Any) -> Any:
    return _replaced(original(*arguments))


def _write_index(original: Callable[..., Any], index: Any, file: Any, *flags: int) -> None:
    if not (is_faiss_index(index := completed(index)) and isinstance(file, str)):
        return original(index, file, *flags)
    try:
        with replace_atomically(file) as opened:
            return original(index, faiss.PyCallbackIOWriter(opened.write), *flags)  # type: ignore[attr-defined]
    except (OSError, ValueError) as error:
        raise RuntimeError(f"could not write {file}: {error}") from error  # the class that FAISS raises


def _clone_index(original: Callable[..., Any], index: Any) -> Any:
    return _replaced(original(completed(index)))


def _downcast_index(original: Callable[..., Any], index: Any) -> Any:
    return index if isinstance(index, Replaced) else original(index)


def _extract_index_ivf(original: Callable[..., Any], index: Any) -> Any:
    found = original(plain(index))
    return getattr(index, "index", index) if found is not None and isinstance(index, Replaced) else found


def _tune(original: Callable[..., Any], self: Any, index: Any, *arguments: Any) -> Any:
    return original(self, plain(index), *arguments)


def _replacing_hooks() -> list[Hook]:
    hooks = function_hooks(_index_factory, _read_index, _write_index, _clone_index, _downcast_index, _extract_index_ivf)
    hooks.append(hooks[-1]._replace(name="try_extract_index_ivf"))
    for name in "initialize", "set_index_parameter", "set_index_parameters":
        hooks.append(Hook(faiss.ParameterSpace, name, _tune))
    for cls in CLASSES:
        hooks.append(Hook(cls, "__init__", _construct_id_map if issubclass(cls, faiss.IndexIDMap) else _construct))
        hooks.append(Hook(cls, "__setstate__", _set_state))
    return hooks
