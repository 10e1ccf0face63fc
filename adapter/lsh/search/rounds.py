"""Search the fitted tables: probe in rounds until the doubt is low, then settle the finalists."""

import numpy as np

from adapter.compiler.jit import inline, kernel, step
from adapter.compiler.record import view
from adapter.lsh.hashing.fit import Fit
from adapter.lsh.projection.frame import HIDDEN_LENGTH, LENGTH
from adapter.lsh.search.estimate import BLIND_MARGIN
from adapter.lsh.search.probe import closeness, doubt, enqueue, enqueue_best, rank_buckets
from adapter.lsh.search.query import UNQUEUED, Plan, Search, begin
from adapter.lsh.search.scan import fetch_bucket, propose_twins, scan
from adapter.lsh.search.shortlist import refine, rescore, set_limit, settle
from adapter.lsh.search.work import MOST_SORTED, Work
from adapter.lsh.sketches.buckets import Buckets
from adapter.vectors.exact import report, scorable
from adapter.vectors.store import Store, is_live

_FIRST_ROUND = 4  # buckets, beside the query's own
_FIRST_SORTED = 64
_GROWTH = 3  # each later round adds a third to the buckets probed
_NEAR, _FAR = 0.8, 0.45  # between these shares of a typical closeness, the margin grows to the far one
SWEEP = 0.6  # once the probes amount to this share of a table, scanning the rest of one is quicker


@step
def _probe(search: Search, q: np.ndarray, more: int) -> None:
    """Probe the next `more` buckets, or all that are left."""
    work = search.work
    end = work.probing.n_probed + more
    while work.probing.n_queued < end and enqueue_best(search, min(4 * work.probing.n_queued, MOST_SORTED)):
        pass
    scan(search, q, min(end, work.probing.n_queued))


@step
def _sweep(search: Search, q: np.ndarray) -> None:
    """Drop the queue, and probe all that is left of the first table."""
    work = search.work
    for bucket in work.probing.queue[work.probing.n_probed : work.probing.n_queued]:
        work.probing.turns[bucket] = UNQUEUED
    work.probing.n_queued = work.probing.n_probed
    for bucket in range(search.fit.first_table):
        if work.probing.turns[bucket] == UNQUEUED:
            enqueue(search, bucket)
    scan(search, q, work.probing.n_queued)


@inline
def _margin(search: Search) -> float:
    work, plan, frame = search.work, search.plan, search.fit.frame
    far = min(max((_NEAR - work.probing.closeness / plan.closeness) / (_NEAR - _FAR), 0), 1)
    margin = plan.near_margin + far * (plan.far_margin - plan.near_margin)
    if work.query.facts[HIDDEN_LENGTH]:  # a random query has as much in each visible dimension as in each hidden one
        visible = (work.query.facts[LENGTH] / work.query.facts[HIDDEN_LENGTH]) ** 2 * frame.hidden / frame.width
        margin += BLIND_MARGIN * max(1 - 2 * visible, 0)
    return margin


@step
def first_round(search: Search, q: np.ndarray) -> None:
    work, plan = search.work, search.plan
    for bucket in work.hashed.own:
        fetch_bucket(search, bucket)
    rank_buckets(search)
    enqueue(search, len(search.fit.sizes))
    for bucket in work.hashed.own:
        enqueue(search, bucket)
    first = work.probing.n_queued + _FIRST_ROUND + min(plan.k // 12, _FIRST_SORTED // 4)
    enqueue_best(search, _FIRST_SORTED)
    work.probing.closeness = closeness(search)
    work.scanning.margin = _margin(search)
    _probe(search, q, min(first, plan.probes or first))
    set_limit(search, q)


@step
def next_round(search: Search, q: np.ndarray) -> bool:
    """Probe more buckets. Return False if every row has now been scanned."""
    probed, plan = search.work.probing.n_probed, search.plan
    if probed < plan.probes:
        _probe(search, q, min(3 * probed, plan.probes - probed))
    elif plan.stop > -np.inf and probed < SWEEP * search.fit.first_table:
        _probe(search, q, max(probed // _GROWTH, _FIRST_ROUND))
    if search.work.probing.n_probed > probed:
        return True
    _sweep(search, q)
    return False


@step
def answer(search: Search, q: np.ndarray) -> None:
    """Fill `work.shortlist.winners`. Follows `begin`."""
    work, plan = search.work, search.plan
    propose_twins(search, work.hashed.own[0], work.lookup.own_word)
    propose_twins(search, len(search.fit.sizes), work.lookup.overflow_word)
    first_round(search, q)
    while (work.probing.n_probed < plan.probes or doubt(search) >= plan.stop) and next_round(search, q):
        pass
    refine(search, q)
    settle(search, q)
    count = 0
    for row in range(len(search.buckets.homes), len(search.store.data)):  # the few rows not hashed yet
        work.shortlist.rescored[count] = row
        count += is_live(search.store, row)
    rescore(search, q, work.shortlist.rescored[:count])
    work.probing.queue[work.probing.n_probed] = -1  # tells Python where the probed buckets end


@inline
def view_search(store: int, fit: int, buckets: int, plan: int, work: int) -> Search:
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
    search, short = view_search(store, fit, buckets, plan, work), 0
    for query in range(len(xq)):
        if begin(search, xq[query]):
            answer(search, xq[query])
            report(search.store, search.work.shortlist.winners, D[query], I[query])
        else:
            D[query], I[query] = np.nan, -1
        short += I[query, -1] < 0
    return short
