"""Scan the sketches in buckets, and make candidates of the rows that may be among the best."""

from typing import Any

import numpy as np

from adapter.arrays import zeroed
from adapter.compiler.isa import append
from adapter.compiler.jit import inline, step
from adapter.compiler.record import FloatRows, Floats, IntRows, Ints, Record
from adapter.compiler.simd import (
    F32,
    I32,
    LANES,
    bits,
    lane_numbers,
    load,
    lowest_bit,
    prefetch,
    read,
    save,
    splat,
    where,
)
from adapter.lsh.codes import fetch
from adapter.lsh.projection.query import Query
from adapter.lsh.search.ranking import Ranking
from adapter.lsh.search.shortlist import Shortlist
from adapter.lsh.sketches.buckets import COUNT, START, Buckets
from adapter.lsh.sketches.estimate import (
    N_TERMS,
    Estimator,
    bucket_terms,
    estimates_and_bounds,
    query_terms,
    shared_terms,
)
from adapter.lsh.sketches.sketch import sum_entries
from adapter.vectors.select import LOWEST
from adapter.vectors.store import Store, is_live

_LISTED = 256  # blocks that are listed, and then scanned, at a time
_AHEAD = 12  # blocks fetched ahead of the one being scanned
_BLOCKED = 0.75  # of the live rows expected,
_CLEARLY = 2.5  # less this many standard deviations
MOST_AT_ONCE = LANES * (_LISTED + LANES)  # rows
_BLOCK, _TERMS, _LEFT = range(3)  # the rows of `Scan.listed`


class Scan(Record):
    listed: IntRows  # for each block: its number, its row of `terms`, and the rows in its bucket from there on
    terms: FloatRows  # for each bucket being scanned, what its rows' bounds share
    turns: Ints  # for each of those buckets, its place in the queue
    hits: Ints  # the places in `listed` of the blocks that have a row worth keeping,
    estimates: Floats  # their rows' estimates,
    bounds: Floats  # and those plus their margins
    n_probed: int = 0  # buckets in the queue that have been scanned to their ends
    n_begun: int = 0  # rows of the next bucket that have been scanned
    n_blocks: int = 0
    n_checked: int = 0  # rows that were looked up in a filter,
    n_live: int = 0  # and those of them that it allows


def new_scan() -> Scan:
    most = _LISTED + 2 * LANES
    each_row = dict.fromkeys(["estimates", "bounds"], LANES * most)
    return zeroed(Scan, listed=(3, most + _AHEAD), terms=(most, N_TERMS), turns=most, hits=most, **each_row)


@inline
def start_scan(scan: Scan) -> None:
    scan.n_probed = scan.n_begun = scan.n_blocks = scan.n_checked = scan.n_live = 0


@step
def list_blocks(
    scan: Scan, ranking: Ranking, estimator: Estimator, query: Query, centroids: np.ndarray, buckets: Buckets
) -> int:
    """List the next blocks of the queued buckets, so that the scan is one loop with no branch. Return how many."""
    n_blocks, n_terms, probed, begun = 0, 0, scan.n_probed, scan.n_begun
    shared, n_queued = shared_terms(estimator, query), ranking.n_queued
    while probed < n_queued and n_blocks < _LISTED:
        bucket, terms = np.uint32(ranking.queue[np.uint32(probed)]), np.uint32(n_terms)
        start, left = buckets.extents[bucket, START] + (begun >> 4), buckets.extents[bucket, COUNT] - begun
        bucket_terms(shared, centroids, bucket, ranking.queue_alongs[np.uint32(probed)], scan.terms[terms])
        scan.turns[terms] = probed
        save(scan.listed, (_BLOCK, n_blocks), lane_numbers() + start)  # up to 16 blocks at a stroke
        save(scan.listed, (_TERMS, n_blocks), splat(I32, n_terms))
        save(scan.listed, (_LEFT, n_blocks), left - (lane_numbers() << 4))
        n_blocks, n_terms = n_blocks + min((left + LANES - 1) >> 4, LANES), n_terms + (left > 0)
        probed, begun = (probed + 1, 0) if left <= LANES * LANES else (probed, begun + LANES * LANES)
    scan.n_probed, scan.n_begun, scan.n_blocks = probed, begun, scan.n_blocks + n_blocks
    return n_blocks


@inline
def _worth_keeping(estimates: Any, bounds: Any, levels: Any) -> int:
    """A bit for each row that may lead or be a candidate. `levels` are what its estimate or its bound must reach."""
    return bits((estimates >= levels[0]) | (bounds >= levels[1]))


