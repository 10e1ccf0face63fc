"""A query in the projection's coordinates, and the units in which its scores are estimated."""

import numpy as np

from adapter.arrays import zeroed
from adapter.compiler.jit import inline, step
from adapter.compiler.record import FloatRows, Floats, Int8Rows, Int8s, Record
from adapter.compiler.simd import product
from adapter.lsh.codes import padded
from adapter.lsh.projection.points import HIDDEN_NORM, N_SCALARS, NORM, SCALE, SQUARE, Projection, project
from adapter.lsh.projection.refine_codes import split_bytes
from adapter.vectors.select import LOWEST

_WORTH_RECENTRING = 0.3  # a bias that is less than this share of the query's norm adds little to any error
_NEAR_CENTRE = 1.5  # a query is near the centre if it is this many times nearer than a typical row
_FLOAT32_ERROR = 1e-6  # of a sum, as a share of its terms


class Query(Record):
    """An *estimate* is a score as `points.py` gives it, times `gain`, which brings it near the norm of a row."""

    spare: FloatRows
    whole: Int8s  # the whole rotated vector,
    halves: Int8Rows  # and the same laid out for the refine codes
    point: Int8s
    scalars: Floats
    l2: int = 0
    gain: float = 0.0
    # These are multiplied by `gain`.
    weight: float = 0.0  # of a row's bias
    scale: float = 0.0  # of the point
    norm: float = 0.0
    hidden_norm: float = 0.0
    whole_scale: float = 0.0
    whole_norm: float = 0.0
    whole_sum: float = 0.0
    # A query near the centre, such as a mean of rows, ranks rows mostly by their squares (L2) or biases.
    offset_weight: float = 0.0  # their weight, beyond what it is for a row of the query's norm
    centrality: float = 0.0  # 1 at the centre, and 0 from a quarter of a typical row's distance on
    random_cosine: float = 0.0  # the standard deviation of its cosine with a random direction
    # These turn an exact score into an estimate.
    exact_gain: float = 0.0
    exact_start: float = 0.0
    slack: float = 0.0  # for rounding in the exact score


def new_query(projection: Projection) -> Query:
    size, halves = padded(projection.size), (2, padded(projection.size // 2))
    return zeroed(Query, spare=(3, size), whole=size, halves=halves, point=padded(projection.width), scalars=N_SCALARS)


@inline
def as_estimate(query: Query, score: float) -> float:
    """An exact score in the units of an estimate, rounded down."""
    if score <= LOWEST:
        return LOWEST
    return max((score + query.exact_start) * query.exact_gain - query.slack, LOWEST)


@inline
def project_query(projection: Projection, query: Query, q: np.ndarray, along: float, as_row: bool) -> None:
    """Give `q` its point and scalars. With `along` = 1 and `as_row`, they are those it would have as a stored row."""
    whole = project(projection, q, along, not as_row, query.spare, query.whole, query.point, query.scalars)
    query.whole_scale, query.whole_sum, query.whole_norm = whole


@step
def finish_query(projection: Projection, query: Query, q: np.ndarray, row_norm: float) -> bool:
    """Turn what `project_query` made into a query. Return False if every row has the same score.

    `row_norm` is the norm of a typical row's point.
    """
    scalars, distance = query.scalars, -2.0 * query.scalars[SQUARE]
    centre, along = product(projection.centre, projection.axis), product(q, projection.axis)
    query.exact_start, weight = distance if projection.l2 else -along * centre, centre
    # A query with a bias like a row's stays where it is, near its neighbours' points. But by inner product, a short
    # one would then be largely the negated centre.
    bias, worth = abs(along - centre), _WORTH_RECENTRING * query.whole_norm
    is_short = not projection.l2 and along < centre / 2 and centre > worth
    if centre and bias > worth and (bias > projection.greatest_bias or is_short):
        weight = along
        project_query(projection, query, q, along / centre, False)
    weight, norm = weight - centre * projection.l2, query.whole_norm
    size = norm + abs(weight) + row_norm * projection.l2
    if not 0 < size < np.inf:
        return False
    query.gain, query.weight, query.slack = 1 / size, weight / size, _FLOAT32_ERROR * (centre + distance / size)
    offset_weight, of_a_row = (1.0, 1.0) if projection.l2 else (abs(weight), centre)
    query.offset_weight = max(offset_weight - _NEAR_CENTRE * of_a_row * norm / row_norm, 0) / size
    query.centrality = max(1 - 4 * of_a_row * norm / (row_norm * offset_weight), 0) if offset_weight * of_a_row else 0.0
    query.random_cosine = 1 / np.sqrt(min(projection.width, len(q)))
    query.l2 = projection.l2
    query.exact_gain = query.gain / 2 if projection.l2 else query.gain
    query.scale, query.norm, query.hidden_norm = (
        scalars[SCALE] / size,
        scalars[NORM] / size,
        scalars[HIDDEN_NORM] / size,
    )
    query.whole_scale, query.whole_norm = query.whole_scale / size, norm / size
    split_bytes(query.whole, projection.size // 2, query.halves)
    return True
