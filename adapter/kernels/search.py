"""Search the fitted tables: probe in rounds until the doubt is low, then settle the finalists."""

from typing import Any

import numpy as np

from adapter.kernels.buckets import Buckets, Fit
from adapter.kernels.exact import Store, is_live, report, scorable
from adapter.kernels.jit import inline, kernel, step
from adapter.kernels.probe import closeness, doubt, enqueue, enqueue_best, guess_priorities
from adapter.kernels.query import MEASURED, SLACK, Plan, Search, Work, as_estimate, begin, measure
from adapter.kernels.record import view
from adapter.kernels.select import FIRST, key_row, key_score
from adapter.kernels.shortlist import (
    CAPACITY,
    estimate,
    estimator,
    mark_seen,
    propose_twins,
    refine,
    rescore,
    scan,
    settle,
)
from adapter.kernels.simd import I32, LANES, bits, load, lowest_bit, save
from adapter.kernels.sketch import ROWS

_FIRST_ROUND = 4  # buckets, beside the query's own
_GROWTH = 3  # each later round adds a third to the buckets probed
_SWEEP = 0.6  # once the probes amount to this share of a table, scanning the rest of one is quicker


@step
def _probe(search: Search, q: np.ndarray, first: int) -> None:
    """Scan the buckets queued since `first`."""
    scan(search, q, search.work.queue[first : search.work.n_probed])
    refine(search, q)


@step
def _sweep(search: Search, q: np.ndarray) -> None:
    """Probe all that is left of the first table."""
    first = search.work.n_probed
    for bucket in range(search.fit.first_table):
        if search.work.turns[bucket] >= MEASURED:
            enqueue(search, bucket)
    _probe(search, q, first)


@step
def _first_round(search: Search, q: np.ndarray) -> None:
    work, plan = search.work, search.plan
    for bucket in work.own:
        enqueue(search, bucket)
    if plan.stop > -np.inf:
        guess_priorities(search)
        more = min(plan.probes - work.n_probed, _FIRST_ROUND) if plan.probes else _FIRST_ROUND
        enqueue_best(search, more, more)
        work.closeness = closeness(search)
        far = min(max(2 - 2 * work.closeness / plan.closeness, 0), 1)
        work.margin = plan.near_margin + far * (plan.far_margin - plan.near_margin)
    _probe(search, q, 0)


@step
def _next_round(search: Search, q: np.ndarray) -> bool:
    """Probe more buckets. Return False if every row has now been scanned."""
    first, plan = search.work.n_probed, search.plan
    more = max(first // _GROWTH, _FIRST_ROUND)
    if first < plan.probes:
        more = min(3 * first, plan.probes - first)
        enqueue_best(search, more, more)
    elif plan.stop > -np.inf and first < _SWEEP * search.fit.first_table:
        enqueue_best(search, more, more + more // 4)
    if search.work.n_probed == first:
        _sweep(search, q)
        return False
    _probe(search, q, first)
    return True


@step
def _answer(search: Search, q: np.ndarray) -> None:
    """Fill `work.winners`. Follows `begin`."""
    work, plan, overflow = search.work, search.plan, len(search.fit.sizes)
    _first_round(search, q)
    while (work.n_probed < plan.probes or doubt(search) >= plan.stop) and _next_round(search, q):
        pass
    if search.buckets.counts[overflow]:
        propose_twins(search, overflow)
        enqueue(search, overflow)
        _probe(search, q, work.n_probed - 1)
    settle(search, q)
    count = 0
    for row in range(len(search.buckets.homes), len(search.store.data)):  # the few rows not hashed yet
        work.rescored[count] = row
        count += is_live(search.store, row)
    rescore(search, q, work.rescored[:count])


@inline
def _view(store: int, fit: int, buckets: int, plan: int, work: int) -> Search:
    return Search(
        view(Store, store), view(Fit, fit), view(Buckets, buckets), view(Plan, plan), view(Work, work)
    )


@kernel
def search_tables(
    store: int, fit: int, buckets: int, plan: int, work: int, xq: np.ndarray, D: np.ndarray, I: np.ndarray
) -> int:
    """Search for each query. Return how many got fewer than `k` rows, or -1 if one cannot be scored.

    A query for which every row has the same score gets NaN and no rows.
    """
    if not scorable(xq):
        return -1
    search, short = _view(store, fit, buckets, plan, work), 0
    for query in range(len(xq)):
        if begin(search, xq[query]):
            propose_twins(search, search.work.own[0])
            _answer(search, xq[query])
            report(search.store, search.work.winners, D[query], I[query])
        else:
            D[query], I[query] = np.nan, -1
        short += I[query, -1] < 0
    return short


@step
def _begin_without_twins(search: Search, q: np.ndarray) -> bool:
    if not begin(search, q):
        return False
    work, fresh = search.work, True
    propose_twins(search, work.own[0])
    for at in range(work.n_candidates):
        mark_seen(search, work.candidates[at])
    fresh, work.n_candidates = work.n_candidates < CAPACITY - LANES, 0
    return fresh


@step
def _margin_needed(search: Search, row: Any, limit: float) -> float:
    """The least margin with which the sketch of `row` in the first table reaches `limit`."""
    work, buckets = search.work, search.buckets
    bucket, found = buckets.homes[row, 0], 0
    block = buckets.starts[bucket] - 1
    while not found:
        block += 1
        found = bits(load(I32, buckets.blocks, (block, len(work.tables) // 2 + ROWS)) == row)
    measure(search, bucket)
    scores, errors = estimate(search, estimator(search), bucket, block, block)
    save(work.scores, 0, scores)
    save(work.scores, LANES, errors)
    lane = lowest_bit(found)
    return (limit - work.scores[lane] - work.measures[bucket, SLACK]) / work.scores[LANES + lane]


@kernel
def rehearse(
    store: int,
    fit: int,
    buckets: int,
    plans: tuple[int, int],
    work: int,
    xq: np.ndarray,
    stops: np.ndarray,
    margins: np.ndarray,
    closenesses: np.ndarray,
) -> None:
    """Use stored rows as queries, each leaving itself and its copies out.

    The first plan finds the true neighbours, and the second probes until it has met them all. For each
    neighbour, note the highest `stop` and the lowest margin that would have found it.
    """
    thorough, usual = _view(store, fit, buckets, plans[0], work), _view(store, fit, buckets, plans[1], work)
    state, homes, k = usual.work, usual.buckets.homes, stops.shape[1]
    truth = np.empty(k, np.int32)
    for query in range(len(xq)):
        q = xq[query]
        if not _begin_without_twins(thorough, q):
            continue
        _answer(thorough, q)
        if key_row(state.winners[FIRST + k - 1]) < 0:
            continue
        limit = as_estimate(state, key_score(state.winners[FIRST + k - 1]))
        for place in range(k):
            truth[place] = key_row(state.winners[FIRST + place])
            margins[query, place] = _margin_needed(thorough, truth[place], limit)
            stops[query, place] = np.inf
        _begin_without_twins(usual, q)
        _first_round(usual, q)
        lowest, missing, closenesses[query] = np.inf, True, state.closeness
        while missing:
            lowest, missing = min(lowest, doubt(usual)), False
            for place in range(k):
                met = False
                for bucket in homes[truth[place]]:
                    met |= state.turns[bucket] < MEASURED
                if not met:
                    stops[query, place], missing = lowest, True
            missing = missing and _next_round(usual, q)
