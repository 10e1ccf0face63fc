"""Keep out of a file what memory still holds but the index does not: removed rows, and unused room."""

from dataclasses import replace

import numpy as np

from adapter.index.state import State
from adapter.kernels.simd import LANES
from adapter.storage.blocks import ROW_FIELD, field_words, occupancy, sign_bytes
from adapter.storage.container import Blank
from adapter.storage.parts import VECTORS
from adapter.tables.fitted import FittedTables
from adapter.tables.store import live_flags
from adapter.tables.textbook import TextbookTables


def _blank_rows(kept: np.ndarray, value: int = 0) -> Blank:
    def blank(rows: np.ndarray, first: int) -> np.ndarray:
        if not (some := kept[first : first + len(rows)]).all():
            rows = rows.copy()
            rows[~some] = value
        return rows

    return blank


def _blank_lanes(tables: FittedTables, live: np.ndarray) -> Blank:
    """A removed row keeps only its number. An unused lane, which an add may be filling, becomes zero."""
    filled, width, all_live = occupancy(tables.buckets)[1], tables.fit.frame.width, live.all()

    def blank(blocks: np.ndarray, first: int) -> np.ndarray:
        blocks = blocks.copy()
        words = field_words(blocks, width)
        kept = np.arange(LANES) < filled[first : first + len(blocks), None]
        rows = words[:, ROW_FIELD] * kept
        if not all_live:
            kept &= live[rows]
        some = np.flatnonzero(~kept.all(axis=1))
        sign_bytes(blocks, width)[some] *= kept[some, None]
        words[some] *= kept[some, None]
        words[:, ROW_FIELD] = rows
        return blocks

    return blank


def _without_codes(tables: TextbookTables, live: np.ndarray) -> TextbookTables:
    """Removed rows move to bucket 0."""
    codes = tables.codes * live[tables.rows]
    order = np.argsort(codes, kind="stable")
    codes, rows = (np.ascontiguousarray(np.take_along_axis(a, order, 1)) for a in (codes, tables.rows))
    return replace(tables, codes=codes, rows=rows, newest=tables.newest * live[rows.shape[1] :, None])


def blanked(state: State) -> tuple[State, dict[str, Blank]]:
    """The state to write, and what to do to its large arrays as they are written."""
    live, tables = live_flags(state.store), state.tables
    blanks = {VECTORS: _blank_rows(live), "ids": _blank_rows(live, -1)}
    if isinstance(tables, FittedTables):
        copied = np.append(live[: len(tables.buckets.homes)], False)  # the last copy is spare
        blanks["fitted.buckets.copies"] = _blank_rows(copied)
        blanks["fitted.buckets.blocks"] = _blank_lanes(tables, live)
    elif tables and state.ntotal < len(live):
        state = state._replace(tables=_without_codes(tables, live))
    return state, blanks
