"""What is learnt from the rows: the frame, the planes, and what ranking the buckets needs."""

from adapter.arrays import zeroed
from adapter.compiler.record import ByteRows, Floats, Int8s, Ints, Record
from adapter.compiler.simd import LINE
from adapter.lsh.hashing.forest import Forest
from adapter.lsh.projection.codes import padded
from adapter.lsh.projection.frame import Frame

# After the nibbles of a panel of means come 16 float32 of each of these.
STRETCHED_SCALES, MEAN_BIASES, RADII, INVERSE_LENGTHS, MEAN_SQUARES, MEAN_FIELDS = range(0, 6 * LINE, LINE)


class Fit(Record):
    """What is learnt from the rows, and stays as it is until the next fit."""

    frame: Frame
    forest: Forest
    mean_panels: ByteRows  # each bucket's mean again, laid out for ranking
    radii: Floats  # for each bucket, the root mean square of its rows' distances from the mean
    sizes: Ints  # for each bucket, the rows it was fitted to
    first_table: int  # buckets in the first table
    hidden_limit: float  # few fitted rows have a greater ratio of hidden to visible length
    mean_length: float  # root mean square


class HashedQuery(Record):
    shifted: Int8s
    own: Ints  # the query's bucket in each table


def new_hashed_query(fit: Fit) -> HashedQuery:
    return zeroed(HashedQuery, shifted=padded(fit.frame.width), own=len(fit.forest.roots))
