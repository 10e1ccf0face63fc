"""The steps of one query, which a search and a rehearsal both take."""

import numpy as np

from adapter.compiler.jit import step
from adapter.compiler.simd import I32, LANES, bits, load, lowest_bit
from adapter.lsh.codes import fetch
from adapter.lsh.hashing.filing import file_point, overflow_of
from adapter.lsh.hashing.membership import may_be_member
from adapter.lsh.hashing.trees import hash_point
from adapter.lsh.projection.query import as_estimate, finish_query, project_query
from adapter.lsh.search.cost import refining_work
from adapter.lsh.search.plan import groups_for, margin_and_stop
from adapter.lsh.search.ranking import clear_ranking, enqueue, enqueue_best, open_groups, rank_bucket, rank_groups
from adapter.lsh.search.scan import admit, list_blocks, scan_blocks, start_scan
from adapter.lsh.search.shortlist import CAPACITY, forget_seen, mark_seen, refine_best, rescore, start_shortlist
from adapter.lsh.search.signals import add_leaders, first_signals
from adapter.lsh.search.state import Search
from adapter.lsh.sketches.buckets import COUNT, START
from adapter.lsh.sketches.estimate import prepare_estimator
from adapter.lsh.sketches.sketch import BIAS_WORDS, bias_word
from adapter.vectors.select import LOWEST
from adapter.vectors.store import is_live

_MANY = 8  # candidates for each of the `k` rows wanted


@step
def _rescore_equals(search: Search, q: np.ndarray, bucket: int, word: int) -> None:
    """Rescore any row in `bucket` that may equal the query: its bias word is the query's, to the bit."""
    buckets, shortlist, n = search.stages.buckets, search.scratch.shortlist, 0
    start, count = buckets.extents[bucket, START], buckets.extents[bucket, COUNT]
    for first in range(0, count, LANES):
        block = start + (first >> 4)
        equal = bits(load(I32, buckets.blocks, (block, buckets.blocks.shape[1] + BIAS_WORDS)) == word)
        equal &= (1 << min(count - first, LANES)) - 1
        while equal and n < shortlist.k:
            row, equal = buckets.rows[block, lowest_bit(equal)], equal & equal - 1
            shortlist.batch[n], n = row, n + is_live(search.store, row)
    if n:
        n = mark_seen(shortlist, n)
        rescore(shortlist, search.store, search.scratch.query, q, shortlist.batch[:n])


