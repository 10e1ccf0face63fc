"""Measure what each recall takes, by rehearsing on the index's own rows against exact answers."""

import numpy as np

from adapter.compiler.record import FloatRows, Floats, Record
from adapter.compiler.simd import LANES
from adapter.lsh.recall.levels import MISSES, N_LEVELS, NEVER, WORK, filtered_stops, find_levels
from adapter.lsh.recall.notes import Answers, exact_answers, locate_sketches, rehearsal_plan, rehearse, round_sizes
from adapter.lsh.recall.queries import ROWS, Queries
from adapter.lsh.recall.rules import fit_rules
from adapter.lsh.search.plan import N_RULES
from adapter.lsh.search.state import Stages
from adapter.parts import Parts
from adapter.threads import one_blas_thread
from adapter.vectors.store import Store, restricted

# The `k` that are calibrated. Any below 10 is searched as 10, with levels of its own.
KS: tuple[int, ...] = (1, 10, 100)
FILTER_SHARE = 1 / 4  # of the rows, chosen at random, that the rehearsed filter allows
_FEWEST_ROWS = 24  # with fewer held rows that can be rehearsed, a whole table is scanned with the widest margin


class Calibration(Record):
    rules: FloatRows  # for each of KS, `Plan.rules` in one row
    levels: FloatRows  # for each of KS, (MISSES, N_LEVELS) in one row
    filter_stops: Floats  # for each of MISSES, the usual stop for ten neighbours behind the filter


def load_calibration(parts: Parts, name: str) -> Calibration:
    shapes = {
        "rules": (len(KS), N_RULES * LANES),
        "levels": (len(KS), len(MISSES) * N_LEVELS),
        "filter_stops": (len(MISSES),),
    }
    return Calibration(*(parts.take_array(f"{name}.{field}", np.float32, shape) for field, shape in shapes.items()))


def _together(short: tuple[Queries, Answers], long: tuple[Queries, Answers]) -> tuple[Queries, Answers]:
    """Both sets of queries, with answers as short as the first's."""
    answers = (np.vstack([a, b[:, : a.shape[1]]]) for a, b in zip(short[1], long[1], strict=True))
    return Queries(*map(np.concatenate, zip(short[0], long[0], strict=True))), Answers(*answers)


def _filter_stops(
    store: Store,
    stages: Stages,
    held: Queries,
    places: np.ndarray,
    rules: np.ndarray,
    levels: np.ndarray,
    rng: np.random.Generator,
) -> list[float]:
    """Rehearse the held rows again, behind a filter. `rules` and `levels` are those for ten neighbours without one."""
    allowed = np.flatnonzero(rng.random(len(places)) < FILTER_SHARE).astype(np.int32)
    plan, rehearsed = rehearsal_plan(stages, KS[1]), exact_answers(store, held, KS[1], allowed)
    notes = rehearse(restricted(store, allowed), stages, plan, *rehearsed, places)
    if len(notes.kinds) < _FEWEST_ROWS:
        return [NEVER] * len(MISSES)
    with one_blas_thread():
        return filtered_stops(notes, rules, round_sizes(plan), levels)


def calibrate(store: Store, stages: Stages, queries: Queries, rng: np.random.Generator) -> Calibration:
    """Every query is rehearsed for ten neighbours, and every other one for 100, which cost more and say more."""
    rules, levels = np.zeros((len(KS), N_RULES, LANES)), np.zeros((len(KS), len(MISSES), N_LEVELS))
    levels[:, :, :WORK] = NEVER
    places, is_long = locate_sketches(stages), np.arange(len(queries.rows)) % 2 == 0
    short, long = (
        exact_answers(store, queries.some(~is_long), KS[1]),
        exact_answers(store, queries.some(is_long), KS[2]),
    )
    for ks, rehearsed in (slice(0, 2), _together(short, long)), (slice(2, 3), long):
        plan = rehearsal_plan(stages, KS[ks][-1])
        notes = rehearse(store, stages, plan, *rehearsed, places)
        if np.count_nonzero(notes.kinds == ROWS) >= _FEWEST_ROWS:
            with one_blas_thread():
                rules[ks] = fit_rules(notes, round_sizes(plan))
                levels[ks] = find_levels(notes, rules[ks][0], round_sizes(plan), KS[ks])
    # The nearest neighbour alone gives too few samples to be trusted when it looks the easier.
    levels[0, :, :WORK] = levels[:2, :, :WORK].min(axis=0)
    filter_stops = _filter_stops(store, stages, queries.some(queries.kinds == ROWS), places, rules[1], levels[1], rng)
    flat_rules, flat_levels = (array.reshape(len(KS), -1).astype(np.float32) for array in (rules, levels))
    return Calibration(flat_rules, flat_levels, np.array(filter_stops, np.float32))
