"""The scratch space of a search, for one query at a time. Each stage has a record, and says how large it is.

Kernels write whole vectors, so most arrays have places to spare.
"""

from adapter.arrays import zeroed
from adapter.compiler.record import Bytes, FloatRows, Floats, IntRows, Ints, Longs, Record
from adapter.compiler.simd import LANES, LINE
from adapter.lsh.hashing.fit import Fit, HashedQuery, new_hashed_query
from adapter.lsh.projection.codes import padded
from adapter.lsh.projection.query import ProjectedQuery, new_projected_query
from adapter.lsh.sketches.sketch import Lookup, new_lookup
from adapter.vectors.select import SPARE

LONGEST_ANSWER = 2048  # a larger `k` is searched exactly
MOST_SORTED = 256  # buckets at once: a key keeps eight bits for its place
AGENDA = 64  # blocks scanned at a time, give or take a bucket
AHEAD = 16  # blocks fetched ahead of the one being scanned
CAPACITY = 4096  # when this many candidates, or finalists, are waiting, they are dealt with
N_MEASURES = 6
_RANKING = LONGEST_ANSWER + 4 * SPARE


class Probing(Record):
    products: Floats  # for each bucket, the query's unscaled product with its mean
    priorities: Floats  # ... -inf once it is queued
    turns: Ints  # ... its place in the queue
    queue: Ints  # buckets in the order they are probed
    places: Ints
    keys: Ints
    n_queued: int = 0
    n_probed: int = 0
    best_cosine: float = 0.0  # with a bucket's mean
    closeness: float = 0.0


def _new_probing(fit: Fit) -> Probing:
    each = dict.fromkeys(["products", "priorities", "turns", "queue", "places"], padded(len(fit.sizes) + 2 * LANES))
    return zeroed(Probing, **each, keys=2 * (MOST_SORTED + LANES))


class Scanning(Record):
    measures: FloatRows  # for each bucket being scanned, the terms that its rows' estimates share
    agenda: IntRows  # for each block being scanned: the block, its row of `measures`, and the rows from there on
    estimates: Floats  # ... its rows' estimates
    bounds: Floats  # ... and those plus the margin
    leaders: Longs  # a ranking by the sketches' estimates
    n_scanned: int = 0  # rows, once for each table that they were met in
    margin: float = 0.0


def _new_scanning() -> Scanning:
    measures, agenda, rows = (AGENDA + 1, N_MEASURES), (3, AGENDA + AHEAD + 2 * LANES), (AGENDA + LANES) * LANES
    return zeroed(Scanning, measures=measures, agenda=agenda, estimates=rows, bounds=rows, leaders=_RANKING)


class Shortlist(Record):
    candidate_bounds: Floats  # rows that their sketches could not rule out
    candidates: Ints
    finalist_bounds: Floats  # rows that their coarse copies could not rule out
    finalist_floors: Floats  # the least that those may score
    finalists: Ints
    batch: Ints
    batch_bounds: Floats
    rescored: Ints
    scores: Floats
    seen: Bytes  # a bit for each row that has been refined
    winners: Longs  # a ranking by exact score
    n_candidates: int = 0
    n_finalists: int = 0
    limit: float = 0.0  # a row that cannot reach this is not wanted


def _new_shortlist(most_rows: int) -> Shortlist:
    waiting = dict.fromkeys(Shortlist.dtypes, 2 * CAPACITY + (AGENDA + 4 * LANES) * LANES)
    return zeroed(Shortlist, **waiting | {"seen": most_rows // 8 + 2 * LINE, "winners": _RANKING})


class Work(Record):
    query: ProjectedQuery
    hashed: HashedQuery
    lookup: Lookup
    probing: Probing
    scanning: Scanning
    shortlist: Shortlist


def new_work(fit: Fit, most_rows: int) -> Work:
    """Scratch for tables of up to `most_rows`."""
    stages = new_projected_query(fit.frame), new_hashed_query(fit), new_lookup(fit.frame)
    return Work(*stages, _new_probing(fit), _new_scanning(), _new_shortlist(most_rows))