@step
def _locate(search: Search, q: np.ndarray, as_row: bool) -> tuple[int, int, int]:
    """Project and hash the query. Return its bucket in the first table, and its bias word there and in the overflow."""
    projection, hasher, buckets = search.stages.projection, search.stages.hasher, search.stages.buckets
    query, ranking = search.scratch.query, search.scratch.ranking
    project_query(projection, query, q, 1.0, as_row)
    leaf = hash_point(hasher.trees, 0, query.point, query.scalars)
    fetch(hasher.near_groups, leaf)
    clear_ranking(ranking)
    forget_seen(search.scratch.shortlist)
    own = file_point(hasher, leaf, query.point, query.scalars, ranking.panels, ranking.alongs)
    for block in range(min(-(-buckets.extents[own, COUNT] // LANES), LANES)):
        fetch(buckets.blocks, buckets.extents[own, START] + block)
    own_word = bias_word(projection, hasher.centroids, own, query.scalars)
    return own, own_word, bias_word(projection, hasher.centroids, overflow_of(hasher), query.scalars)


@step
def begin(search: Search, q: np.ndarray, floor: float, find_equals: bool) -> bool:
    """Hash the query, rank the groups, and queue its own bucket. Return False if every row has the same score."""
    projection, hasher, members = search.stages.projection, search.stages.hasher, search.stages.members
    scratch, query, ranking = search.scratch, search.scratch.query, search.scratch.ranking
    find_equals = find_equals and (len(members) == 0 or may_be_member(members, projection, q))
    differs = find_equals and len(members) > 0  # as a row, from what it is as a query
    as_row = _locate(search, q, differs)
    own = _locate(search, q, np.bool_(False))[0] if differs else as_row[0]
    if not finish_query(projection, query, q, hasher.row_norm):
        return False
    prepare_estimator(scratch.estimator, projection, query)
    rank_groups(ranking, hasher, query)
    ranking.own_bucket = own
    enqueue(ranking, 0, overflow_of(hasher), 0.0, LOWEST)
    along, priority = rank_bucket(ranking, hasher, query, own)
    ranking.n_queued = enqueue(ranking, 1, own, along, priority)
    start_scan(scratch.scan)
    start_shortlist(scratch.shortlist, search.plan.k, search.plan.code_margin, as_estimate(query, floor))
    if find_equals:
        _rescore_equals(search, q, as_row[0], as_row[1])
        _rescore_equals(search, q, overflow_of(hasher), as_row[2])
    return True


@step
def choose_buckets(search: Search, probes: float) -> None:
    """Queue the best buckets until there are so many, not counting the overflow."""
    hasher, ranking = search.stages.hasher, search.scratch.ranking
    open_groups(ranking, hasher, search.scratch.query, int(groups_for(probes)), len(hasher.centroids))
    enqueue_best(ranking, hasher, search.stages.buckets.extents, int(probes) + 1, len(hasher.centroids))


@step
def choose_first_buckets(search: Search, probes: float) -> float:
    """Also read the first signals. Choose the margin by them, and return the stop."""
    scratch, centroids = search.scratch, search.stages.hasher.centroids
    choose_buckets(search, probes)
    first_signals(scratch.signals, scratch.ranking, centroids, scratch.query, search.plan.leaders)
    scratch.estimator.margin, stop = margin_and_stop(search.plan, scratch.signals, scratch.query.centrality)
    return stop


@step
def choose_first_table(search: Search) -> None:
    """Queue all that is left of the first table, which meets every row."""
    hasher, ranking, every = search.stages.hasher, search.scratch.ranking, 1 << 40
    open_groups(ranking, hasher, search.scratch.query, every, hasher.table_starts[1])
    enqueue_best(ranking, hasher, search.stages.buckets.extents, every, hasher.table_starts[1])


@step
def _refine(search: Search, q: np.ndarray, about: int) -> None:
    refine_best(search.scratch.shortlist, search.store, search.stages.buckets.codes, search.scratch.query, q, about)


@step
def refine_all(search: Search, q: np.ndarray, growth: float) -> bool:
    """Refine all the candidates, best first. Return False, early, if an exact scan would be quicker.

    `growth` is the factor by which the probes, and with them the candidates, are still expected to grow.
    """
    shortlist, about = search.scratch.shortlist, 3 * search.plan.k
    while shortlist.n_candidates:
        _refine(search, q, about)
        about *= 8
        if shortlist.n_candidates and growth * refining_work(search) > search.plan.budget:
            return False
    return True


@step
def raise_limit(search: Search, q: np.ndarray) -> None:
    """Refine the best few candidates if many are waiting. A higher limit lets fewer in."""
    shortlist, k = search.scratch.shortlist, search.plan.k
    if shortlist.n_candidates > _MANY * k or shortlist.limit == LOWEST:
        _refine(search, q, max(k + k // 4, shortlist.n_candidates // 16))


@step
def scan_queue(search: Search, q: np.ndarray, with_leaders: bool, expected_probes: float) -> bool:
    """Scan the buckets that are queued and not yet probed. Return False, early, if an exact scan would be quicker."""
    stages, scratch = search.stages, search.scratch
    scan, estimator, query, shortlist = scratch.scan, scratch.estimator, scratch.query, scratch.shortlist
    while scan.n_probed < scratch.ranking.n_queued:
        n_blocks = list_blocks(scan, scratch.ranking, estimator, query, stages.hasher.centroids, stages.buckets)
        levels = np.float32(scratch.signals.level if with_leaders else np.inf), np.float32(shortlist.limit)
        n_hits = scan_blocks(scan, estimator, query, stages.buckets, search.store, n_blocks, levels)
        admit(scan, stages.buckets, shortlist, n_hits)
        if with_leaders:
            add_leaders(scratch.signals, scan, stages.buckets, n_hits)
        if shortlist.n_candidates >= CAPACITY or shortlist.limit == LOWEST:
            raise_limit(search, q)
            growth = max(expected_probes / max(scan.n_probed, 1), 1)
            if shortlist.n_candidates >= CAPACITY // 2 and not refine_all(search, q, growth):
                return False
    return True
