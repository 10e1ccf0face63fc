"""Choose the buckets to probe: rank the groups, open the best of them, and rank the buckets in those.

The *priority* of a bucket or a group is how high its best rows are likely to score. It is the score of its centroid,
stretched to the norm of its members, plus what a standard deviation would add to the score of its farthest member.
"""

import numpy as np

from adapter.arrays import zeroed
from adapter.compiler.jit import inline, step
from adapter.compiler.record import Floats, Ints, Record
from adapter.compiler.simd import F32, LANES, fma, load, maximum, prefetch, save, square_root, where
from adapter.lsh.hashing.centroids import (
    DEVIATIONS,
    MEAN_BIASES,
    MEAN_SQUARES,
    MEMBER_NORMS,
    RADII,
    along_centroids,
    panel_field,
)
from adapter.lsh.hashing.filing import Hasher, list_panels, most_listed
from adapter.lsh.projection.points import SUM
from adapter.lsh.projection.query import Query
from adapter.vectors.select import LOWEST, cutoff, take

_DEVIATIONS = 2.0  # the greatest of a few dozen Gaussian values lies about this many above their mean


class Ranking(Record):
    group_priorities: Floats  # -inf once a group is open
    panels: Ints  # the panels of the open groups, in the order they were opened
    priorities: Floats  # for each lane of those panels; -inf once its bucket is queued
    alongs: Floats  # for each lane of those panels, the query's coordinate along its centroid
    places: Ints
    queue: Ints  # the buckets to probe
    queue_alongs: Floats
    queue_priorities: Floats
    queued: Floats  # for each bucket, its priority if it is in the queue, and otherwise -inf
    own_bucket: int = 0  # where the first table would file the query. It is queued whatever its priority.
    n_groups: int = 0  # that are open
    n_panels: int = 0
    n_queued: int = 0
    level: float = 0.0  # the priority down to which the last round queued,
    last_level: float = 0.0  # and the round before it


def new_ranking(hasher: Hasher) -> Ranking:
    """Kernels write whole vectors, so every array has places to spare. `panels` and `alongs` serve filing too."""
    groups, buckets = (LANES * (len(panels) + 2) for panels in (hasher.group_centroids, hasher.centroids))
    each_bucket = dict.fromkeys(["priorities", "queue", "queue_alongs", "queue_priorities", "queued"], buckets)
    ranking = zeroed(
        Ranking,
        group_priorities=groups,
        panels=most_listed(hasher),
        alongs=LANES * most_listed(hasher),
        places=max(groups, buckets),
        **each_bucket,
    )
    ranking.queued[:] = -np.inf
    return ranking


@step
def _rank(ranking: Ranking, panels: np.ndarray, first: int, end: int, query: Query, out: np.ndarray) -> None:
    """Find the `alongs` and the priorities of `ranking.panels[first:end]`. A lane that is not in use gets -inf."""
    f32, listed, alongs = np.float32, ranking.panels, ranking.alongs
    along_centroids(
        panels, listed[first:end], query.point, f32(query.scale), query.scalars[SUM], alongs[LANES * first :]
    )
    weight, gain, l2, square = f32(query.weight), f32(query.gain), query.l2, f32(query.whole_norm**2)
    cosine, offset_weight = f32(query.random_cosine), f32(_DEVIATIONS * query.offset_weight)
    for at in range(first, end):
        panel, along = listed[np.uint32(at)], load(F32, alongs, LANES * at)
        radii, norms = panel_field(panels, panel, RADII), panel_field(panels, panel, MEMBER_NORMS)
        score = fma(along, norms, panel_field(panels, panel, MEAN_BIASES) * weight)
        # A residual counts by the query's part across the centroid and, by L2, by its distance along it too.
        reach = maximum(square - along * along, 0)
        if l2:
            score, beyond = fma(panel_field(panels, panel, MEAN_SQUARES), gain, score), fma(norms, -gain, along)
            reach = fma(beyond, beyond, reach)
        spread = radii * square_root(reach) * cosine
        if offset_weight:
            spread = fma(panel_field(panels, panel, DEVIATIONS), offset_weight, spread)
        save(out, LANES * at, where(radii >= 0, maximum(score + spread, LOWEST), -np.inf))


