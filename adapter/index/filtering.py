"""Turn a search's filter into rows, and remember the last few, so that one that is used again is ready at once."""

import weakref
from typing import Any

from adapter.index.selectors import contents_of, listed_ids, rows_in_both, selected_rows, selector_of
from adapter.index.state import State
from adapter.lsh.protocol import NO_FILTER, Filter
from adapter.vectors.store import Store

_REMEMBERED = 4  # filters for each store. One takes up to 12 bytes for each id that it allows.
_recent: weakref.WeakKeyDictionary[Store, tuple[tuple[object, Filter], ...]] = weakref.WeakKeyDictionary()


def filter_for(state: State, params: Any, allowed: Any) -> Filter:
    """The filter for the rows that both `params.sel` and `allowed` pick."""
    if params is None or (selector := selector_of(params)) is None:
        return NO_FILTER if allowed is None else _remembered(state, allowed)
    return _remembered(state, selector) if allowed is None else Filter(rows_in_both(state, selector, allowed))


def _remembered(state: State, selector: Any) -> Filter:
    ids = listed_ids(selector)
    selector = selector if ids is None else ids  # so that a list is converted once
    if (contents := contents_of(selector)) is None:
        return Filter(selected_rows(state, selector))
    # An id map and its inner index share a store, and name its rows differently.
    key, recent = (weakref.ref(state.row_ids), contents), _recent.get(state.store, ())
    for known, found in recent:
        if known == key:
            return found
    found = Filter(selected_rows(state, selector))
    _recent[state.store] = (key, found), *recent[: _REMEMBERED - 1]
    return found
