import numpy as np
import pytest

from adapter.kernels.frame import HIDDEN_LENGTH, LENGTH, SCALE
from adapter.tables.framing import encode_points, fit_frame
from adapter.tables.store import appended, empty_store
from tests.tables.support import embeddings


def framed(x):
    store = appended(empty_store(x.shape[1], "float32", False), x)
    frame = fit_frame(store, np.arange(store.d), np.random.default_rng(0))
    codes, facts = encode_points(frame, store, 0)
    return frame, codes[:, : frame.width] * facts[:, SCALE, None], facts, x - frame.centre


@pytest.mark.parametrize("d", [3, 100, 160, 412])
def test_a_rotation_keeps_inner_products(d):
    _, points, _, centred = framed(np.random.default_rng(0).standard_normal((300, d), np.float32) + 1)
    np.testing.assert_allclose(points @ points.T, centred @ centred.T, atol=0.02 * d)


def test_a_projection_keeps_most_of_the_variance_and_measures_the_rest():
    frame, _, facts, centred = framed(embeddings(3000, 384))
    squares = np.square(centred).sum(axis=1)
    assert frame.width < 384 and np.square(facts[:, LENGTH]).sum() > 0.78 * squares.sum()
    np.testing.assert_allclose(np.square(facts[:, [LENGTH, HIDDEN_LENGTH]]).sum(axis=1), squares, rtol=0.03)
