"""Views of the blocks of sketches, whose layout `kernels/sketch.py` gives, for checking and blanking them."""

import numpy as np

from adapter.kernels.buckets import Buckets
from adapter.kernels.simd import LANES, LINE
from adapter.kernels.sketch import ROWS
from adapter.tables.placing import ranges

ROW_FIELD = ROWS // LINE


def sign_bytes(blocks: np.ndarray, width: int) -> np.ndarray:
    """uint8 (blocks, width / 8, lanes)."""
    return blocks[:, : 2 * width].reshape(len(blocks), width // 8, LANES)


def field_words(blocks: np.ndarray, width: int) -> np.ndarray:
    """int32 (blocks, fields, lanes). Every field but `ROW_FIELD` holds floats."""
    return blocks[:, 2 * width :].view(np.int32).reshape(len(blocks), blocks.shape[1] // LINE - width // 32, LANES)


def occupancy(buckets: Buckets) -> tuple[np.ndarray, np.ndarray]:
    """For each block, its bucket and the number of its lanes that are in use."""
    owners, filled = np.zeros((2, len(buckets.blocks)), np.int32)
    needed = -(-buckets.counts.astype(np.int64) // LANES)
    used, bucket = ranges(buckets.starts, needed), np.repeat(np.arange(len(needed)), needed)
    owners[used] = bucket
    filled[used] = np.minimum(buckets.counts[bucket] - (used - buckets.starts[bucket]) * LANES, LANES)
    return owners, filled
