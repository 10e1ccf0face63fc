"""Choose the buckets to probe: rank the groups, open the best of them, and rank the buckets in those.

The *priority* of a bucket or a group is how high its best rows are likely to score. It is the score of its centroid,
stretched to the norm of its members, plus what a standard deviation would add to the score of its farthest member.
"""

from typing import Any

import numpy as np

from adapter.arrays import zeroed
from adapter.compiler.jit import inline, step
from adapter.compiler.record import Floats, Ints, Record
from adapter.compiler.simd import LANES, fma, lane_numbers, maximum, prefetch, save, square_root, where
from adapter.lsh.codes import fetch
from adapter.lsh.hashing.centroids import (
    DEVIATIONS,
    MEAN_BIASES,
    MEAN_SQUARES,
    MEMBER_NORMS,
    RADII,
    along_centroids,
    panel_field,
)
from adapter.lsh.hashing.filing import Hasher, spare_size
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
    """Kernels write whole vectors, so every array has places to spare."""
    groups, buckets = (LANES * (len(panels) + 2) for panels in (hasher.group_centroids, hasher.centroids))
    each_bucket = dict.fromkeys(
        ["priorities", "alongs", "queue", "queue_alongs", "queue_priorities", "queued"], buckets
    )
    ranking = zeroed(
        Ranking,
        group_priorities=max(groups, spare_size(hasher)),
        panels=len(hasher.centroids) + 2 * LANES,
        places=max(groups, buckets),
        **each_bucket,
    )
    ranking.queued[:] = -np.inf
    return ranking


@inline
def along_panel(panels: np.ndarray, panel: int, query: Query) -> Any:
    return along_centroids(panels, panel, query.point, np.float32(query.scale), query.scalars[SUM])


@inline
def _priorities(panels: np.ndarray, panel: int, query: Query, along: Any) -> Any:
    """The priorities of a panel's centroids, and -inf for the lanes that are not in use."""
    f32, radii, norms = np.float32, panel_field(panels, panel, RADII), panel_field(panels, panel, MEMBER_NORMS)
    score = fma(along, norms, panel_field(panels, panel, MEAN_BIASES) * f32(query.weight))
    score = fma(panel_field(panels, panel, MEAN_SQUARES), f32(query.gain), score)
    # A residual counts by the query's part across the centroid and, by L2, by its distance along it too.
    beyond = fma(norms, -f32(query.gain), along) * f32(query.l2)
    reach = square_root(fma(beyond, beyond, maximum(f32(query.whole_norm**2) - along * along, 0)))
    spread = radii * reach * f32(query.random_cosine)
    if query.offset_weight:
        spread = fma(panel_field(panels, panel, DEVIATIONS), f32(_DEVIATIONS * query.offset_weight), spread)
    return where(radii >= 0, maximum(score + spread, LOWEST), -np.inf)


@step
def rank_groups(ranking: Ranking, hasher: Hasher, query: Query) -> None:
    panels = hasher.group_centroids
    for panel in range(len(panels)):
        save(
            ranking.group_priorities,
            LANES * panel,
            _priorities(panels, panel, query, along_panel(panels, panel, query)),
        )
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
    centroids, n, first = hasher.centroids, LANES * len(hasher.group_centroids), ranking.n_panels
    more, end = count - ranking.n_groups, first
    if more <= 0:
        return
    level = _level_for_about(ranking.group_priorities, n, more)
    for group in ranking.places[: take(ranking.group_priorities, n, level, ranking.places)]:
        ranking.group_priorities[group], ranking.n_groups = -np.inf, ranking.n_groups + 1
        for panel in range(hasher.group_starts[group], min(hasher.group_starts[group + 1], end_panel)):
            ranking.panels[end], end = panel, end + 1
    for at in range(first, end):
        fetch(centroids, ranking.panels[min(at + 1, end - 1)])
        panel = ranking.panels[at]
        along = along_panel(centroids, panel, query)
        priorities = _priorities(centroids, panel, query, along)
        save(ranking.alongs, LANES * at, along)
        save(
            ranking.priorities,
            LANES * at,
            where(lane_numbers() + LANES * panel == ranking.own_bucket, -np.inf, priorities),
        )
    ranking.n_panels = end


@inline
def enqueue(ranking: Ranking, bucket: int, along: float, priority: float) -> None:
    ranking.queue_priorities[ranking.n_queued] = ranking.queued[np.uint32(bucket)] = priority
    ranking.queue[ranking.n_queued], ranking.queue_alongs[ranking.n_queued] = bucket, along
    ranking.n_queued += 1


@inline
def rank_bucket(ranking: Ranking, hasher: Hasher, query: Query, bucket: int) -> tuple[float, float]:
    """The query's coordinate along the centroid of any bucket, open or not, and that bucket's priority."""
    along, spare = along_panel(hasher.centroids, bucket >> 4, query), LANES * ranking.n_panels
    save(ranking.alongs, spare, along)
    save(ranking.priorities, spare, _priorities(hasher.centroids, bucket >> 4, query, along))
    return ranking.alongs[spare + (bucket & 15)], max(ranking.priorities[spare + (bucket & 15)], LOWEST)


@step
def enqueue_best(ranking: Ranking, hasher: Hasher, extents: np.ndarray, count: int, end_panel: int) -> None:
    """Queue the best open buckets until `count` are queued, passing over any from `end_panel` on."""
    n, more = LANES * ranking.n_panels, count - ranking.n_queued
    if more <= 0:
        return
    level = _level_for_about(ranking.priorities, n, more)
    ranking.last_level, ranking.level = ranking.level, level
    for place in ranking.places[: take(ranking.priorities, n, level, ranking.places)]:
        at, panel = np.uint32(place), ranking.panels[np.uint32(place >> 4)]
        if panel < end_panel:
            prefetch(extents, (LANES * panel + (place & 15), 0))
            enqueue(ranking, LANES * panel + (place & 15), ranking.alongs[at], ranking.priorities[at])
        ranking.priorities[at] = -np.inf
