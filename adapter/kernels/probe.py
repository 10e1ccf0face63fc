"""Choose the buckets to probe, and judge when enough have been.

A bucket's priority is how high its rows are likely to score: the score of its mean, stretched towards the
length of its rows, plus a multiple of their spread. Sketches of all the means give guesses; the best guesses
are measured; the best measures are probed.
"""

from typing import Any

import numpy as np

from adapter.kernels.forest import fetch
from adapter.kernels.frame import BIAS, LENGTH
from adapter.kernels.jit import inline, step
from adapter.kernels.query import ALONG, BASE, MEASURED, UNSEEN, Search, measure
from adapter.kernels.select import FIRST, LOWEST, NO_KEY, cutoff, key_row, take
from adapter.kernels.simd import F32, LANES, fma, lane_numbers, load, save, splat, total, where
from adapter.kernels.sketch import BIASES, FACTORS, hidden_ratio, sum_entries, unpack

_SPREADS = 1.3  # standard deviations of a bucket's scores that count towards its priority
_MEASURED_PER_PROBE = 2.0  # guesses are rough, so more buckets are measured than probed
_MEASURED_EXTRA = 32


@inline
def stretch(length: float, radius: float) -> float:
    """The square root of the ratio of a bucket's rows' length to its mean's."""
    return np.sqrt(np.sqrt(1 + (radius / (length + 1e-6 * radius + 1e-37)) ** 2))


@inline
def _growth(search: Search) -> float:
    """How much the masked-out dimensions would add to a product, were they as alike as the kept ones."""
    return 1 + hidden_ratio(search.work.facts) * search.fit.hidden_ratio


@step
def guess_priorities(search: Search) -> None:
    fit, work = search.fit, search.work
    blocks, n, fields = fit.mean_sketches, len(fit.sizes), 2 * fit.frame.width
    step, start, weight = work.table_step * _growth(search), work.table_start * _growth(search), work.weight
    unit = 1 / fit.mean_length
    sums, squares = splat(F32, 0), splat(F32, 0)
    for block in range(len(blocks)):
        product = fma(sum_entries(blocks, block, work.tables, block + 4), step, start)
        guess = fma(
            product,
            unpack(blocks, block, fields + FACTORS)[0],
            load(F32, blocks, (block, fields + BIASES)) * weight,
        )
        save(work.guesses, block * LANES, guess)
        guess = where(lane_numbers() < n - block * LANES, guess * unit, 0)
        sums, squares = sums + guess, fma(guess, guess, squares)
    # Rows vary about their mean much as the means vary about the centre, in proportion to their lengths.
    work.spread = _SPREADS * np.sqrt(max(total(squares) / n - (total(sums) / n) ** 2, 0.0))
    for at in range(0, n, LANES):
        save(work.guesses, at, fma(load(F32, fit.radii, at), work.spread, load(F32, work.guesses, at)))


@step
def _measure_more(search: Search, count: int) -> None:
    fit, work = search.fit, search.work
    n, facts, growth = len(fit.sizes), fit.forest.mean_facts, _growth(search)
    taken = take(work.guesses, n, cutoff(work.guesses, n, LOWEST, count, count + count // 4), work.places)
    for at in range(taken):
        fetch(fit.forest.means, work.places[min(at + 4, taken - 1)])
        bucket = work.places[at]
        measure(search, bucket)
        radius = fit.radii[bucket]
        priority = work.measures[bucket, BASE] * growth * stretch(facts[bucket, LENGTH], radius)
        priority += work.weight * facts[bucket, BIAS] + work.spread * radius
        work.guesses[bucket] = -np.inf
        work.measured[work.n_measured + at] = bucket
        work.priorities[work.n_measured + at] = priority if work.turns[bucket] == MEASURED else -np.inf
    work.n_measured += taken


@inline
def enqueue(search: Search, bucket: int) -> None:
    work = search.work
    measure(search, bucket)
    work.turns[bucket], work.queue[work.n_probed] = work.n_probed, bucket
    work.n_probed += 1


@step
def enqueue_best(search: Search, fewest: int, most: int) -> None:
    """Queue the most promising of the buckets that are left."""
    work = search.work
    wanted = int(_MEASURED_PER_PROBE * (work.n_probed + most)) + _MEASURED_EXTRA
    if work.n_measured < min(wanted, len(search.fit.sizes)):
        _measure_more(search, max(wanted - work.n_measured, work.n_measured))
    level = cutoff(work.priorities, work.n_measured, LOWEST, fewest, most)
    for at in range(min(take(work.priorities, work.n_measured, level, work.places), most)):
        work.priorities[work.places[at]] = -np.inf
        enqueue(search, work.measured[work.places[at]])


@step
def closeness(search: Search) -> float:
    """The query's best cosine with a measured mean."""
    work, best = search.work, 0.0
    for at in range(work.n_measured):
        best = max(best, work.measures[work.measured[at], ALONG])
    return best / (work.facts[LENGTH] * work.gain) if best else 0.0


@inline
def strangeness(relative_closeness: Any) -> Any:
    """The doubt that is added for a query's closeness, as a share of a typical stored row's."""
    return 1.9 * np.minimum(np.maximum(1.3 - relative_closeness, 0), 1)


@step
def doubt(search: Search) -> float:
    """A number that rises with the share of the true neighbours that the probes so far have missed.

    Two signs of misses are counted among the leaders. As in capture and recapture, a leader whose bucket in
    another table is not probed yet shows that one table can miss a good row. A leader first met in the later
    half of the probes shows that probing still pays. A query unlike the stored rows misses more than these
    show, so low closeness adds doubt. The constants were fitted to near and far queries on five real sets.
    """
    work, homes, depth = search.work, search.buckets.homes, search.plan.depth
    tables, unprobed, late = homes.shape[1], 0, 0
    if work.leaders[FIRST + search.plan.k - 1] == NO_KEY:
        return np.inf
    for place in range(depth):
        row, first = key_row(work.leaders[FIRST + place]), UNSEEN
        for table in range(tables if row >= 0 else 0):
            turn = work.turns[homes[row, table]]
            first, unprobed = min(first, turn), unprobed + (turn >= MEASURED)
        late += first >= work.n_probed // 2
    signs = (unprobed / max(tables - 1, 1) + 2 * late) / depth
    return (
        np.log(signs + 0.24)
        - 0.35 * np.log(work.n_probed)
        + strangeness(work.closeness / search.plan.closeness)
    )
