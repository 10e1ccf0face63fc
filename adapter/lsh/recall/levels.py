"""Replay a rehearsal, to find the least care with which every kind of query keeps a recall.

A *level* is a number that a rule's prediction is compared with: the log-odds of losing a neighbour. The rules may be
poor, and a level far from the loss that it gives. Only the losses that are counted here decide.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from adapter.lsh.recall.notes import Notes
from adapter.lsh.recall.queries import DETAILS, OUTLYING, ROWS
from adapter.lsh.recall.rehearsal import PROBING_WORK, REFINING_WORK
from adapter.lsh.search import plan
from adapter.lsh.search.plan import DECAY, GROWTH, LEAST_SLOPE, WIDEST_MARGIN, usualness

MISSES = np.array([0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.4])  # the shares of neighbours lost for which levels are found
# What is found for each: the six levels of a `Plan`, in its order, and the held rows' mean work.
LOSS, REMOTE_LOSS, USUAL_LOSS, STOP, REMOTE_STOP, USUAL_STOP, WORK = range(N_LEVELS := 7)
NEVER = -1000.0  # a level that no prediction reaches: the widest margin, or a scan of a whole table
_LEVELS = np.r_[NEVER, -16:-9:0.5, -9:1:0.1]  # that are tried
_ERRORS = 1.5  # standard errors by which each kind of query must keep the promise
_SKETCH_SHARES = 0.1, 0.5  # the least and the most of the rows' misses that the sketches may make,
_MOST_OF_ANY_KIND = 2 / 3  # and the most of any other kind's, standard errors included
_RESERVE = 0.2  # of the promised misses is kept back, because real queries are of no rehearsed kind
_BEYOND_THE_RULE = 0.5  # the usual stop may be this much higher than the rule predicts, where the losses allow it
_WELL_COUNTED = 0.05  # at this share of misses, each kind of query loses some dozens of neighbours
_HARDER = 1 / 3  # this share of the held rows, the hardest, must keep the promise by themselves


def _promised_miss(miss: float) -> float:
    """The most that may be missed when `miss` is asked for."""
    return miss + min(0.01, miss / 2)


def _aim(miss: float) -> float:
    return (1 - _RESERVE) * _promised_miss(miss)


class _Replay(NamedTuple):
    """A rehearsal under given rules. The harder held rows are listed again, as a kind of their own."""

    kinds: np.ndarray  # (queries,)
    usual: np.ndarray  # (queries, 1), from 0 to 1: how like the stored rows each is,
    remote: np.ndarray  # and how far from all of them
    stops: np.ndarray  # (tables, queries, k): the highest stop at which each sketch is met,
    losses: np.ndarray  # and the highest `Plan.loss` at which it is good enough
    row_predictions: np.ndarray  # (held rows, rounds): the log-odds of a miss
    row_rounds: np.ndarray  # the held rows' `Notes.rounds`


def _meeting_stops(probes: np.ndarray, predicted: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """A query gets so many probes if every earlier round asks for a whole round more, and the last for enough."""
    whole = np.minimum.accumulate(predicted - DECAY * np.log(GROWTH), axis=1)
    whole = np.column_stack([np.full(len(whole), np.inf), whole])
    last = np.arange(len(whole))[:, None, None], np.maximum(np.searchsorted(sizes, probes) - 1, 0)
    stops = np.maximum(np.minimum(whole[last], predicted[last] - DECAY * np.log(probes / sizes[last[1]])), NEVER)
    return np.where(probes <= sizes[0], np.inf, np.where(np.isinf(probes), -np.inf, stops))


def _replay(notes: Notes, rules: np.ndarray, sizes: np.ndarray) -> _Replay:
    first, is_row = notes.signals[:, 0] @ rules.T, notes.kinds == ROWS
    predicted = np.nan_to_num(notes.signals @ rules[plan.MISS_WEIGHTS], nan=NEVER)
    usual = usualness(np.square(first[:, plan.DISTANCE_WEIGHTS :]).sum(axis=1, keepdims=True))
    remote = first[:, plan.REMOTENESS_WEIGHTS, None].clip(0, 1) * (1 - usual)
    loss, slope = first[:, plan.LOSS_WEIGHTS, None, None], first[:, plan.SLOPE_WEIGHTS, None, None].clip(LEAST_SLOPE)
    losses = np.where(notes.margins > 0, loss - slope * notes.margins.clip(max=WIDEST_MARGIN), np.inf)
    harder = np.flatnonzero(is_row & (predicted[:, 0] >= np.quantile(predicted[is_row, 0], 1 - _HARDER)))
    listed, kinds = np.r_[: len(first), harder], np.r_[notes.kinds, np.full(len(harder), notes.kinds.max() + 1)]
    stops, losses = (
        np.moveaxis(a[listed], 2, 0).copy() for a in (_meeting_stops(notes.probes, predicted, sizes), losses)
    )
    return _Replay(kinds, usual[listed], remote[listed], stops, losses, predicted[is_row], notes.rounds[is_row])


def _highest_level(kinds: np.ndarray, found: np.ndarray, allowed: ArrayLike, errors: ArrayLike) -> float:
    """The highest level at which each kind's mean loss, plus `errors` of its standard errors, is `allowed`.

    `found` is (queries, k): the level up to which each neighbour is found.
    """
    counts, k, steps = np.maximum(np.bincount(kinds), 1)[:, None], found.shape[1], len(_LEVELS) + 1
    cells = (kinds[:, None] * steps + np.searchsorted(_LEVELS, np.sort(found), "right")).ravel()
    # A query's `j`th loss adds `1 / k` to the share that it has lost, and `(2 j - 1) / k^2` to that share's square.
    means, squares = (
        np.bincount(cells, np.tile(gains, len(kinds)), len(counts) * steps).reshape(-1, steps).cumsum(axis=1) / counts
        for gains in (np.full(k, 1 / k), np.arange(1, 2 * k, 2) / k**2)
    )
    bounds = means.T + errors * np.sqrt(np.maximum(squares - np.square(means), 0) / counts).T
    return _LEVELS[max(np.argmin(np.append((bounds <= allowed).all(axis=1)[:-1], False)) - 1, 0)]


def _work(replay: _Replay, stop: float) -> tuple[float, float]:
    """The held rows' mean work of probing, and of refining."""
    rounds, further = replay.row_rounds, (replay.row_predictions - stop) / DECAY
    going = (further >= np.log(GROWTH)) & np.roll(~np.isnan(rounds[:, :, 0]), -1, axis=1)
    going[:, -1] = False
    last = np.arange(len(rounds)), going.argmin(axis=1)
    growth = np.exp(further[last].clip(0, np.log(GROWTH)))
    return (rounds[last][:, PROBING_WORK] * growth).mean(), rounds[last][:, REFINING_WORK].mean()


