"""The coordinates that the tables and sketches work in: centred, masked, projected, and rounded to bytes.

With `x' = x - centre` and `q' = q - along * centre`, a score is, up to a constant for each query,

    q' . x' + weight * bias(x)                 by inner product, with weight = along * |centre|
    q' . x' + weight * bias(x) + square(x)     by L2, with weight = (along - 1) * |centre|

where `bias(x) = x' . centre / |centre|` and `square(x) = -|x'|^2 / 2`. `along` takes the centre out of the query,
so the large part that all vectors of a model share is never approximated.

A vector's *point* is the kept dimensions of `x'`, rotated at random and projected on a random basis of the
subspace where the rows vary most. What the point leaves out is the vector's *hidden* part.

Behind a mask the subspace is still that of the whole vectors. A row's coordinates in it are predicted from its kept
dimensions by regression, and a query's are taken from all its dimensions.
"""

from typing import NamedTuple

import numpy as np

from adapter.compiler.jit import inline, step
from adapter.compiler.record import ByteRows, Floats, Record
from adapter.compiler.simd import F32, LANES, fma, interleave, load, load_some, save, splat, total
from adapter.lsh.codes import panel_products, to_bytes

# The columns of a point's scalars. SCALE times a byte is a coordinate, and SUM is the sum of the bytes.
SCALE, SUM, BIAS, SQUARE, NORM, HIDDEN_NORM = range(N_SCALARS := 6)
_BASIS_ERROR = 0.01  # rounding the basis to seven bits hides about this share of a squared norm too


class Points(NamedTuple):
    codes: np.ndarray  # int8 (n, padded width)
    scalars: np.ndarray  # float32 (n, N_SCALARS)


class Basis(Record):
    panels: ByteRows  # none for the identity
    scale: float


class Projection(Record):
    centre: Floats
    axis: Floats  # the centre at unit norm
    keep: Floats  # 1 for a kept dimension and 0 for the others, padded to `size`; empty without a mask
    signs: Floats  # random, +1 or -1
    basis: Basis  # from the rotated kept dimensions to a point
    query_basis: Basis  # behind a mask: from the whole rotated vector to a point
    leak: float  # behind a mask: the share of a row's hidden part that is the regression's error
    size: int  # of a rotated vector: a multiple of 32
    width: int  # of a point: a multiple of 32
    hidden: int  # the number of dimensions that a point leaves out
    l2: int
    greatest_bias: float = 0.0  # in size, of all but the most outlying rows
    usual_hidden_norm: float = 0.0  # few rows have a longer hidden part than this,
    usual_hidden_ratio: float = 0.0  # or than this times their point's norm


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
def _rotate(projection: Projection, x: np.ndarray, spare: np.ndarray) -> None:
    """A randomised Hadamard transform, in a form that is orthogonal for any multiple of 32 values."""
    stages = rotation_stages(len(x))
    for stage in range(0, stages, 2):
        _butterflies(x, spare, len(x) // 2, projection.signs, stage * LANES)
        _butterflies(spare, x, len(x) // 2, projection.signs, (stage + 1) * LANES)
    for at in range(0, len(x), LANES):
        save(x, at, load(F32, x, at) * (1 / (1 << stages // 2)))


@step
def _change_basis(basis: Basis, x: np.ndarray, scale: float, byte_sum: float, out: np.ndarray) -> None:
    for panel in range(len(basis.panels)):
        save(out, LANES * panel, panel_products(basis.panels, panel, x, byte_sum) * (scale * basis.scale))


@inline
def has_query_basis(projection: Projection) -> bool:
    """Whether a query has another point than it would have as a stored row."""
    return len(projection.query_basis.panels) > 0


@inline
def _hidden_norm(projection: Projection, norm: float, share: float) -> float:
    """The norm of the hidden part of a vector, given the share of its squared norm that is hidden."""
    return norm * np.sqrt(max(share, 0) + _BASIS_ERROR) if projection.hidden and norm else 0.0


@inline
def hidden_spread(projection: Projection) -> float:
    """The standard deviation of the cosine between two hidden parts, were their directions random."""
    return np.sqrt((1 - projection.leak) / max(projection.hidden, 1) + projection.leak / projection.width)


@step
def project(
    projection: Projection,
    x: np.ndarray,
    along: float,
    is_query: bool,
    spare: np.ndarray,
    whole: np.ndarray,
    point: np.ndarray,
    scalars: np.ndarray,
) -> tuple[float, float, float]:
    """Make the point of `x - along * centre`. Only behind a mask does a query's point differ from a row's.

    The whole rotated vector is left in the first of the three rows of `spare`, and as bytes in `whole`.
    Return what `to_bytes` does for those.
    """
    d, size, bias, square = len(projection.centre), projection.size, splat(F32, 0), splat(F32, 0)
    rotated, kept, other = spare[0, :size], spare[1, :size], spare[2]
    unmasked = is_query and has_query_basis(projection)
    masked, basis = len(projection.keep) > 0 and not unmasked, projection.query_basis if unmasked else projection.basis
    for at in range(0, size, LANES):
        some = splat(F32, 0)
        if at < d:
            some = load_some(F32, x, at, d - at) - load_some(F32, projection.centre, at, d - at) * along
            bias, square = fma(some, load_some(F32, projection.axis, at, d - at), bias), fma(some, some * -0.5, square)
        save(rotated, at, some)
        if masked:
            save(kept, at, some * load(F32, projection.keep, at))
    visible = kept if masked else rotated
    _rotate(projection, visible, other)
    scale, byte_sum, norm = to_bytes(visible, whole, 127, 0)
    if len(basis.panels):
        visible = kept[: projection.width]
        _change_basis(basis, whole, scale, byte_sum, visible)
    scalars[SCALE], scalars[SUM], scalars[NORM] = to_bytes(visible, point, 127, 0)
    if masked:
        _rotate(projection, rotated, other)
        scale, byte_sum, norm = to_bytes(rotated, whole, 127, 0)
    share = 1 - (scalars[NORM] / norm) ** 2
    if masked and has_query_basis(projection):  # what the prediction gets wrong is hidden too
        errors = splat(F32, 0)
        _change_basis(projection.query_basis, whole, scale, byte_sum, other)
        for at in range(0, projection.width, LANES):
            true, predicted = load(F32, other, at) / norm, load(F32, kept, at) / norm
            errors += (predicted - true * 2) * predicted
        share = 1 + total(errors)
    scalars[BIAS], scalars[SQUARE] = total(bias), total(square) if projection.l2 else 0
    scalars[HIDDEN_NORM] = _hidden_norm(projection, norm, share)
    return scale, byte_sum, norm