@inline
def _drop_dead(scan: Scan, buckets: Buckets, store: Store, n_hits: int, levels: Any) -> None:
    """Forget the rows that are removed or filtered out, at once, so that their sketches affect nothing."""
    checked = allowed = 0
    for hit in range(n_hits):
        block = scan.listed[_BLOCK, scan.hits[hit]]
        lanes = _worth_keeping(load(F32, scan.estimates, LANES * hit), load(F32, scan.bounds, LANES * hit), levels)
        while lanes:
            lane, lanes = lowest_bit(lanes), lanes & lanes - 1
            live = is_live(store, buckets.rows[block, lane])
            for values in scan.estimates, scan.bounds:
                values[LANES * hit + lane] = values[LANES * hit + lane] if live else -np.inf
            checked, allowed = checked + 1, allowed + live
    if min(levels) <= LOWEST:  # otherwise the counts would depend on removed rows' sketches, which a file leaves out
        scan.n_checked, scan.n_live = scan.n_checked + checked, scan.n_live + allowed


@inline
def _two_from(listed: np.ndarray, at: int) -> Any:
    return read(np.int32, listed, (_BLOCK, at)), read(np.int32, listed, (_BLOCK, at + 1))


@inline
def _keep_if_hit(scan: Scan, buckets: Buckets, at: int, entries: Any, of_query: Any, levels: Any, n_hits: int) -> int:
    """Write the estimates and bounds of a listed block in the next hit's place, and return the new number of hits."""
    block, terms = read(np.int32, scan.listed, (_BLOCK, at)), read(np.uint32, scan.listed, (_TERMS, at))
    estimates, bounds = estimates_and_bounds(buckets.blocks, block, entries, of_query, scan.terms[terms])
    used = lane_numbers() < read(np.int32, scan.listed, (_LEFT, at))
    estimates, bounds = where(used, estimates, -np.inf), where(used, bounds, -np.inf)
    hit = np.uint32(_worth_keeping(estimates, bounds, levels) != 0)
    save(scan.estimates, LANES * n_hits, estimates)
    save(scan.bounds, LANES * n_hits, bounds)
    prefetch(buckets.rows, (block * hit, 0))
    scan.hits[n_hits] = at
    return np.uint32(n_hits + hit)


@step
def scan_blocks(
    scan: Scan, estimator: Estimator, query: Query, buckets: Buckets, store: Store, n_blocks: int, levels: Any
) -> int:
    """Scan the listed blocks. Keep the *hits*, which have a row that is worth keeping by `levels`. Return how many."""
    blocks, listed, luts = buckets.blocks, scan.listed, estimator.luts
    of_query, n_hits = query_terms(estimator, query), np.uint32(0)
    save(listed, (_BLOCK, n_blocks), splat(I32, listed[_BLOCK, max(n_blocks - 1, 0)]))
    listed[_TERMS, n_blocks] = listed[_LEFT, n_blocks] = 0  # after an odd number of blocks comes one with no rows
    for at in range(min(_AHEAD, n_blocks)):
        fetch(blocks, listed[_BLOCK, at])
    for at in range(0, n_blocks, 2):
        first, second = sum_entries(blocks, _two_from(listed, at), luts, _two_from(listed, at + _AHEAD))
        n_hits = _keep_if_hit(scan, buckets, at, first, of_query, levels, n_hits)
        n_hits = _keep_if_hit(scan, buckets, at + 1, second, of_query, levels, n_hits)
    if len(store.live):
        _drop_dead(scan, buckets, store, np.int64(n_hits), levels)
    return np.int64(n_hits)


@inline
def is_blocked(scan: Scan, store: Store) -> bool:
    """Whether, since this was last asked, clearly fewer of the nearest rows were live than in the index as a whole.

    A filter or a removal then follows the data, and the centroids no longer say where the best live rows are.
    """
    expected = scan.n_checked * store.n_live / len(store.data)
    blocked = scan.n_live < _BLOCKED * expected - _CLEARLY * np.sqrt(expected)
    scan.n_checked = scan.n_live = 0
    return blocked


@inline
def block_of(scan: Scan, hit: int) -> int:
    return scan.listed[_BLOCK, np.uint32(scan.hits[np.uint32(hit)])]


@inline
def turn_of(scan: Scan, hit: int) -> int:
    """The place in the queue of a hit's bucket."""
    return scan.turns[np.uint32(scan.listed[_TERMS, np.uint32(scan.hits[np.uint32(hit)])])]


@step
def admit(scan: Scan, buckets: Buckets, shortlist: Shortlist, n_hits: int) -> None:
    """Make candidates of the hits' rows whose bounds reach the limit."""
    n, limit = shortlist.n_candidates, np.float32(shortlist.limit)
    for hit in range(n_hits):
        some = load(F32, scan.bounds, LANES * hit)
        append(shortlist.candidate_bounds, n, some >= limit, some)
        n = append(shortlist.candidates, n, some >= limit, load(I32, buckets.rows, (block_of(scan, hit), 0)))
    shortlist.n_candidates = n