@step
def rank_groups(ranking: Ranking, hasher: Hasher, query: Query) -> None:
    count = list_panels(ranking.panels, 0, 0, len(hasher.group_centroids))
    _rank(ranking, hasher.group_centroids, 0, count, query, ranking.group_priorities)


@inline
def clear_ranking(ranking: Ranking) -> None:
    for bucket in ranking.queue[: ranking.n_queued]:
        ranking.queued[np.uint32(bucket)] = -np.inf
    ranking.n_groups = ranking.n_panels = ranking.n_queued = 0
    ranking.level = np.inf


@inline
def _level_for_about(priorities: np.ndarray, n: int, count: int) -> float:
    """An exact count would take several more passes to find."""
    return cutoff(priorities, n, LOWEST, count - count // 6, count + (count + 5) // 6)


@step
def open_groups(ranking: Ranking, hasher: Hasher, query: Query, count: int, end_panel: int) -> None:
    """Rank the buckets of the best groups until `count` are open, passing over any from `end_panel` on."""
    n, first, starts = LANES * len(hasher.group_centroids), ranking.n_panels, hasher.group_starts
    more, end = count - ranking.n_groups, first
    if more <= 0:
        return
    opened = take(ranking.group_priorities, n, _level_for_about(ranking.group_priorities, n, more), ranking.places)
    for place in ranking.places[:opened]:
        group = np.uint32(place)
        ranking.group_priorities[group] = -np.inf
        end = list_panels(ranking.panels, end, starts[group], min(starts[group + np.uint32(1)], end_panel))
    _rank(ranking, hasher.centroids, first, end, query, ranking.priorities)
    own = ranking.own_bucket
    for at in range(first, end):
        if ranking.panels[np.uint32(at)] == own >> 4:
            ranking.priorities[LANES * at + (own & 15)] = -np.inf
    ranking.n_groups, ranking.n_panels = ranking.n_groups + opened, end


@inline
def enqueue(ranking: Ranking, turn: int, bucket: int, along: float, priority: float) -> int:
    """Put a bucket at a place in the queue, and return the next place."""
    at = np.uint32(turn)
    ranking.queue_priorities[at] = ranking.queued[np.uint32(bucket)] = priority
    ranking.queue[at], ranking.queue_alongs[at] = bucket, along
    return turn + 1


@inline
def rank_bucket(ranking: Ranking, hasher: Hasher, query: Query, bucket: int) -> tuple[float, float]:
    """The query's coordinate along the centroid of any bucket, open or not, and that bucket's priority."""
    spare = ranking.n_panels
    ranking.panels[spare], place = bucket >> 4, LANES * spare + (bucket & 15)
    _rank(ranking, hasher.centroids, spare, spare + 1, query, ranking.priorities)
    return ranking.alongs[place], max(ranking.priorities[place], LOWEST)


@step
def enqueue_best(ranking: Ranking, hasher: Hasher, extents: np.ndarray, count: int, end_panel: int) -> None:
    """Queue the best open buckets until `count` are queued, passing over any from `end_panel` on."""
    n, more = LANES * ranking.n_panels, count - ranking.n_queued
    if more <= 0:
        return
    level = _level_for_about(ranking.priorities, n, more)
    ranking.last_level, ranking.level, turn = ranking.level, level, ranking.n_queued
    for place in ranking.places[: take(ranking.priorities, n, level, ranking.places)]:
        at, panel = np.uint32(place), ranking.panels[np.uint32(place >> 4)]
        if panel < end_panel:
            prefetch(extents, (LANES * panel + (place & 15), 0))
            turn = enqueue(ranking, turn, LANES * panel + (place & 15), ranking.alongs[at], ranking.priorities[at])
        ranking.priorities[at] = -np.inf
    ranking.n_queued = turn
