"""Search for stored rows, and note what it would have taken to find their neighbours."""

from typing import Any

import numpy as np

from adapter.compiler.jit import kernel, step
from adapter.compiler.simd import I32, LANES, bits, load, lowest_bit, save
from adapter.lsh.search.estimate import estimate, estimator, measure
from adapter.lsh.search.probe import doubt
from adapter.lsh.search.query import Search, as_estimate, begin
from adapter.lsh.search.rounds import SWEEP, answer, first_round, next_round, view_search
from adapter.lsh.search.scan import propose_twins
from adapter.lsh.search.shortlist import mark_seen
from adapter.lsh.search.work import CAPACITY
from adapter.lsh.sketches.sketch import ROWS, sum_entries
from adapter.vectors.select import FIRST, key_row, key_score


@step
def _begin_without_twins(search: Search, q: np.ndarray) -> bool:
    if not begin(search, q):
        return False
    work = search.work
    propose_twins(search, work.hashed.own[0], work.lookup.own_word)
    for at in range(work.shortlist.n_candidates):
        mark_seen(search, work.shortlist.candidates[at])
    fresh, work.shortlist.n_candidates = work.shortlist.n_candidates < CAPACITY, 0
    return fresh


@step
def _margin_needed(search: Search, row: Any, limit: float) -> float:
    """The least margin with which the sketch of `row` in the first table reaches `limit`."""
    work, buckets = search.work, search.buckets
    bucket, found = buckets.homes[row, 0], 0
    block = buckets.starts[bucket] - 1
    while not found:
        block += 1
        found = bits(load(I32, buckets.blocks, (block, len(work.lookup.tables) // 2 + ROWS)) == row)
    measure(search, bucket, work.scanning.measures[0])
    entries = sum_entries(buckets.blocks, block, work.lookup.tables, block)
    scores, errors = estimate(search, estimator(search), work.scanning.measures[0], block, entries)
    save(work.shortlist.scores, 0, scores)
    save(work.shortlist.scores, LANES, errors)
    lane = lowest_bit(found)
    return (limit - work.shortlist.scores[lane]) / work.shortlist.scores[LANES + lane]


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
    thorough, usual = view_search(store, fit, buckets, plans[0], work), view_search(store, fit, buckets, plans[1], work)
    state, homes, k = usual.work, usual.buckets.homes, stops.shape[1]
    truth = np.empty(k, np.int32)
    for query in range(len(xq)):
        q = xq[query]
        if not _begin_without_twins(thorough, q):
            continue
        answer(thorough, q)
        if key_row(state.shortlist.winners[FIRST + k - 1]) < 0:
            continue
        limit = as_estimate(state, key_score(state.shortlist.winners[FIRST + k - 1]))
        for place in range(k):
            truth[place] = key_row(state.shortlist.winners[FIRST + place])
            margins[query, place] = _margin_needed(thorough, truth[place], limit)
            stops[query, place] = np.inf
        _begin_without_twins(usual, q)
        first_round(usual, q)
        state.shortlist.limit = np.inf  # no candidates are needed
        lowest, missing, notes[query, 0] = np.inf, True, state.probing.closeness
        while missing:
            lowest, missing = min(lowest, doubt(usual)), False
            for place in range(k):
                met = False
                for bucket in homes[truth[place]]:
                    met |= state.probing.turns[bucket] < state.probing.n_probed
                if not met:
                    stops[query, place], missing = lowest, True
            missing = missing and next_round(usual, q)
        notes[query, 1] = state.probing.n_probed / (SWEEP * usual.fit.first_table)
