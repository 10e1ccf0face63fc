"""Turn the recall that is asked for into a plan, from a calibration."""

import numpy as np

from adapter.lsh.hashing.filing import Hasher
from adapter.lsh.protocol import Effort
from adapter.lsh.recall.calibration import FILTER_SHARE, KS, Calibration
from adapter.lsh.recall.levels import MISSES, STOP, USUAL_STOP, WORK
from adapter.lsh.search.cost import QUERY_WORK, exact_work
from adapter.lsh.search.plan import Plan, new_plan
from adapter.lsh.search.shortlist import LONGEST_ANSWER
from adapter.vectors.store import Store

_RECALL_OF_FIXED_PROBES = 0.99  # sets the margins when `n_probes` is given
_SHARED_WORK = 0.75  # past the rehearsals, work is taken to grow as this power of `k`


def _between(x: float, known: tuple[int, ...] | np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Interpolate between `rows` by the logarithm of `x`."""
    place = np.interp(np.log(x), np.log(known), np.arange(len(known)))
    low = min(int(place), len(known) - 2)
    return rows[low].astype(np.float64) * (low + 1 - place) + rows[low + 1] * (place - low)


def _levels(calibration: Calibration, k: float, miss: float) -> np.ndarray:
    levels = _between(miss, MISSES, _between(k, KS, calibration.levels).reshape(len(MISSES), -1))
    levels[WORK] *= max(k / KS[-1], 1) ** _SHARED_WORK
    return levels


def make_plan(
    calibration: Calibration, hasher: Hasher, store: Store, fitted_rows: int, k: int, effort: Effort, allowed: float
) -> Plan | None:
    """The plan for `k` neighbours among the share `allowed` of the rows, or None if an exact scan is to be used.

    It depends only on what was fitted, so it stays right while rows are added.
    """
    if k > LONGEST_ANSWER or (effort.recall == 1 and not effort.n_probes):
        return None
    miss, searched = 1 - (_RECALL_OF_FIXED_PROBES if effort.n_probes else effort.recall), max(k, KS[1])
    levels, filter_stop = _levels(calibration, k, miss), _between(miss, MISSES, calibration.filter_stops)
    if allowed < 1:
        # The usual stop moves towards that of the rehearsed filter, and past it for a filter that allows fewer rows.
        fall = max(_levels(calibration, KS[1], miss)[USUAL_STOP] - filter_stop, 0)
        lowered = levels[USUAL_STOP] - fall * np.log(allowed) / np.log(FILTER_SHARE)
        levels[STOP:WORK] = np.minimum(levels[STOP:WORK], lowered)
        # The best `k` rows that are allowed lie among the best `k / allowed`.
        levels[WORK] = _levels(calibration, searched / allowed, miss)[WORK]
    # Below the fewest misses that the rehearsals can count, go by the rules, twice over.
    chosen = levels[:WORK] - 2 * np.log(max(MISSES[0] / miss, 1))
    rules, budget = _between(k, KS, calibration.rules), exact_work(store, allowed * fitted_rows)
    if effort.n_probes and allowed == 1:
        return new_plan(hasher, searched, rules, chosen, miss, probes_each=effort.n_probes)
    quicker = QUERY_WORK + levels[WORK] < budget
    return new_plan(hasher, searched, rules, chosen, miss, budget=budget, work=levels[WORK]) if quicker else None
