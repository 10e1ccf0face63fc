"""Read a saved frame."""

import numpy as np

from adapter.compiler.simd import LANES
from adapter.lsh.projection.fitting import rotated_size, sign_count
from adapter.lsh.projection.frame import Basis, Frame
from adapter.parts import Parts, require
from adapter.vectors.exact import MAX_STORED_SQUARED_LENGTH
from adapter.vectors.metrics import METRIC_L2
from adapter.vectors.store import Store


def load_frame(parts: Parts, name: str, store: Store, kept: np.ndarray) -> Frame:
    d, size, masked = store.d, rotated_size(store.d), len(kept) < store.d
    width = parts.take_int(f"{name}.width", 32, size)
    require(width % 32 == 0, "sizes of the frame")
    projected, l2 = width < size, int(store.metric == METRIC_L2)
    hidden = d - (width if projected else len(kept))

    def basis(field: str, present: bool) -> Basis:
        shape = (width // LANES, LANES * size) if present else (0, 0)
        return Basis(
            parts.take_array(f"{name}.{field}.panels", np.uint8, shape), parts.take_float(f"{name}.{field}.scale")
        )

    frame = Frame(
        parts.take_array(f"{name}.centre", np.float32, (d,)),
        parts.take_array(f"{name}.axis", np.float32, (d,), -1.001, 1.001),
        parts.take_array(f"{name}.keep", np.float32, (size * masked,)),
        parts.take_array(f"{name}.signs", np.float32, (sign_count(size),)),
        basis("basis", projected),
        basis("query_basis", projected and masked),
        parts.take_float(f"{name}.leak", 0, 1),
        parts.take_int(f"{name}.size", size, size),
        width,
        parts.take_int(f"{name}.hidden", hidden, hidden),
        parts.take_int(f"{name}.l2", l2, l2),
    )
    require(np.array_equal(frame.keep, np.isin(np.arange(size * masked), kept)), "kept dimensions")
    require((np.abs(frame.signs) == 1).all(), "axes")
    require(np.square(frame.centre, dtype=float).sum() <= MAX_STORED_SQUARED_LENGTH, "axes")
    return frame
