"""Answer queries from the fitted tables: probe in rounds until few misses are predicted, then settle the shortlist."""

import numpy as np

from adapter.compiler.jit import inline, kernel, step
from adapter.compiler.record import FloatRows, LongRows
from adapter.lsh.codes import fetch
from adapter.lsh.search.cost import is_hopeless
from adapter.lsh.search.plan import GROWTH, growth_needed
from adapter.lsh.search.scan import is_blocked
from adapter.lsh.search.shortlist import rescore, settle
from adapter.lsh.search.signals import LEADERS_CLOSENESS, later_signals
from adapter.lsh.search.state import Search, view_search
from adapter.lsh.search.steps import (
    begin,
    choose_buckets,
    choose_first_buckets,
    choose_first_table,
    raise_limit,
    refine_all,
    scan_queue,
)
from adapter.vectors.exact import is_scorable, report
from adapter.vectors.store import is_live

GIVEN_UP = -2  # in place of a row
_NEARLY_ALL = 0.9  # of the leaders. If the tables agree on so few, they have met few of the best rows.
_BLOCKED_CAUTION = np.log(2)  # a query whose nearest rows are filtered out aims at half the misses
_ROUNDING_MARGIN = 2.0  # standard errors, beyond the one that a priority holds


@inline
def _is_too_early(search: Search, blocked: bool) -> bool:
    """Whether there is plain reason to go on, whatever the rule predicts: it may never have seen such a query."""
    signals = search.scratch.signals
    # Two independent tables that each miss a share of the rows both miss its square.
    most_met_once = min(np.sqrt(search.plan.miss), _NEARLY_ALL) if blocked else _NEARLY_ALL
    if signals.n_leaders < signals.wanted or signals.n_met_once > most_met_once * signals.n_leaders:
        return True
    # Would the centroid of the next bucket be among the best? Where clusters are tight, it is out by its rounding.
    across = np.sqrt(1 - signals.values[LEADERS_CLOSENESS] ** 2)
    spreads = _ROUNDING_MARGIN * across if signals.is_tight else -1.0
    return search.scratch.ranking.level + spreads * signals.spread > search.scratch.shortlist.limit


@step
def _probe(search: Search, q: np.ndarray) -> bool:
    """Probe as many buckets as the plan asks for this query. Return False if an exact scan would be quicker."""
    plan, scratch = search.plan, search.scratch
    probes = needed = min(plan.first_probes, plan.fixed_probes or np.inf)
    stop, last, blocked = choose_first_buckets(search, probes), False, False
    while scan_queue(search, q, not last, min(needed, plan.sweep_probes)):
        if last:
            return True
        if not blocked and is_blocked(scratch.scan, search.store):
            # No rehearsal was like this. Scan again as if every neighbour tied with the last, and probe far longer.
            scratch.estimator.margin = max(scratch.estimator.margin, plan.code_margin)
            blocked, stop, scratch.scan.n_probed = True, min(stop, plan.stop) - _BLOCKED_CAUTION, 0
            scan_queue(search, q, False, probes)
        raise_limit(search, q)
        later_signals(
            scratch.signals, scratch.ranking, search.stages.buckets, scratch.query, probes / plan.first_probes
        )
        needed = plan.fixed_probes or probes * growth_needed(plan, scratch.signals, stop)
        if not plan.fixed_probes and _is_too_early(search, blocked):
            needed = max(needed, GROWTH * probes)
        if needed < probes + 1:
            return True
        if is_hopeless(search, min(needed, plan.sweep_probes) / probes):
            return False
        last = needed < GROWTH * probes
        probes = needed if last else GROWTH * probes  # also if `needed` is NaN, so that the loop always ends
        if probes >= plan.sweep_probes:
            choose_first_table(search)
            last = True
        else:
            choose_buckets(search, probes)
    return False


@step
def _settle(search: Search, q: np.ndarray) -> None:
    """Rescore the finalists, and the few newest rows, which are not in the tables yet."""
    store, query, shortlist, count = search.store, search.scratch.query, search.scratch.shortlist, 0
    settle(shortlist, store, query, q)
    for row in range(search.stages.buckets.n_rows, len(store.data)):
        shortlist.batch[count] = row
        count += is_live(store, row)
    if count:
        rescore(shortlist, store, query, q, shortlist.batch[:count])


@kernel
def search_tables(
    store: int, stages: int, plan: int, scratch: int, floor: float, xq: FloatRows, D: FloatRows, I: LongRows
) -> int:
    """Search for each query, among the rows that may score above `floor`. Return -1 if a query cannot be scored.

    Otherwise return how many got fewer than `k` rows. A query that is left to an exact scan, because that is quicker
    or every row has the same score, has `GIVEN_UP` as its last row.
    """
    search, left = view_search(store, stages, plan, scratch), 0
    for at in range(len(xq)):
        q, I[at, -1] = xq[at], GIVEN_UP
        if not is_scorable(q):
            return -1
        fetch(xq, min(at + 1, len(xq) - 1))
        if begin(search, q, floor, True) and _probe(search, q) and refine_all(search, q, 1.0):
            _settle(search, q)
            report(search.store, search.scratch.shortlist.winners, D[at], I[at])
        left += I[at, -1] < 0
    return left
