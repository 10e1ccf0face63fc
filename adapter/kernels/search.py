"""Search the fitted tables: probe in rounds until the doubt is low, then settle the finalists."""

from typing import Any

import numpy as np

from adapter.kernels.buckets import Buckets, Fit
from adapter.kernels.estimate import BLIND_MARGIN, estimate, estimator, measure
from adapter.kernels.exact import Store, is_live, report, scorable
from adapter.kernels.frame import HIDDEN_LENGTH, LENGTH
from adapter.kernels.jit import inline, kernel, step
from adapter.kernels.probe import MOST_SORTED, closeness, doubt, enqueue, enqueue_best, rank_buckets
from adapter.kernels.query import UNQUEUED, Plan, Search, Work, as_estimate, begin
from adapter.kernels.record import view
from adapter.kernels.scan import fetch_bucket, propose_twins, scan
from adapter.kernels.select import FIRST, key_row, key_score
from adapter.kernels.shortlist import CAPACITY, mark_seen, refine, rescore, set_limit, settle
from adapter.kernels.simd import I32, LANES, bits, load, lowest_bit, save
from adapter.kernels.sketch import ROWS, sum_entries

_FIRST_ROUND = 4  # buckets, beside the query's own
_FIRST_SORTED = 64
_GROWTH = 3  # each later round adds a third to the buckets probed
_NEAR, _FAR = 0.8, 0.45  # between these shares of a typical closeness, the margin grows to the far one
_SWEEP = 0.6  # once the probes amount to this share of a table, scanning the rest of one is quicker


@step
def _probe(search: Search, q: np.ndarray, more: int) -> None:
    """Probe the next `more` buckets, or all that are left."""
    work = search.work
    end = work.n_probed + more
    while work.n_queued < end and enqueue_best(search, min(4 * work.n_queued, MOST_SORTED)):
        pass
    scan(search, q, min(end, work.n_queued))


@step
def _sweep(search: Search, q: np.ndarray) -> None:
    """Drop the queue, and probe all that is left of the first table."""
    work = search.work
    for bucket in work.queue[work.n_probed : work.n_queued]:
        work.turns[bucket] = UNQUEUED
    work.n_queued = work.n_probed
    for bucket in range(search.fit.first_table):
        if work.turns[bucket] == UNQUEUED:
            enqueue(search, bucket)
    scan(search, q, work.n_queued)


@inline
def _margin(search: Search) -> float:
    work, plan, frame = search.work, search.plan, search.fit.frame
    far = min(max((_NEAR - work.closeness / plan.closeness) / (_NEAR - _FAR), 0), 1)
    margin = plan.near_margin + far * (plan.far_margin - plan.near_margin)
    if work.facts[HIDDEN_LENGTH]:  # a random query has as much in each visible dimension as in each hidden one
        visible = (work.facts[LENGTH] / work.facts[HIDDEN_LENGTH]) ** 2 * frame.hidden / frame.width
        margin += BLIND_MARGIN * max(1 - 2 * visible, 0)
    return margin


@step
def _first_round(search: Search, q: np.ndarray) -> None:
    work, plan = search.work, search.plan
    for bucket in work.own:
        fetch_bucket(search, bucket)
    rank_buckets(search)
    enqueue(search, len(search.fit.sizes))
    for bucket in work.own:
        enqueue(search, bucket)
    first = work.n_queued + _FIRST_ROUND + min(plan.k // 12, _FIRST_SORTED // 4)
    enqueue_best(search, _FIRST_SORTED)
    work.closeness = closeness(search)
    work.margin = _margin(search)
    _probe(search, q, min(first, plan.probes or first))
    set_limit(search, q)


@step
def _next_round(search: Search, q: np.ndarray) -> bool:
    """Probe more buckets. Return False if every row has now been scanned."""
    probed, plan = search.work.n_probed, search.plan
    if probed < plan.probes:
        _probe(search, q, min(3 * probed, plan.probes - probed))
    elif plan.stop > -np.inf and probed < _SWEEP * search.fit.first_table:
        _probe(search, q, max(probed // _GROWTH, _FIRST_ROUND))
    if search.work.n_probed > probed:
        return True
    _sweep(search, q)
    return False


@step
def _answer(search: Search, q: np.ndarray) -> None:
    """Fill `work.winners`. Follows `begin`."""
    work, plan = search.work, search.plan
    propose_twins(search, work.own[0], work.own_word)
    propose_twins(search, len(search.fit.sizes), work.overflow_word)
    _first_round(search, q)
    while (work.n_probed < plan.probes or doubt(search) >= plan.stop) and _next_round(search, q):
        pass
    refine(search, q)
    settle(search, q)
    count = 0
    for row in range(len(search.buckets.homes), len(search.store.data)):  # the few rows not hashed yet
        work.rescored[count] = row
        count += is_live(search.store, row)
    rescore(search, q, work.rescored[:count])
    work.queue[work.n_probed] = -1  # tells Python where the probed buckets end


@inline
def _view(store: int, fit: int, buckets: int, plan: int, work: int) -> Search:
    return Search(view(Store, store), view(Fit, fit), view(Buckets, buckets), view(Plan, plan), view(Work, work))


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
    work = search.work
    propose_twins(search, work.own[0], work.own_word)
    for at in range(work.n_candidates):
        mark_seen(search, work.candidates[at])
    fresh, work.n_candidates = work.n_candidates < CAPACITY, 0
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
    measure(search, bucket, work.measures[0])
    entries = sum_entries(buckets.blocks, block, work.tables, block)
    scores, errors = estimate(search, estimator(search), work.measures[0], block, entries)
    save(work.scores, 0, scores)
    save(work.scores, LANES, errors)
    lane = lowest_bit(found)
    return (limit - work.scores[lane]) / work.scores[LANES + lane]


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
    notes: np.ndarray,
) -> None:
    """Use stored rows as queries, each leaving itself and its copies out.

    The first plan finds the true neighbours, and the second probes until it has met them all. For each
    neighbour, note the highest `stop` and the lowest margin that would have found it. `notes` gets each
    query's closeness, and its probes as a share of those after which a whole table is scanned.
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
        state.limit = np.inf  # no candidates are needed
        lowest, missing, notes[query, 0] = np.inf, True, state.closeness
        while missing:
            lowest, missing = min(lowest, doubt(usual)), False
            for place in range(k):
                met = False
                for bucket in homes[truth[place]]:
                    met |= state.turns[bucket] < state.n_probed
                if not met:
                    stops[query, place], missing = lowest, True
            missing = missing and _next_round(usual, q)
        notes[query, 1] = state.n_probed / (_SWEEP * usual.fit.first_table)
