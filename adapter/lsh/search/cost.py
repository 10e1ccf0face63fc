"""Count work, so that plans are chosen without a clock and results repeat. The unit is one cache line that is read."""

from typing import Any

import numpy as np

from adapter.compiler.jit import inline
from adapter.compiler.simd import LANES, LINE
from adapter.lsh.search.state import Search
from adapter.vectors.store import Store

QUERY_WORK = 1000  # to project a query and choose its first buckets
_JUMP = 4  # what going to a scattered row costs, beyond its own lines
# An exact scan shares each row among the queries of a batch, and is then bound by arithmetic:
_PRODUCTS_A_LINE = 8  # it multiplies this many vectors of 16 values in the time that a line is read,
_PAIR = 0.5  # and takes this long to finish a score.
_SURE = 1 / 32  # of an exact scan's work is spent on probing before a forecast is trusted


def exact_work(store: Store, n_rows: float) -> float:
    """What an exact scan of so many rows costs for each query of a batch. The batch has no say in any choice."""
    return n_rows * (-(-store.d // LANES) / _PRODUCTS_A_LINE + _PAIR)


@inline
def _in_order(array: np.ndarray, rows: Any) -> float:
    return rows * array.shape[1] / LINE


@inline
def _scattered(array: np.ndarray, rows: Any) -> float:
    return rows * (array.shape[1] / LINE + _JUMP)


@inline
def probing_work(search: Search) -> float:
    ranked = _in_order(search.stages.hasher.centroids, search.scratch.ranking.n_panels)
    return ranked + _in_order(search.stages.buckets.blocks, search.scratch.scan.n_blocks)


@inline
def refining_work(search: Search) -> float:
    """That of the rows that have been refined, and of those that wait."""
    shortlist, codes = search.scratch.shortlist, search.stages.buckets.codes
    if not len(codes):
        return _scattered(search.store.data, shortlist.n_seen + shortlist.n_candidates)
    rescored = shortlist.n_rescored + shortlist.n_finalists + shortlist.pass_rate * shortlist.n_candidates
    return _scattered(codes, shortlist.n_seen + shortlist.n_candidates) + _scattered(search.store.data, rescored)


@inline
def is_hopeless(search: Search, growth: float) -> bool:
    """Whether an exact scan would be quicker than going on until the probes have grown by this factor."""
    probing, budget = probing_work(search), search.plan.budget
    # Later buckets offer fewer candidates, unless the sketches rule out next to nothing.
    waiting = search.scratch.shortlist.n_candidates / max(LANES * search.scratch.scan.n_blocks, 1)
    forecast = probing * (growth - 1) + refining_work(search) * (1 + (growth - 1) * waiting)
    return probing > _SURE * budget and forecast > budget
