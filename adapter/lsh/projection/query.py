"""A query in the frame's coordinates."""

from adapter.arrays import zeroed
from adapter.compiler.record import FloatRows, Floats, Int8Rows, Int8s, Record
from adapter.lsh.projection.codes import padded
from adapter.lsh.projection.frame import N_FACTS, Frame


class ProjectedQuery(Record):
    """Estimates are in the units of `frame.py`, times `gain`, which brings them near the length of a stored row."""

    spare: FloatRows
    whole: Int8s
    halves: Int8Rows
    point: Int8s
    facts: Floats
    gain: float = 0.0
    exact_gain: float = 0.0  # with `exact_start`, turns an exact score into the units of an estimate
    exact_start: float = 0.0
    slack: float = 0.0  # for rounding in exact scores
    weight: float = 0.0  # of a row's bias
    whole_scale: float = 0.0
    whole_sum: float = 0.0
    whole_length: float = 0.0
    length: float = 0.0  # of the point


def new_projected_query(frame: Frame) -> ProjectedQuery:
    size, halves = padded(frame.size), (2, padded(frame.size // 2))
    return zeroed(ProjectedQuery, spare=(3, size), whole=size, halves=halves, point=padded(frame.width), facts=N_FACTS)
