"""Find the rows that a FAISS `IDSelector`, or a plain array of ids, picks."""

from typing import Any

import numpy as np

from adapter.index.state import State
from adapter.tables.store import live_rows
from adapter.validation import as_ids


def selected_rows(state: State, selector: Any) -> np.ndarray:
    """The live rows whose ids `selector` picks, ascending."""
    if hasattr(selector, "is_member"):
        selector = _members(selector, state.names.of_rows(live_rows(state.store).astype(np.int64)))
    return state.names.all_rows(state.store, as_ids(selector))


def _members(selector: Any, ids: np.ndarray) -> np.ndarray:
    """Have FAISS evaluate a selector in bulk, by removing the other ids from an index of no content."""
    import faiss

    holder = faiss.IndexIDMap(faiss.IndexFlatL2(1))
    holder.add_with_ids(np.zeros((len(ids), 1), np.float32), ids)
    holder.remove_ids(faiss.IDSelectorNot(selector))
    return faiss.vector_to_array(holder.id_map)
