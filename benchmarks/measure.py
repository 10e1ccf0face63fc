"""Build, tune and time one contender on one set."""

import math
from dataclasses import dataclass, field, replace

from benchmarks.contenders.base import Contender, Options
from benchmarks.contenders.ours import Hyperplane, effort_asking
from benchmarks.datasets import N_QUERIES, VectorSet
from benchmarks.memory import resident_bytes
from benchmarks.oracle import Oracle
from benchmarks.timing import batch_microseconds, single_microseconds, timed, use_threads
from benchmarks.tuning import Trial, Tuner

K = 10
RECALL = 0.95
BATCH, SINGLE, JOIN = "Batch, µs", "One at a time, µs", "Build and search all, s"
GOALS = {BATCH: (K, RECALL), "Recall 0.99, µs": (K, 0.99), "k = 100, µs": (100, RECALL)}
NO_CHANCE = 1.3  # a build that was this much slower than another while tuning is not timed again
SCAN_QUERIES = 100  # an index that scans every row is timed one at a time on this many queries


@dataclass(frozen=True)
class Plan:
    """What to measure, and on how many threads."""

    builds: list[Options]
    threads: int = 1
    build_threads: int = 1
    goals: tuple[str, ...] = tuple(GOALS)
    join: bool = True  # whether to search for every stored vector


@dataclass(frozen=True)
class Cell:
    value: float
    recall: float
    parameters: str


@dataclass
class Row:
    """A contender's best figures. Build time and memory are those of the build with the best batch time."""

    title: str
    build_threads: int
    build_seconds: float
    memory_bytes: int
    cells: dict[str, Cell] = field(default_factory=dict)  # by column; absent if the recall was not reached
    curve: list[tuple[float, float]] = field(default_factory=list)  # (recall@K, µs) of the tuning runs


@dataclass(frozen=True)
class Build:
    tuner: Tuner
    options: Options
    seconds: float
    memory_bytes: int

    def use(self, trial: Trial) -> str:
        """Configure the index as in `trial`, and name all its parameters."""
        knobs = self.tuner.configure(trial.k, trial.effort, trial.shortlist)
        return ", ".join(filter(None, [*(f"{name}={value}" for name, value in self.options.items()), knobs]))


Choices = dict[str, list[tuple[Build, Trial]]]  # for each goal, the builds that reach it, and how


def measure(kind: type[Contender], oracle: Oracle, plan: Plan) -> list[Row]:
    """One row at equal measured recall. Our indexes get a second, for `recall` set to the goal itself."""
    builds = [_build(kind, oracle, options, plan) for options in plan.builds]
    tuned: Choices = {
        goal: [(build, trial) for build in builds if (trial := build.tuner.quickest(*GOALS[goal]))]
        for goal in plan.goals
    }
    rows = [_time(kind.title, builds[0], tuned, plan)]
    for build, trial in tuned[BATCH]:  # extend the curve to lower recalls
        for divisor in (2, 4):
            build.tuner.trial(K, max(1, trial.effort // divisor), trial.shortlist)
    trials = [trial for build in builds for trial in build.tuner.trials.values() if trial.k == K]
    rows[0].curve = [(trial.recall, trial.microseconds) for trial in trials]
    if issubclass(kind, Hyperplane):
        asked: Choices = {}
        for goal in plan.goals:
            k, recall = GOALS[goal]
            asked[goal] = [(build, build.tuner.trial(k, effort_asking(recall), 0)) for build in builds]
        rows.insert(0, _time(f"{kind.title}, as asked", builds[0], asked, plan))
    return rows


def _build(kind: type[Contender], oracle: Oracle, options: Options, plan: Plan) -> Build:
    """Build up to the first answered query. Every contender is warmed up on a few rows, and then timed once."""
    kind.warm_up(oracle.data, plan.build_threads, **options)
    use_threads(plan.build_threads)
    before = resident_bytes()
    index, seconds = timed(lambda: kind.ready(oracle.data, plan.build_threads, **options))
    memory_bytes = resident_bytes() - before
    index.threads = plan.threads
    use_threads(plan.threads)
    return Build(Tuner(index, oracle), options, seconds, memory_bytes)


def _time(title: str, first: Build, choices: Choices, plan: Plan) -> Row:
    """Time each choice, and keep the best of each column."""
    row = Row(title, plan.build_threads, first.seconds, first.memory_bytes)
    queries = first.tuner.oracle.data.queries

    def keep_best(column: str, cell: Cell) -> bool:
        is_best = cell.value < (row.cells[column].value if column in row.cells else math.inf)
        if is_best:
            row.cells[column] = cell
        return is_best

    for goal, candidates in choices.items():
        for build, trial in candidates:
            if goal != BATCH and trial.microseconds > NO_CHANCE * min(t.microseconds for _, t in candidates):
                continue
            index, parameters = build.tuner.index, build.use(trial)
            is_best = keep_best(goal, Cell(batch_microseconds(index.search, queries), trial.recall, parameters))
            if goal == BATCH:
                singles = queries[: SCAN_QUERIES if index.scans_all else None, None]
                keep_best(SINGLE, Cell(single_microseconds(index.search_one, singles), trial.recall, parameters))
                if is_best:
                    row.build_seconds, row.memory_bytes = build.seconds, build.memory_bytes
    if plan.join and choices[BATCH]:
        row.cells[JOIN] = _join(choices[BATCH], first.tuner.oracle.data)
    return row


def _join(candidates: list[tuple[Build, Trial]], data: VectorSet) -> Cell:
    """The build, plus one search for all the stored vectors. Recall is checked on a sample of them."""
    n = len(data.base)
    build, trial = min(candidates, key=lambda choice: choice[0].seconds + choice[1].microseconds * n / 1e6)
    parameters = build.use(trial)
    found, seconds = timed(lambda: build.tuner.index.search_all(data.base))
    sample = slice(None, None, max(1, n // N_QUERIES))
    recall = Oracle(replace(data, queries=data.base[sample].copy()), K).recall(found[sample])
    return Cell(build.seconds + seconds, recall, parameters)
