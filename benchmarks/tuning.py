"""Find an index's quickest search settings that reach a recall, in few trials."""

import math
from dataclasses import dataclass, replace

from benchmarks.contenders.base import Contender
from benchmarks.oracle import Oracle
from benchmarks.timing import timed

EFFORT_TOLERANCE = 1.02  # the least effort is found to within this factor
SHORTLIST_STEP = 1.4
NOISE = 1.1  # one run may be this much slower than an equally good one
MAX_SHORTLIST = 10_000


@dataclass(frozen=True)
class Trial:
    """One search of all the queries."""

    k: int
    effort: int
    shortlist: int
    recall: float
    microseconds: float  # for each query


class Tuner:
    """Tunes one built index on the oracle's queries, and remembers every trial."""

    def __init__(self, index: Contender, oracle: Oracle) -> None:
        self.index = index
        self.oracle = oracle
        self.trials: dict[tuple[int, int, int], Trial] = {}

    def configure(self, k: int, effort: int, shortlist: int) -> str:
        self.index.k = k
        return self.index.configure(effort, shortlist)

    def trial(self, k: int, effort: int, shortlist: int) -> Trial:
        key = (k, effort, shortlist)
        if key not in self.trials:
            queries = self.oracle.data.queries
            self.configure(*key)
            self.index.search(queries[:8])  # work that is done once for each setting is not timed
            found, seconds = timed(lambda: self.index.search(queries))
            self.trials[key] = Trial(*key, self.oracle.recall(found), seconds / len(queries) * 1e6)
        return self.trials[key]

    def quickest(self, k: int, target: float) -> Trial | None:
        """The quickest trial that reaches `target`, or None if no setting does."""
        if self.index.has_shortlist:
            return self._best_shortlist(k, target)
        return self._least_effort(k, target, 0, self.index.first_effort)

    def _best_shortlist(self, k: int, target: float) -> Trial | None:
        """Walk along the shortlists, each at its least effort, in both directions until the time rises."""
        longest = min(MAX_SHORTLIST, len(self.oracle.data.base))

        def at(step: int, effort: int, limit: float = math.inf) -> Trial | None:
            shortlist = min(k + round(12 * k**0.5 * SHORTLIST_STEP**step), longest)
            trial = self._least_effort(k, target, shortlist, effort, limit)
            return trial and self._repeated(trial)

        for start in range(0, 16, 3):
            if best := at(start, self.index.first_effort):
                break
        else:
            return None
        for direction in (1, -1):
            for step in range(start + direction, start + 10 * direction, direction):
                trial = at(step, best.effort, best.microseconds * NOISE**2)
                if trial is None or trial.microseconds > best.microseconds * NOISE:
                    break
                best = min(best, trial, key=lambda trial: trial.microseconds)
        return best

    def _repeated(self, trial: Trial) -> Trial:
        """`trial` with the better time of two runs, so that one slow run does not lose a good setting."""
        self.configure(trial.k, trial.effort, trial.shortlist)
        seconds = timed(lambda: self.index.search(self.oracle.data.queries))[1]
        microseconds = seconds / len(self.oracle.data.queries) * 1e6
        return replace(trial, microseconds=min(trial.microseconds, microseconds))

    def _least_effort(
        self, k: int, target: float, shortlist: int, effort: int, limit: float = math.inf
    ) -> Trial | None:
        """Bracket the least effort that reaches `target`, then close in. Give up past `limit` µs."""
        low: Trial | None = None  # the greatest effort that falls short
        high: Trial | None = None  # the least that is enough
        effort = min(effort, self.index.max_effort)
        while True:
            trial = self.trial(k, effort, shortlist)
            if trial.recall >= target:
                high = trial
            elif not high and (trial.microseconds > limit or self._is_hopeless(low, trial, target)):
                return None
            else:
                low = trial
            floor = low.effort + 1 if low else 1
            ceiling = high.effort - 1 if high else self.index.max_effort
            if floor > ceiling or (low and high and high.effort <= low.effort * EFFORT_TOLERANCE):
                return high
            effort = min(max(_next_effort(low, high, target), floor), ceiling)

    def _is_hopeless(self, before: Trial | None, after: Trial, target: float) -> bool:
        """Whether it is the shortlist that holds recall back: more effort has closed little of the gap."""
        if not before or not self.index.has_shortlist:
            return False
        return after.recall - before.recall < (target - after.recall) / 4


def _next_effort(low: Trial | None, high: Trial | None, target: float) -> int:
    """Guess the effort that just reaches `target`. Misses fall roughly as a power of the effort."""

    def excess(trial: Trial) -> float:  # log of misses made over misses allowed
        return math.log((1.001 - trial.recall) / (1.001 - target))

    if low and high:
        share = min(max(excess(low) / (excess(low) - excess(high)), 0.15), 0.85)
        return round(low.effort * (high.effort / low.effort) ** share)
    if low:
        return math.ceil(low.effort * min(1.15 * math.exp(excess(low)), 4))
    assert high
    return int(high.effort * max(math.exp(excess(high)) / 1.15, 0.25))
