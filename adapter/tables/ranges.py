"""Find every row that scores above a floor. Scores here are greater-is-better: an L2 distance is negated."""

from collections.abc import Iterator

import numpy as np

from adapter.kernels.exact import Store
from adapter.tables.fitted import FittedTables
from adapter.tables.recipe import Effort, Recipe
from adapter.tables.scratch import LONGEST_ANSWER
from adapter.tables.store import all_scores
from adapter.tables.textbook import TextbookTables

Hits = tuple[np.ndarray, np.ndarray, np.ndarray]  # for each hit: its query, its score and its row

_LENGTHS = (48, 384, LONGEST_ANSWER)  # of the answers tried in turn, until a query's hits fit in one
_FULL = 0.75  # an answer with more than this share of hits may have left some out
_PLACES = 1 << 20  # in the answers held at once


def exact_hits(
    store: Store, xq: np.ndarray, queries: np.ndarray, floor: float, rows: np.ndarray
) -> Iterator[Hits]:
    """The hits of `xq[queries]` among `rows`, which are live."""
    for first, scores in all_scores(store, xq[queries], rows) if len(rows) else ():
        places = np.flatnonzero(hit := scores > floor)
        counts = np.count_nonzero(hit, axis=1) if len(hit) > 1 else np.array([len(places)])
        columns = places - np.repeat(np.arange(len(hit)) * len(rows), counts)
        yield np.repeat(queries[first : first + len(hit)], counts), scores.take(places), rows.take(columns)


def textbook_hits(
    tables: TextbookTables, store: Store, recipe: Recipe, xq: np.ndarray, floor: float, effort: Effort
) -> Iterator[Hits]:
    for query, q in enumerate(xq):
        yield from exact_hits(
            store, xq, np.array([query]), floor, tables.candidates(store, recipe, q, effort)
        )


def fitted_hits(
    tables: FittedTables, store: Store, xq: np.ndarray, floor: float, effort: Effort
) -> tuple[list[Hits], np.ndarray]:
    """The hits that the sketches find, and the queries that have too many and need an exact scan."""
    hits, pending = [], np.arange(len(xq))
    for k in _LENGTHS:
        if not (len(pending) and (plan := tables.plan(k, effort, floor))):
            break
        unfinished = []
        for some in np.array_split(pending, -(-len(pending) * k // _PLACES)):
            D, I = np.empty((len(some), k), np.float32), np.empty((len(some), k), np.int64)
            tables.follow(plan, store, xq[some], D, I)
            scores = -D if store.l2 else D
            finished = (scores[:, int(_FULL * k)] <= floor) | (
                (I[:, int(_FULL * k)] < 0) & ~np.isnan(D[:, 0])
            )
            hit = (scores > floor) & (I >= 0) & finished[:, None]
            hits.append((np.repeat(some, hit.sum(axis=1)), scores[hit], I[hit]))
            unfinished.append(some[~finished])
        pending = np.concatenate(unfinished)
    return hits, pending


def gathered(hits: list[Hits], n: int) -> Hits:
    """FAISS's `lims` for `n` queries, and the scores and rows in that order."""
    nothing = np.zeros(0, np.int64), np.zeros(0, np.float32), np.zeros(0, np.int64)
    queries, scores, rows = map(np.concatenate, zip(nothing, *hits, strict=True))
    if (queries[1:] < queries[:-1]).any():
        order = np.argsort(queries, kind="stable")
        queries, scores, rows = queries[order], scores[order], rows[order]
    return queries.searchsorted(np.arange(n + 1)).astype(np.uint64), scores, rows
