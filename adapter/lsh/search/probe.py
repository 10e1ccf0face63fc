"""Choose the buckets to probe, and judge when enough have been.

A bucket's priority is how high its rows are likely to score: the score of its mean, stretched to the length
of its rows, plus a multiple of their spread.
"""

from typing import Any

import numpy as np

from adapter.compiler.isa import tally
from adapter.compiler.jit import inline, step
from adapter.compiler.simd import F32, I32, LANES, fma, largest, load, maximum, reinterpret, save, splat, total
from adapter.lsh.hashing.fit import INVERSE_LENGTHS, MEAN_BIASES, MEAN_SQUARES, RADII, STRETCHED_SCALES
from adapter.lsh.projection.codes import nibble_panel_products
from adapter.lsh.projection.frame import LENGTH, SCALE, SUM
from adapter.lsh.search.query import Search
from adapter.lsh.search.work import MOST_SORTED
from adapter.vectors.select import FIRST, LOWEST, NO_KEY, cutoff, key_row, take

_TURNS = MOST_SORTED + LANES  # where `Probing.keys` holds their turns
_SPREADS = 0.7  # standard deviations of a bucket's scores that count towards its priority
_LATER = 26  # places on in the queue, where buckets are typical of the query's surroundings
_WARY_RANGE = 0.35  # queries that are farther than this have doubt enough already
PROBE_EXPONENT = 0.35


@step
def rank_buckets(search: Search) -> None:
    """Set each bucket's product and priority, and the query's best cosine."""
    fit, work = search.fit, search.work
    panels, width, n = fit.mean_panels, fit.frame.width, len(fit.sizes)
    scale, weight = np.float32(work.query.facts[SCALE] * work.query.gain), np.float32(work.query.weight)
    fields, unit, byte_sum = 8 * width, np.float32(1 / fit.mean_length), work.query.facts[SUM]
    sums = squares = closest = splat(F32, 0)
    for panel in range(len(panels)):  # the fields of lanes past the last bucket are zero
        products = nibble_panel_products(panels, panel, width, work.query.point, byte_sum) * scale
        biases = load(F32, panels, (panel, fields + MEAN_BIASES)) * weight
        if fit.frame.l2:
            biases = fma(load(F32, panels, (panel, fields + MEAN_SQUARES)), np.float32(work.query.gain), biases)
        scores = fma(products, load(F32, panels, (panel, fields + STRETCHED_SCALES)), biases)
        closest = maximum(products * load(F32, panels, (panel, fields + INVERSE_LENGTHS)), closest)
        save(work.probing.products, LANES * panel, products)
        save(work.probing.priorities, LANES * panel, scores)
        sums, squares = fma(scores, unit, sums), fma(scores * unit, scores * unit, squares)
    work.probing.best_cosine = largest(closest) / work.query.whole_length if work.query.whole_length else 0.0
    # Rows vary about their mean much as the means vary about the centre, in proportion to their lengths.
    spread = _SPREADS * np.sqrt(max(total(squares) / n - (total(sums) / n) ** 2, 0.0))
    for panel in range(len(panels)):
        radii = load(F32, panels, (panel, fields + RADII))
        save(
            work.probing.priorities,
            LANES * panel,
            fma(radii, spread, load(F32, work.probing.priorities, LANES * panel)),
        )


@inline
def enqueue(search: Search, bucket: int) -> None:
    work = search.work
    work.probing.turns[bucket], work.probing.queue[work.probing.n_queued], work.probing.priorities[bucket] = (
        work.probing.n_queued,
        bucket,
        -np.inf,
    )
    work.probing.n_queued += 1


