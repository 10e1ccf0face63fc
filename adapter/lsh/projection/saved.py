"""Read a saved projection."""

import numpy as np

from adapter.compiler.simd import LANES
from adapter.lsh.projection.fitting import rotated_size, sign_count
from adapter.lsh.projection.points import Basis, Projection
from adapter.parts import Parts, require
from adapter.vectors.exact import MAX_STORED_SQUARED_LENGTH
from adapter.vectors.metrics import Metric
from adapter.vectors.store import Store


def load_projection(parts: Parts, name: str, store: Store, kept: np.ndarray) -> Projection:
    d, size, masked = store.d, rotated_size(store.d), len(kept) < store.d
    width = parts.take_int(f"{name}.width", 32, size)
    require(width % 32 == 0, "sizes of the projection")
    narrowed, l2 = width < size, int(store.metric == Metric.L2)
    hidden = d - (width if narrowed else len(kept))

    def basis(field: str, present: bool) -> Basis:
        shape = (width // LANES, LANES * size) if present else (0, 0)
        return Basis(
            parts.take_array(f"{name}.{field}.panels", np.uint8, shape), parts.take_float(f"{name}.{field}.scale")
        )

    projection = Projection(
        parts.take_array(f"{name}.centre", np.float32, (d,)),
        parts.take_array(f"{name}.axis", np.float32, (d,), -1.001, 1.001),
        parts.take_array(f"{name}.keep", np.float32, (size * masked,)),
        parts.take_array(f"{name}.signs", np.float32, (sign_count(size),)),
        basis("basis", narrowed),
        basis("query_basis", narrowed and masked),
        parts.take_float(f"{name}.leak", 0, 1),
        parts.take_int(f"{name}.size", size, size),
        width,
        parts.take_int(f"{name}.hidden", hidden, hidden),
        parts.take_int(f"{name}.l2", l2, l2),
        parts.take_float(f"{name}.greatest_bias", 0),
        parts.take_float(f"{name}.usual_hidden_norm", 0),
        parts.take_float(f"{name}.usual_hidden_ratio", 0),
    )
    require(np.array_equal(projection.keep, np.isin(np.arange(size * masked), kept)), "kept dimensions")
    require((np.abs(projection.signs) == 1).all(), "axes")
    require(np.square(projection.centre, dtype=float).sum() <= MAX_STORED_SQUARED_LENGTH, "axes")
    return projection
