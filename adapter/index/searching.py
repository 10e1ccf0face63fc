"""Choose, for a search of one state, between the tables and an exact scan. Results name rows, not ids."""

import numpy as np

from adapter.index.kernels import set_bits
from adapter.index.state import State
from adapter.kernels.exact import Store, scorable
from adapter.tables import ranges
from adapter.tables.fitted import FittedTables
from adapter.tables.recipe import Effort, Recipe
from adapter.tables.store import changed, live_rows, padding, search_exactly
from adapter.tables.textbook import TextbookTables

_FEW_ALLOWED = 1 / 16  # when a filter allows less than this share of the rows, scoring them all is quicker


def _is_exact(state: State, allowed: np.ndarray) -> bool:
    return state.tables is None or len(allowed) <= _FEW_ALLOWED * state.ntotal


def _only(store: Store, rows: np.ndarray) -> Store:
    """The same vectors, with only `rows` live: a view for one search."""
    set_bits(rows, live := np.zeros(-(-len(store.data) // 8), np.uint8))
    return changed(store, store.data, live)


def search_among(
    state: State,
    recipe: Recipe,
    xq: np.ndarray,
    D: np.ndarray,
    I: np.ndarray,
    effort: Effort,
    allowed: np.ndarray,
) -> bool:
    """Fill `D` and `I` from the `allowed` rows. Return False if a query cannot be scored."""
    if not len(allowed):
        D[:], I[:] = padding(state.store), -1
        return scorable(xq)
    if state.tables is None or _is_exact(state, allowed) or len(allowed) < I.shape[1]:
        return search_exactly(state.store, xq, D, I, allowed)
    return state.tables.search(_only(state.store, allowed), recipe, xq, D, I, effort._replace(filtered=True))


def search_range(
    state: State, recipe: Recipe, xq: np.ndarray, radius: float, effort: Effort, allowed: np.ndarray | None
) -> ranges.Hits:
    """FAISS's `(lims, D, I)` for the rows, of `allowed` if given, that score better than `radius`."""
    store, tables, pending = state.store, state.tables, np.arange(len(xq))
    floor = -radius if store.l2 else radius
    hits: list[ranges.Hits] = []
    if allowed is None or not _is_exact(state, allowed):
        view = store if allowed is None else _only(store, allowed)
        if isinstance(tables, TextbookTables):
            hits, pending = list(ranges.textbook_hits(tables, view, recipe, xq, floor, effort)), pending[:0]
        elif isinstance(tables, FittedTables):
            hits, pending = ranges.fitted_hits(tables, view, xq, floor, effort._replace(filtered=True))
    if len(pending):
        rows = live_rows(store) if allowed is None else allowed
        hits += ranges.exact_hits(store, xq, pending, floor, rows)
    lims, scores, rows = ranges.gathered(hits, len(xq))
    return lims, 0 - scores if store.l2 else scores, rows
