"""The coordinates that tables and sketches work in: centred, masked, projected, and rounded to bytes.

With `x' = x - centre` and `q' = q - along * centre`, a score is, up to a constant for each query,

    q' . x' + weight * bias(x)                 by inner product, with weight = along * |centre|
    q' . x' + weight * bias(x) + square(x)     by L2, with weight = (along - 1) * |centre|

where `bias(x) = x' . centre / |centre|` and `square(x) = -|x'|^2 / 2`. `along` takes the centre out of the query,
so the large part that all vectors of a model share is never approximated.

A vector's *point* is the kept dimensions of `x'`, rotated at random and projected on a random basis of the
subspace where the rows vary most. What the point leaves out is the vector's *hidden* part.

Behind a mask the frame is *folded*: the subspace is that of the whole vectors, a row's coordinates in it are
predicted from its kept dimensions by regression, and a query's are taken from all its dimensions.
"""

import numpy as np

from adapter.compiler.jit import inline, kernel, step
from adapter.compiler.record import ByteRows, Floats, Record, view
from adapter.compiler.simd import F32, LANES, fma, interleave, load, load_some, save, splat, total
from adapter.lsh.projection.coarse import write_copy
from adapter.lsh.projection.codes import padded, panel_products, to_bytes
from adapter.vectors.store import Store, decode

# What is known of a point, by column: SCALE times a byte is a coordinate, and SUM adds the bytes.
SCALE, SUM, BIAS, SQUARE, LENGTH, HIDDEN_LENGTH = range(N_FACTS := 6)
_BASIS_ERROR = 0.01  # the basis is rounded, which hides about this share of a squared length too


class Basis(Record):
    panels: ByteRows  # none for the identity
    scale: float


class Frame(Record):
    centre: Floats
    axis: Floats  # the centre at unit length
    keep: Floats  # 1 for a kept dimension and 0 for the others, padded to `size`; empty without a mask
    signs: Floats  # random, +1 or -1
    basis: Basis  # from the rotated kept dimensions to a point
    query_basis: Basis  # if folded: from the whole rotated vector
    leak: float  # if folded: the share of a row's hidden part that is the regression's error
    size: int  # of a rotated vector: a multiple of 32
    width: int  # of a point: a multiple of 32
    hidden: int  # dimensions
    l2: int


@inline
def rotation_stages(size: int) -> int:
    """Enough, and an even number, for every coordinate to meet every other twice."""
    stages = 2
    while 1 << stages // 2 < size:
        stages += 2
    return stages


@inline
def _butterflies(source: np.ndarray, target: np.ndarray, half: int, signs: np.ndarray, first_sign: int) -> None:
    for at in range(0, half, LANES):
        a = load(F32, source, at) * load(F32, signs, first_sign + at)
        b = load(F32, source, half + at)
        low, high = interleave(a + b, a - b)
        save(target, 2 * at, low)
        save(target, 2 * at + LANES, high)


