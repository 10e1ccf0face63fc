"""Find the exact answers for some queries, rehearse them in parallel, and gather the notes."""

from typing import NamedTuple

import numpy as np

from adapter.compiler.simd import LANES
from adapter.lsh.recall.queries import Queries
from adapter.lsh.recall.rehearsal import COUNTS, rehearse_queries
from adapter.lsh.search.plan import GROWTH, N_RULES, Plan, new_plan
from adapter.lsh.search.state import Scratch, Stages, take_scratch
from adapter.lsh.sketches.buckets import occupancy
from adapter.threads import in_parts
from adapter.vectors.metrics import flipped
from adapter.vectors.search import search_exactly
from adapter.vectors.store import Store

_MOST_EQUAL = 28  # a query that equals more stored rows than this is not rehearsed
_TYPICAL_MISS = 0.05  # sets the refine codes' margin


class Answers(NamedTuple):
    rows: np.ndarray  # (queries, k), best first, without those that equal the query
    scores: np.ndarray
    equal: np.ndarray  # (queries, any): the rows that equal the query, and otherwise -1


class Notes(NamedTuple):
    """Rounds that a query did not reach have NaN."""

    kinds: np.ndarray  # (queries,)
    signals: np.ndarray  # (queries, rounds, 16)
    rounds: np.ndarray  # (queries, rounds, 3). COUNTS is 0 where only a missing neighbour kept the rehearsal going.
    probes: np.ndarray  # (queries, k, tables): how many it took to meet each neighbour in each table
    margins: np.ndarray  # (queries, k, tables): the least with which its sketch there is good enough


def exact_answers(store: Store, queries: Queries, k: int, allowed: np.ndarray | None = None) -> tuple[Queries, Answers]:
    """The queries that can be rehearsed, and their neighbours. A stored row is no neighbour of itself."""
    D, I = (np.empty((len(queries.rows), k + _MOST_EQUAL), dtype) for dtype in (np.float32, np.int64))
    search_exactly(store, queries.vectors, D, I, allowed)
    own_score = np.where(queries.rows[:, None] == I, D, -np.inf).max(axis=1, keepdims=True)
    usable = (equal := own_score == D).sum(axis=1) <= _MOST_EQUAL
    D, I, equal = D[usable], I[usable], equal[usable]
    rows, scores = (np.take_along_axis(a, np.argsort(equal, kind="stable")[:, :k], 1) for a in (I, D))
    return queries.some(usable), Answers(rows, flipped(store.metric, scores), np.where(equal, I, -1))


def locate_sketches(stages: Stages) -> np.ndarray:
    """(rows, tables): the place of each row's sketch in each table. A row in the overflow has that one in all."""
    buckets, (owners, used) = stages.buckets, occupancy(stages.buckets)
    places = np.empty((buckets.n_rows, len(stages.hasher.trees.roots)), np.int64)
    first_buckets = LANES * stages.hasher.table_starts
    for table in range(places.shape[1]):
        inside = (first_buckets[table] <= owners) & (owners < first_buckets[table + 1]) | (owners == first_buckets[-1])
        lanes = used & inside[:, None]
        places[buckets.rows[:, :LANES][lanes], table] = np.flatnonzero(lanes)
    return places


def rehearsal_plan(stages: Stages, k: int) -> Plan:
    """With no rules, a `loss` of -1 is a margin of 1. The signals do not depend on it."""
    return new_plan(stages.hasher, k, np.zeros((N_RULES, LANES)), np.full(6, -1), _TYPICAL_MISS)


def round_sizes(plan: Plan) -> np.ndarray:
    """The probes at the end of each round that comes before a sweep."""
    sizes = plan.first_probes * GROWTH ** np.arange(32)
    return sizes[: max(np.count_nonzero(sizes < plan.sweep_probes), 1)]


def rehearse(store: Store, stages: Stages, plan: Plan, queries: Queries, answers: Answers, places: np.ndarray) -> Notes:
    """Rehearse for `plan.k` neighbours. `places` are from `locate_sketches`."""
    n, n_rounds, places = len(queries.rows), len(round_sizes(plan)), places[answers.rows[:, : plan.k]]
    buckets = occupancy(stages.buckets)[0][places // LANES]
    groups = np.searchsorted(stages.hasher.group_starts, buckets // LANES, "right") - 1
    sketches = np.stack([buckets, groups, places], axis=-1).reshape(n, plan.k * places.shape[2], 3)
    signals, rounds = (np.full((n, n_rounds, size), np.nan, np.float32) for size in (LANES, 3))
    probes, margins = np.zeros((2, *sketches.shape[:2]), np.float32)
    arrays = (
        queries.vectors,
        answers.equal,
        answers.scores[:, plan.k - 1].copy(),
        sketches,
        signals,
        rounds,
        probes,
        margins,
    )
    idle: list[Scratch] = []

    def run(some: slice) -> None:
        scratch = take_scratch(idle, stages, stages.buckets.n_rows)
        rehearse_queries(
            (store.address, stages.address, plan.address, scratch.address), *(array[some] for array in arrays)
        )
        idle.append(scratch)

    in_parts(run, n, 16)
    probes, margins = np.where(probes > 0, probes, np.inf).reshape(places.shape), margins.reshape(places.shape)
    probes[:, :, 0] = np.minimum(probes[:, :, 0], plan.sweep_probes)
    usable = ~np.isnan(rounds[:, 0, COUNTS])
    return Notes(*(array[usable] for array in (queries.kinds, signals, rounds, probes, np.nan_to_num(margins))))
