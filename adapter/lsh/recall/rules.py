"""Fit the rules of a plan to the notes of a rehearsal. They rank queries by need; `levels.py` sets the recall."""

import numpy as np

from adapter.compiler.simd import LANES
from adapter.lsh.recall.notes import Notes
from adapter.lsh.recall.queries import ROWS
from adapter.lsh.recall.rehearsal import COUNTS
from adapter.lsh.search import plan, signals
from adapter.lsh.search.signals import N_FIRST_SIGNALS, N_SIGNALS

_STEPS = 12  # of Newton's method
_PENALTY = 0.1  # on a weight's distance from its prior, in queries' worth of evidence
_RELEVANT = 0.1  # rounds that miss much more than this share are never the last, and weigh less
_MARGINS = np.arange(0.5, 3, 0.5)  # at which the sketches' losses are fitted
_USUAL_SHARES = 0.8, 0.97  # the least and the most of the held rows that count as wholly usual
_PASSING = 0.25  # within those limits, at most this share of the other queries are mostly usual
_HALF_USUAL = 1.25  # the distance at which `plan.usualness` is a half
_REMOTE = 0.375, 0.25  # a query becomes remote between these shares of a typical row's closeness
# The rule for misses leaves these out. The leaders' closeness serves as well, and stays true behind a filter.
_UNFILTERED = [signals.CLOSENESS, signals.HIDDEN_CLOSENESS]
_DISTANCE_SIGNALS = [signals.CENTRE_WEIGHT, signals.LOG_NORM, signals.HIDDEN_SHARE, signals.CLOSENESS]


def _logistic_weights(x: np.ndarray, shares: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """The weights with which `x @ weights` predicts the log-odds of `shares`, best where those are small."""
    weights, penalty = prior.copy(), _PENALTY * np.eye(len(prior))
    for step in range(_STEPS):
        predicted = 1 / (1 + np.exp(-(x @ weights).clip(-30, 30)))
        relevance = 1 / (1 + (predicted / _RELEVANT) ** 2) if step >= _STEPS // 2 else 1
        gradient = x.T @ (relevance * (shares - predicted)) - penalty @ (weights - prior)
        change = np.linalg.solve((x.T * (relevance * predicted * (1 - predicted))) @ x + penalty, gradient)
        weights += change / max(np.abs(x @ change).mean() / 2, 1)  # a whole step can overshoot from far away
    return weights


def _miss_weights(notes: Notes, sizes: np.ndarray) -> np.ndarray:
    missed = (notes.probes.min(axis=2)[:, None] > sizes[:, None]).mean(axis=2)
    counts, prior = notes.rounds[:, :, COUNTS] == 1, np.zeros(N_SIGNALS)
    # Where the rehearsals miss too little to learn from, capture and recapture has the say.
    prior[signals.ONE], prior[signals.LOG_MET_ONCE] = -1, 1
    x = notes.signals[counts][:, :N_SIGNALS].astype(np.float64)
    x[:, _UNFILTERED] = 0
    return _logistic_weights(x, missed[counts], prior)


def _sketch_weights(notes: Notes) -> np.ndarray:
    """The two rules for the log-odds that a neighbour's sketch falls short: `loss - slope * margin`."""
    needed = np.take_along_axis(notes.margins, notes.probes.argmin(axis=2)[:, :, None], 2)
    first = notes.signals[:, 0, :N_FIRST_SIGNALS].astype(np.float64).repeat(len(_MARGINS), axis=0)
    x, prior = np.hstack([first, -first * np.tile(_MARGINS, len(needed))[:, None]]), np.zeros((2, N_FIRST_SIGNALS))
    prior[:, signals.ONE] = -1, 2
    return _logistic_weights(x, (needed > _MARGINS).mean(axis=1).ravel(), prior.ravel()).reshape(prior.shape)


def _distance_weights(notes: Notes) -> np.ndarray:
    """Whiten the held rows' first signals, so that the usual ones lie within a distance of 1 from their mean."""
    every, is_row = notes.signals[:, 0][:, _DISTANCE_SIGNALS].astype(np.float64), notes.kinds == ROWS
    usual = every[is_row]
    mean, weights = usual.mean(axis=0), np.zeros((plan.N_DISTANCES, N_FIRST_SIGNALS))
    whitening = np.linalg.cholesky(np.linalg.inv(np.cov(usual.T) + 1e-4 * np.eye(len(mean))))
    distances = np.linalg.norm((every - mean) @ whitening, axis=1)
    # Queries that pass for rows share their stop, and make it longer for all.
    apart = np.inf if is_row.all() else np.quantile(distances[~is_row], _PASSING) / _HALF_USUAL
    whitening /= max(np.clip(apart, *np.quantile(distances[is_row], _USUAL_SHARES)), 1)
    weights[:, _DISTANCE_SIGNALS], weights[:, signals.ONE] = whitening.T, -mean @ whitening
    return weights


def fit_rules(notes: Notes, sizes: np.ndarray) -> np.ndarray:
    """`Plan.rules`. `sizes` are the probes at the end of each round."""
    rules = np.zeros((plan.N_RULES, LANES), np.float32)
    rules[plan.LOWEST_SIGNALS] = np.nanmin(notes.signals, axis=(0, 1))
    rules[plan.HIGHEST_SIGNALS] = np.nanmax(notes.signals, axis=(0, 1))
    rules[plan.HIGHEST_SIGNALS, signals.LOG_MET_ONCE] = 1  # more of these always mean more misses
    rules[[plan.LOSS_WEIGHTS, plan.SLOPE_WEIGHTS], :N_FIRST_SIGNALS] = _sketch_weights(notes)
    rules[plan.MISS_WEIGHTS, :N_SIGNALS] = _miss_weights(notes, sizes)
    rules[plan.DISTANCE_WEIGHTS :, :N_FIRST_SIGNALS] = _distance_weights(notes)
    closeness = max(np.median(notes.signals[notes.kinds == ROWS, 0, signals.CLOSENESS]), 0.01)
    begins, whole = _REMOTE
    rules[plan.REMOTENESS_WEIGHTS, [signals.ONE, signals.CLOSENESS]] = np.r_[begins, -1 / closeness] / (begins - whole)
    return rules