@step
def _rotate(frame: Frame, x: np.ndarray, spare: np.ndarray) -> None:
    """A randomised Hadamard transform, in a form that is orthogonal for any multiple of 32 values."""
    stages = rotation_stages(len(x))
    for stage in range(0, stages, 2):
        _butterflies(x, spare, len(x) // 2, frame.signs, stage * LANES)
        _butterflies(spare, x, len(x) // 2, frame.signs, (stage + 1) * LANES)
    for at in range(0, len(x), LANES):
        save(x, at, load(F32, x, at) * (1 / (1 << stages // 2)))


@step
def _project(basis: Basis, x: np.ndarray, scale: float, byte_sum: float, out: np.ndarray) -> None:
    for panel in range(len(basis.panels)):
        save(out, LANES * panel, panel_products(basis.panels, panel, x, byte_sum) * (scale * basis.scale))


@inline
def _hidden_length(frame: Frame, length: float, share: float) -> float:
    return length * np.sqrt(max(share, 0) + _BASIS_ERROR) if frame.hidden and length else 0.0


@step
def encode(
    frame: Frame,
    x: np.ndarray,
    along: float,
    spare: np.ndarray,
    whole: np.ndarray,
    point: np.ndarray,
    facts: np.ndarray,
) -> tuple[float, float, float]:
    """Make the point of `x - along * centre`, as for a row.

    The whole rotated vector is left in the first of the three rows of `spare`, and as bytes in `whole`.
    Return what `to_bytes` does for those.
    """
    d, size, bias, square = len(frame.centre), frame.size, splat(F32, 0), splat(F32, 0)
    rotated, kept, other = spare[0, :size], spare[1, :size], spare[2]
    for at in range(0, size, LANES):
        some = splat(F32, 0)
        if at < d:
            some = load_some(F32, x, at, d - at) - load_some(F32, frame.centre, at, d - at) * along
            bias, square = (fma(some, load_some(F32, frame.axis, at, d - at), bias), fma(some, some * -0.5, square))
        save(rotated, at, some)
        if len(frame.keep):
            save(kept, at, some * load(F32, frame.keep, at))
    visible = kept if len(frame.keep) else rotated
    _rotate(frame, visible, other)
    scale, byte_sum, length = to_bytes(visible, whole, 127, 0)
    if len(frame.basis.panels):
        visible = kept[: frame.width]
        _project(frame.basis, whole, scale, byte_sum, visible)
    facts[SCALE], facts[SUM], facts[LENGTH] = to_bytes(visible, point, 127, 0)
    if len(frame.keep):
        _rotate(frame, rotated, other)
        scale, byte_sum, length = to_bytes(rotated, whole, 127, 0)
    share = 1 - (facts[LENGTH] / length) ** 2
    if len(frame.query_basis.panels):  # the true coordinates stay in `kept`, for `fold_query`
        errors = splat(F32, 0)
        _project(frame.query_basis, whole, scale, byte_sum, other)
        for at in range(0, frame.width, LANES):
            true, predicted = load(F32, other, at) / length, load(F32, kept, at) / length
            errors += (predicted - true * 2) * predicted
            save(kept, at, load(F32, other, at))
        share = 1 + total(errors)
    facts[BIAS], facts[SQUARE] = total(bias), total(square) if frame.l2 else 0
    facts[HIDDEN_LENGTH] = _hidden_length(frame, length, share)
    return scale, byte_sum, length


@inline
def fold_query(frame: Frame, spare: np.ndarray, length: float, point: np.ndarray, facts: np.ndarray) -> None:
    """Turn what `encode` made into the point of a query."""
    if len(frame.query_basis.panels):
        facts[SCALE], facts[SUM], facts[LENGTH] = to_bytes(spare[1, : frame.width], point, 127, 0)
        facts[HIDDEN_LENGTH] = _hidden_length(frame, length, 1 - (facts[LENGTH] / length) ** 2)


@kernel
def encode_rows(
    frame_address: int, store_address: int, first: int, points: np.ndarray, facts: np.ndarray, copies: np.ndarray
) -> None:
    """Make the points of the stored rows from `first` on, and their coarse copies if there is room for any."""
    frame, store = view(Frame, frame_address), view(Store, store_address)
    size = padded(frame.size)
    memory = np.empty(4 * size + LANES, np.float32)
    spare = memory[-np.int64(memory.ctypes.data) % 64 // 4 :][: 4 * size].reshape(4, size)
    whole, nibbles = np.zeros(size, np.int8), np.empty(size, np.uint8)
    for at in range(len(points)):
        decode(store, first + at, spare[3])
        length = encode(frame, spare[3], 1.0, spare, whole, points[at], facts[at])[2]
        if len(copies):
            write_copy(spare[0, : frame.size], length, facts[at, BIAS], facts[at, SQUARE], nibbles, copies[at])