def _raised(kinds: np.ndarray, found: np.ndarray, base: float, shares: np.ndarray, *bound: ArrayLike) -> float:
    """`_highest_level`, if each query's own level moves from `base` towards it by the query's share."""
    return max(_highest_level(kinds, base + (found - base) / np.maximum(shares, 1e-6), *bound), base)


def _each_loss(replay: _Replay, loss: float, remote_loss: float, usual_loss: float) -> np.ndarray:
    """(queries, 1): the level that each query's sketches get."""
    return loss + replay.remote * (remote_loss - loss) + replay.usual * (usual_loss - loss)


def _usual_bound(replay: _Replay, miss: float) -> tuple[np.ndarray, np.ndarray]:
    """What each kind may miss at the usual stop, and the standard errors that count against it."""
    errors = np.ones(replay.kinds.max() + 1)
    allowed = np.full(len(errors), _promised_miss(miss))
    allowed[ROWS], errors[ROWS] = miss, 0  # the held rows are many, and aim at the recall itself
    # The outlying and the harder rows are only a part of those, and details are made to be harder than any real query.
    errors[np.isin(np.arange(len(errors)), (OUTLYING, DETAILS, len(errors) - 1))] = -1  # a kind may have no query left
    return allowed, errors


def _levels_for(replay: _Replay, k: int, miss: float) -> tuple[float, ...]:
    kinds, stops, losses = replay.kinds, replay.stops[:, :, :k], replay.losses[:, :, :k]
    is_rows, as_predicted = np.arange(kinds.max() + 1) == ROWS, np.log(miss)
    aim = _aim(miss)
    # A raised loss is for the remote kinds. Few queries of the others share in it, so they are allowed more.
    is_remote = np.bincount(kinds, replay.remote[:, 0]) > np.bincount(kinds) / 2
    # Halving its misses costs either stage about the same factor, so the best shares are those of their work.
    probing, refining = _work(replay, as_predicted)
    share = np.clip(refining / (probing + refining), *_SKETCH_SHARES)
    allowed, errors = np.where(is_rows, share * miss, _MOST_OF_ANY_KIND * aim), _ERRORS * ~is_rows
    found = np.where(stops >= np.minimum(stops.max(axis=0), as_predicted), losses, -np.inf).max(axis=0)
    # Where nothing was lost, a level goes no higher than the rule's own word allows.
    loss = _highest_level(kinds, found, allowed, errors)
    usual_loss = min(_raised(kinds, found, loss, replay.usual, allowed, errors), max(loss, as_predicted))
    found -= replay.usual * (usual_loss - loss)
    allowed = np.where(is_remote | is_rows, allowed, (allowed + aim) / 2)
    remote_loss = min(_raised(kinds, found, loss, replay.remote, allowed, errors), max(loss, as_predicted))
    # The stops are set on the losses of both stages together.
    found = np.where(losses >= _each_loss(replay, loss, remote_loss, usual_loss), stops, -np.inf).max(axis=0)
    stop = min(_highest_level(kinds, found, aim, _ERRORS), as_predicted)
    # Real remote queries, such as another modality's, share an offset and so much of their luck. Their stop is raised
    # with twice the care, and only where the losses are many enough to count.
    remote = _raised(kinds, found, stop, replay.remote, _promised_miss(miss), _ERRORS * (1 + is_remote))
    remote = min(remote, as_predicted if miss >= _WELL_COUNTED else stop)
    found -= replay.remote * (remote - stop)
    usual = min(_raised(kinds, found, stop, replay.usual, *_usual_bound(replay, miss)), as_predicted + _BEYOND_THE_RULE)
    return loss, remote_loss, usual_loss, stop, remote, usual, sum(_work(replay, usual))