@step
def enqueue_best(search: Search, most: int) -> int:
    """Queue up to `most` of the best buckets left, in order, and return how many."""
    work, n = search.work, len(search.fit.sizes)
    level = cutoff(work.probing.priorities, n, LOWEST, most // 2, most)
    taken, keys, first = (
        min(take(work.probing.priorities, n, level, work.probing.places), most),
        work.probing.keys,
        work.probing.n_queued,
    )
    for at in range(taken):  # the bits of a positive float sort as it does
        keys[at] = (
            reinterpret(np.int32, np.float32(work.probing.priorities[work.probing.places[at]] - level)) & -256 | at
        )
    save(keys, taken, splat(I32, -1))
    for at in range(0, taken, LANES):  # a key's place is the number above it: no branch to mispredict
        these, even, odd = load(I32, keys, at), splat(I32, first), splat(I32, 0)
        for other in range(0, taken, 2):
            even, odd = tally(even, these < keys[np.uint32(other)]), tally(odd, these < keys[np.uint32(other + 1)])
        save(keys, _TURNS + at, even + odd)
    for at in range(taken):
        turn, bucket = np.uint32(keys[_TURNS + at]), np.uint32(work.probing.places[at])
        work.probing.turns[bucket], work.probing.queue[turn], work.probing.priorities[bucket] = turn, bucket, -np.inf
    work.probing.n_queued += taken
    return taken


@step
def closeness(search: Search) -> float:
    """How far the query's best bucket stands out from those a few dozen places later in the queue, from 0 to 1.

    The best cosine alone would make every query look close that lies in a narrow cone with some of the rows.
    """
    work, facts, others = search.work, search.fit.forest.mean_facts, 0.0
    later = work.probing.queue[min(_LATER, work.probing.n_queued - 1) : min(_LATER + 8, work.probing.n_queued)]
    for bucket in later:
        others += work.probing.products[bucket] * 2 * facts[bucket, SCALE] / max(facts[bucket, LENGTH], 1e-37)
    others /= len(later) * max(work.query.whole_length, 1e-30)
    return min(max(work.probing.best_cosine - others, 0) / max(1 - others, 1e-3), 1)


@inline
def strangeness(relative_closeness: Any) -> Any:
    """The doubt that is added for a query's closeness, as a share of a typical stored row's."""
    return np.maximum(2.2 * (1.1 - relative_closeness), 0)


@inline
def _log(x: float) -> float:
    """To within 0.03, from the bits of a float32: quicker than the library's, and the same everywhere."""
    return reinterpret(np.int32, np.float32(x)) * 8.263e-8 - 88.0


@step
def doubt(search: Search) -> float:
    """A number that rises with the share of the true neighbours that the probes so far have missed.

    Two signs of misses are counted among the leaders. As in capture and recapture, a leader whose bucket in
    another table is not probed yet shows that one table can miss a good row. A leader first met in the later
    half of the probes shows that probing still pays. A query unlike the stored rows misses more than these
    show, so low closeness adds doubt. The constants were fitted to near and far queries on five real sets.
    """
    work, homes, depth = search.work, search.buckets.homes, search.plan.depth
    tables, probed, unprobed, late = homes.shape[1], work.probing.n_probed, 0, 0
    if work.scanning.n_scanned < tables * search.plan.k or work.scanning.leaders[FIRST + depth - 1] == NO_KEY:
        return np.inf
    for place in range(depth):
        row, first = key_row(work.scanning.leaders[FIRST + place]), probed
        for table in range(tables if row >= 0 else 0):
            turn = work.probing.turns[np.uint32(homes[np.uint32(row), table])]
            turn = turn or probed  # the overflow is first. Its rows say that the tables do not serve this query
            first, unprobed = min(first, turn), unprobed + (turn >= probed)
        late += first >= probed // 2
    signs = (unprobed / max(tables - 1, 1) + 2 * late) / depth
    relative = work.probing.closeness / search.plan.closeness
    strange = strangeness(relative) + search.plan.wariness * min(max(1 - relative, 0), _WARY_RANGE)
    return _log(signs + 0.24) - PROBE_EXPONENT * _log(probed) + strange
