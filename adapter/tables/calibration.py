"""Turn the recall asked for into a plan, from rehearsals with stored rows that the tables were not fitted to.

A neighbour is lost if its buckets are not probed, if its sketch underrates it, or if its coarse copy does.
Each of the three gets a share of the misses allowed. The first two are measured; the last follows from theory.
"""

from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from adapter.kernels.probe import PROBE_EXPONENT, strangeness
from adapter.kernels.query import Plan
from adapter.kernels.record import FloatRows, Record
from adapter.kernels.select import LOWEST
from adapter.tables.recipe import Effort

QUERIES = 512
KS = (10, 100)  # rehearsed; a smaller `k` is searched as 10, which finds the nearest all the more surely
MISSES = np.geomspace(0.001, 0.9, 64)  # the shares of neighbours lost for which settings are kept
_QUERIES_FOR_K = (QUERIES, QUERIES // 6)  # a longer answer says more, and costs more
_FEWEST_QUERIES = 24  # with fewer usable rehearsals, a whole table is scanned
# The shares of the misses allowed that set each stage. They add up to more than one because the last two
# are bounds: a sketch is judged in one table, though most rows are met in both, and the margin of a coarse
# copy assumes that every neighbour ties with the last.
_PROBE_SHARE, _SKETCH_SHARE, _BOUND_SHARE = 0.8, 0.6, 0.4
_EXTRA_LEADERS = 6
_THOROUGH_MARGIN = 2.5
_FAR_EXTRA = 0.8  # the neighbours of a far query may be those whose hidden parts happen to score highest
_RECALL_OF_FIXED_PROBES = 0.99  # sets the margins when `n_probes` is given


class Calibration(Record):
    stops: FloatRows  # for each of KS and MISSES, the doubt to stop at
    margins: FloatRows  # ... the standard errors to allow a sketch
    closeness: float  # of the median query


def _uniform_plan(k: int, stop: float, margin: float, floor: float = LOWEST) -> Plan:
    """A plan that treats near and far queries alike."""
    return Plan(k, k + _EXTRA_LEADERS, 0, stop, 1e-9, margin, margin, margin, float(floor))


def calibrate(rehearse: Callable[[Plan, Plan, int], tuple[np.ndarray, ...]]) -> Calibration:
    """`rehearse(thorough, usual, n)` runs the kernel of that name on `n` queries, and returns its outputs."""
    stops = np.full((len(KS), len(MISSES)), -np.inf, np.float32)
    margins = np.array([[_bound(miss) for miss in MISSES]] * len(KS), np.float32)
    typical = 1.0
    for row, (k, n) in enumerate(zip(KS, _QUERIES_FOR_K, strict=True)):
        thorough = _uniform_plan(k, -np.inf, _THOROUGH_MARGIN)
        doubts, needed, closeness = rehearse(thorough, _uniform_plan(k, 0, 0), n)
        if len(doubts) >= _FEWEST_QUERIES:
            typical = typical if row else max(float(np.median(closeness)), 1e-3)
            doubts = doubts + strangeness(closeness / typical)[:, None]
            stops[row] = np.quantile(doubts.clip(-99, 99), MISSES, method="lower")
            margins[row] = np.quantile(np.nan_to_num(needed).clip(0, 99), 1 - MISSES, method="higher")
    return Calibration(stops, margins, typical)


def _bound(miss: float) -> float:
    """The margin that a Gaussian error exceeds with probability `miss`."""
    return -NormalDist().inv_cdf(miss)


def _setting(table: np.ndarray, k: int, miss: float) -> float:
    by_k = [np.interp(np.log(miss), np.log(MISSES), row) for row in table.clip(-1e9)]
    return float(np.interp(np.log(k), np.log(KS), by_k))


def make_plan(calibration: Calibration, k: int, effort: Effort, n_tables: int, floor: float = LOWEST) -> Plan:
    """The plan for `k` neighbours that score above `floor`.

    It scans the sketches of a whole table where the rehearsals say nothing about probing: with a floor or a
    filter, and for a higher recall than they could measure.
    """
    k, miss = max(k, KS[0]), 1 - (_RECALL_OF_FIXED_PROBES if effort.n_probes else effort.recall)
    near, bound = _setting(calibration.margins, k, miss * _SKETCH_SHARE), _bound(miss * _BOUND_SHARE)
    near += max(_bound(miss * _SKETCH_SHARE) - _bound(MISSES[0]), 0)  # past what could be measured
    if floor > LOWEST:
        return _uniform_plan(k, -np.inf, max(near, bound), floor)
    far, probes = near + _FAR_EXTRA, n_tables * (effort.n_probes or 0)
    # Beyond the largest `k` rehearsed, allow for probes that grow in proportion to it.
    stop = _setting(calibration.stops, k, miss * _PROBE_SHARE) - PROBE_EXPONENT * np.log(max(k / KS[-1], 1))
    closeness = calibration.closeness
    if effort.filtered or miss * _PROBE_SHARE < 3 * MISSES[0]:
        stop, closeness, probes = -np.inf, np.inf, 0  # every query counts as far
    stop = 1e9 if probes else stop
    return Plan(k, k + _EXTRA_LEADERS, probes, stop, closeness, near, far, bound, float(floor))
