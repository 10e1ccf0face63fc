"""All that one search reads and writes: the fitted stages, and the scratch space of each."""

from typing import NamedTuple

from adapter.compiler.jit import inline
from adapter.compiler.record import Bytes, Record, view
from adapter.lsh.hashing.filing import Hasher
from adapter.lsh.projection.points import Projection
from adapter.lsh.projection.query import Query, new_query
from adapter.lsh.search.plan import Plan
from adapter.lsh.search.ranking import (
    Ranking,
    new_ranking,
)
from adapter.lsh.search.scan import MOST_AT_ONCE, Scan, new_scan
from adapter.lsh.search.shortlist import (
    Shortlist,
    new_shortlist,
)
from adapter.lsh.search.signals import Signals, new_signals
from adapter.lsh.sketches.buckets import Buckets
from adapter.lsh.sketches.estimate import Estimator, new_estimator
from adapter.vectors.store import Store


class Stages(Record):
    """The fitted tables, as kernels see them."""

    projection: Projection
    hasher: Hasher
    buckets: Buckets
    members: Bytes  # the filter of `membership.py`


class Scratch(Record):
    """Space for one query at a time."""

    query: Query
    estimator: Estimator
    ranking: Ranking
    scan: Scan
    shortlist: Shortlist
    signals: Signals


def take_scratch(idle: list[Scratch], stages: Stages, most_rows: float) -> Scratch:
    """Scratch out of `idle`, which threads share, or else new scratch for up to `most_rows`."""
    try:
        return idle.pop()
    except IndexError:
        pass
    query, estimator = new_query(stages.projection), new_estimator(stages.projection)
    shortlist = new_shortlist(int(most_rows) + 1, MOST_AT_ONCE)
    return Scratch(query, estimator, new_ranking(stages.hasher), new_scan(), shortlist, new_signals())


class Search(NamedTuple):
    store: Store
    stages: Stages
    plan: Plan
    scratch: Scratch


@inline
def view_search(store: int, stages: int, plan: int, scratch: int) -> Search:
    return Search(view(Store, store), view(Stages, stages), view(Plan, plan), view(Scratch, scratch))
