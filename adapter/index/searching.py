"""Choose, for a search of one state, between the tables and an exact scan. Results name rows, not ids."""

import numpy as np

from adapter.index import ranges
from adapter.index.state import State
from adapter.kernels.exact import Store, scorable
from adapter.kernels.filters import set_bits
from adapter.tables.recipe import Effort, Recipe
from adapter.tables.store import changed, live_rows, padding, search_exactly
from adapter.tables.textbook import TextbookTables

# Scanning the sketches costs as much as scoring this share of the rows, and then this many values.
# The batch has no say in the choice, so that it has none in the results.
_SWEEP_SHARE = 1 / 16
_SWEEP_VALUES = 700_000
_ROW_VALUES = 32  # what a row costs beyond its values


def _is_exact(state: State, allowed: np.ndarray) -> bool:
    return len(allowed) <= _SWEEP_SHARE * state.ntotal + _SWEEP_VALUES / (state.store.d + _ROW_VALUES)


def _only(store: Store, rows: np.ndarray) -> Store:
    """The same vectors, with only `rows` live: a view for one search."""
    set_bits(rows, live := np.zeros(-(-len(store.data) // 8), np.uint8))
    return changed(store, store.data, live)


def search_among(
    state: State, recipe: Recipe, xq: np.ndarray, D: np.ndarray, I: np.ndarray, effort: Effort, allowed: np.ndarray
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
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """FAISS's `(lims, D, I)` for the rows, of `allowed` if given, that score better than `radius`."""
    store, tables, pending = state.store, state.tables, np.arange(len(xq))
    floor = -radius if store.l2 else radius
    hits: list[ranges.Hits] = []
    if tables and (allowed is None or not _is_exact(state, allowed)):
        view = store if allowed is None else _only(store, allowed)
        if isinstance(tables, TextbookTables):
            for query in pending:
                rows = tables.candidates(view, recipe, xq[query], effort)
                hits += ranges.exact_hits(store, xq, pending[query, None], floor, rows)
            pending = pending[:0]
        elif tables.suits(1, effort):
            hits, pending = ranges.fitted_hits(tables, view, xq, floor, effort._replace(filtered=True), allowed)
    if len(pending):
        hits += ranges.exact_hits(store, xq, pending, floor, live_rows(store) if allowed is None else allowed)
    return ranges.gathered(hits, len(xq), store.l2)
