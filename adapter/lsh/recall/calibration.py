"""Turn the recall asked for into a plan, from rehearsals with stored rows that the tables were not fitted to.

A neighbour is lost if its buckets are not probed, if its sketch underrates it, or if its coarse copy does.
Each of the three gets a share of the misses allowed. The first two are measured; the last follows from theory.
"""

from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from adapter.compiler.record import FloatRows, Record
from adapter.lsh.hashing.fit import Fit
from adapter.lsh.protocol import Effort
from adapter.lsh.search.probe import PROBE_EXPONENT, strangeness
from adapter.lsh.search.query import Plan
from adapter.parts import Parts
from adapter.vectors.select import LOWEST

QUERIES = 512
KS = (10, 100)  # rehearsed; a smaller `k` is searched as 10, which finds the nearest all the more surely
MISSES = np.geomspace(0.001, 0.9, 64)  # the shares of neighbours lost for which settings are kept
_QUERIES_FOR_K = (QUERIES, QUERIES // 6)  # a longer answer says more, and costs more
_FEWEST_QUERIES = 24  # with fewer usable rehearsals, a whole table is scanned
# The shares of the misses allowed that set each stage. They add up to more than one because the last two
# are bounds: a sketch is judged in one table, though most rows are met in both, and the margin of a coarse
# copy assumes that every neighbour ties with the last.
_PROBE_SHARE, _SKETCH_SHARE, _BOUND_SHARE = 0.75, 0.6, 0.4
_THOROUGH_MARGIN = 2.5
_FAR_EXTRA, _FAR_SLACK = 0.9, 0.5  # the most that far queries needed, on five real sets
_NEAR_SLACK = 1.45  # rows in tight clusters need no margin, but a query between two clusters does
_WARINESS = (0.045, 0.1), (0, 1.2)  # by the misses allowed: far queries lose more by an early stop than near ones
_LUCK = 0.001  # the least that is taken off a share of misses, because a few hundred rehearsals can be lucky
_RECALL_OF_FIXED_PROBES = 0.99  # sets the margins when `n_probes` is given


class Calibration(Record):
    stops: FloatRows  # for each of KS and MISSES, the doubt to stop at
    margins: FloatRows  # ... the standard errors to allow a sketch
    closeness: float  # of the median query
    probing: float  # its probes to meet ten neighbours; from 1 on, scanning a whole table is quicker


def load_calibration(parts: Parts, name: str) -> Calibration:
    shape = len(KS), len(MISSES)
    return Calibration(
        parts.take_array(f"{name}.stops", np.float32, shape, -np.inf),
        parts.take_array(f"{name}.margins", np.float32, shape, -100, 100),
        parts.take_float(f"{name}.closeness", 1e-3),
        parts.take_float(f"{name}.probing"),
    )


def _leaders(k: int) -> int:
    """How many of the best rows to watch. For a long answer, a part says as much as the whole."""
    return 13 + k // 3


def _uniform_plan(k: int, stop: float, margin: float, floor: float = float(LOWEST)) -> Plan:
    """A plan that treats near and far queries alike."""
    return Plan(k, _leaders(k), 0, stop, 1e-9, margin, margin, margin, floor)


def calibrate(rehearse: Callable[[Plan, Plan, int], tuple[np.ndarray, ...]]) -> Calibration:
    """`rehearse(thorough, usual, n)` runs the kernel of that name on `n` queries, and returns its outputs."""
    stops = np.full((len(KS), len(MISSES)), -np.inf, np.float32)
    margins = np.array([[_bound(miss) for miss in MISSES]] * len(KS), np.float32)
    typical = probing = 1.0
    for row, (k, n) in enumerate(zip(KS, _QUERIES_FOR_K, strict=True)):
        thorough = _uniform_plan(k, -np.inf, _THOROUGH_MARGIN)
        doubts, needed, closeness, probes = rehearse(thorough, _uniform_plan(k, 0, 0), n)
        if len(doubts) >= _FEWEST_QUERIES:
            if k == KS[0]:
                typical, probing = max(float(np.median(closeness)), 1e-3), float(np.median(probes))
            doubts = doubts + strangeness(closeness / typical)[:, None]
            stops[row] = _levels(doubts.clip(-99, 99))
            margins[row] = -_levels(-np.nan_to_num(needed).clip(0, 99))
    return Calibration(stops, margins, typical, probing)


def _levels(values: np.ndarray) -> np.ndarray:
    """For each of MISSES, a level that that share of the (queries, k) `values` fall below, less an allowance for luck.

    The allowance grows where a query's neighbours are lost together, as copies of one vector are.
    """
    shares = (values < np.quantile(values, MISSES, method="lower")[:, None, None]).mean(axis=2)
    luck = np.maximum(1.5 * (shares.std(axis=1) / np.sqrt(len(values)) - 0.1 * MISSES), _LUCK)
    return np.quantile(values, np.maximum(MISSES - luck, 0), method="lower")


def _bound(miss: float) -> float:
    """The margin that a Gaussian error exceeds with probability `miss`."""
    return -NormalDist().inv_cdf(miss)


def _highest_stop(miss: float, buckets: int) -> float:
    """What far queries needed. Stored rows say nothing about it where their first probes are enough."""
    return 1.35 + 0.5 * np.log(miss) - PROBE_EXPONENT * np.log(max(buckets / 100, 1))


def _setting(table: np.ndarray, k: int, miss: float) -> float:
    by_k = [np.interp(np.log(miss), np.log(MISSES), row) for row in table.clip(-1e9)]
    return float(np.interp(np.log(k), np.log(KS), by_k))


def make_plan(calibration: Calibration, fit: Fit, k: int, effort: Effort, filtered: bool, floor: float) -> Plan:
    """The plan for `k` neighbours that score above `floor`.

    It scans the sketches of a whole table where probing does not pay, and where the rehearsals say nothing
    about it: with a floor or a filter, and for a higher recall than they could measure.
    """
    k, miss = max(k, KS[0]), 1 - (_RECALL_OF_FIXED_PROBES if effort.n_probes else effort.recall)
    bound, sketch_bound = _bound(miss * _BOUND_SHARE), _bound(miss * _SKETCH_SHARE)
    near = _setting(calibration.margins, k, miss * _SKETCH_SHARE) + max(sketch_bound - _bound(MISSES[0]), 0)
    near = max(near, sketch_bound - _NEAR_SLACK)
    if floor > LOWEST:
        return _uniform_plan(k, -np.inf, max(near, bound), floor)
    # A sketch's error is the same for any query, but a far query's neighbours may be the rows whose hidden
    # parts happen to score highest.
    far = max(near + _FAR_EXTRA, sketch_bound - _FAR_SLACK) if fit.frame.hidden else max(near, sketch_bound)
    stop = min(_setting(calibration.stops, k, miss * _PROBE_SHARE), _highest_stop(miss, fit.first_table))
    stop -= PROBE_EXPONENT * np.log(max(k / KS[-1], 1))  # past the rehearsals, allow for probes that grow as `k` does
    probes, wariness = 0, float(np.interp(miss, *_WARINESS))
    if filtered:
        stop, near = -np.inf, far
    elif effort.n_probes:
        stop, probes = 1e9, len(fit.forest.roots) * effort.n_probes + 1  # and the overflow
    elif calibration.probing >= 1 or miss * _PROBE_SHARE < 3 * MISSES[0]:
        stop = -np.inf
    return Plan(k, _leaders(k), probes, stop, calibration.closeness, near, far, bound, floor, wariness)
