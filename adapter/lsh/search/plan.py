"""How hard to search, as kernels see it: rules that turn a query's signals into its margin and its probes."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from adapter.arrays import aligned
from adapter.compiler.jit import inline, step
from adapter.compiler.record import FloatRows, Record
from adapter.compiler.simd import F32, LANES, load, maximum, minimum, total
from adapter.lsh.hashing.centroids import RADII, field_view
from adapter.lsh.hashing.filing import Hasher
from adapter.lsh.search.signals import MOST_LEADERS, Signals

# The rows of `Plan.rules`, each with one value for each signal. A rule is a weighted sum of the signals.
(
    LOWEST_SIGNALS,  # these two are the range that was rehearsed
    HIGHEST_SIGNALS,
    LOSS_WEIGHTS,  # the log-odds that a neighbour's sketch falls short, with no margin,
    SLOPE_WEIGHTS,  # and what each standard error of margin takes off them
    MISS_WEIGHTS,  # the log-odds that no bucket of a neighbour has been probed
    REMOTENESS_WEIGHTS,  # from 0 up to 1 for a query that is near no bucket
    DISTANCE_WEIGHTS,  # the coordinates of its distance from the stored rows' signals
) = range(7)
N_DISTANCES = 4  # rows from `DISTANCE_WEIGHTS` on
N_RULES = DISTANCE_WEIGHTS + N_DISTANCES
GROWTH = 2.0  # of the probes, from round to round
# Within a round, misses are taken to fall as this power of the probes. The calibration replays the same guess, so a
# wrong one costs a little time and no recall.
DECAY = 1.5
_MORE_LEADERS = 22  # than `k`: enough to count shares on
_CODE_SHARE = 0.5  # of the misses. It is a loose bound, which supposes that every neighbour ties with the last.
_SWEEP_SHARE = 0.75  # once the probes would be this share of a table, scanning the rest of the first is quicker
WIDEST_MARGIN = 16.0  # standard errors
LEAST_SLOPE = 1.0  # a Gaussian error's is more than this at any margin
# Queries at the very centre all have the same neighbours, so their luck does not average out. They miss this much less.
_CENTRE_CAUTION = math.log(4)


class Plan(Record):
    k: int
    miss: float  # the share of the neighbours that may be lost
    rules: FloatRows
    code_margin: float  # the standard errors that a refine code is allowed
    loss: float  # a sketch is allowed the margin at which the predicted log-odds of a loss are this low,
    remote_loss: float  # or this low for a query that is near no bucket,
    usual_loss: float  # or this low for one that is like the stored rows
    stop: float  # probe until the predicted log-odds of a miss are this low,
    remote_stop: float  # or this low for a query that is near no bucket,
    usual_stop: float  # or this low for one that is like the stored rows
    first_probes: float
    fixed_probes: float  # if positive: probe so many buckets, whatever the signals say
    sweep_probes: float  # from here on, scan the rest of the first table
    leaders: int
    budget: float  # the work of an exact scan. A query that would take more is given up.
    work: float  # that of a query like the stored rows, or 0 if it is not known


def new_plan(
    hasher: Hasher,
    k: int,
    rules: np.ndarray,
    levels: np.ndarray,
    miss: float,
    probes_each: int = 0,
    budget: float = np.inf,
    work: float = 0.0,
) -> Plan:
    """`levels` are from `loss` to `usual_stop`. `probes_each` fixes the buckets to probe for each table."""
    first_table = np.count_nonzero(field_view(hasher.centroids[: hasher.table_starts[1]], RADII) >= 0)
    loss, remote_loss, usual_loss, stop, remote_stop, usual_stop = levels
    return Plan(
        k,
        miss,
        aligned(rules.reshape(N_RULES, LANES), np.float32),
        -NormalDist().inv_cdf(_CODE_SHARE * miss),
        loss,
        remote_loss,
        usual_loss,
        stop,
        remote_stop,
        usual_stop,
        first_probes=8 * math.sqrt(k / 10),  # enough to hold some dozens of good rows
        fixed_probes=probes_each * len(hasher.trees.roots),
        sweep_probes=_SWEEP_SHARE * first_table,
        leaders=min(k + _MORE_LEADERS, MOST_LEADERS),
        budget=budget,
        work=work,
    )


@inline
def groups_for(probes: Any) -> Any:
    """The groups to open for so many probes. Ranking their buckets then reads about as much as the probes do."""
    return 4 + 0.3 * probes


@inline
def _apply(plan: Plan, rule: int, signals: Signals) -> float:
    """A rule says nothing past the signals that it was fitted to, so they are held to that range."""
    values = maximum(load(F32, signals.values, 0), load(F32, plan.rules, (LOWEST_SIGNALS, 0)))
    values = minimum(values, load(F32, plan.rules, (HIGHEST_SIGNALS, 0)))
    return np.float64(total(values * load(F32, plan.rules, (rule, 0))))


@inline
def usualness(squared_distance: Any) -> Any:
    """1 for a query like the stored rows and 0 for one unlike them, by its signals' whitened distance from theirs."""
    return np.minimum(np.maximum(3 - 2 * np.sqrt(squared_distance), 0), 1)


@step
def margin_and_stop(plan: Plan, signals: Signals, centrality: float) -> tuple[float, float]:
    """The standard errors to allow this query's sketches, and the predicted log-odds of a miss to stop probing at."""
    squares = 0.0
    for rule in range(DISTANCE_WEIGHTS, N_RULES):
        squares += _apply(plan, rule, signals) ** 2
    usual = usualness(squares)
    remote = (1 - usual) * min(max(_apply(plan, REMOTENESS_WEIGHTS, signals), 0), 1)
    loss = plan.loss + remote * (plan.remote_loss - plan.loss) + usual * (plan.usual_loss - plan.loss)
    loss -= _CENTRE_CAUTION * centrality
    stop = plan.stop + remote * (plan.remote_stop - plan.stop) + usual * (plan.usual_stop - plan.stop)
    margin = (_apply(plan, LOSS_WEIGHTS, signals) - loss) / max(_apply(plan, SLOPE_WEIGHTS, signals), LEAST_SLOPE)
    return min(max(margin, 0), WIDEST_MARGIN), stop - _CENTRE_CAUTION * centrality


@inline
def growth_needed(plan: Plan, signals: Signals, stop: float) -> float:
    """The factor by which the probes must grow for the predicted misses to fall to `stop`."""
    factor = max(1 + min((_apply(plan, MISS_WEIGHTS, signals) - stop) / DECAY, 20) / 32, 0)
    for _ in range(5):  # an exponential that has the same bits on every processor
        factor *= factor
    return factor