def find_levels(notes: Notes, rules: np.ndarray, sizes: np.ndarray, ks: tuple[int, ...]) -> np.ndarray:
    """(ks, MISSES, N_LEVELS), for the nearest `k` of the neighbours that were rehearsed."""
    replay = _replay(notes, rules, sizes)
    levels = np.array([[_levels_for(replay, k, miss) for miss in MISSES] for k in ks])
    # At a high recall, a kind's few losses may be absent by luck. So the stop must fall at least as fast as the misses.
    for at in np.flatnonzero(MISSES < _WELL_COUNTED)[::-1]:
        implied = levels[:, at + 1, STOP] + np.log(MISSES[at] / MISSES[at + 1])
        levels[:, at, STOP] = np.minimum(levels[:, at, STOP], implied.clip(NEVER))
    return levels


def filtered_stops(notes: Notes, rules: np.ndarray, sizes: np.ndarray, levels: np.ndarray) -> list[float]:
    """For each of MISSES, the stop for held rows behind a filter. `levels` are those without one."""
    replay, stops = _replay(notes, rules, sizes), []
    for miss, losses in zip(MISSES, levels[:, LOSS:STOP], strict=True):
        found = np.where(replay.losses >= _each_loss(replay, *losses), replay.stops, -np.inf).max(axis=0)
        errors = np.where(np.arange(replay.kinds.max() + 1) == ROWS, _ERRORS, -1)
        stops.append(min(_highest_level(replay.kinds, found, _aim(miss), errors), np.log(miss)))
    return stops
