import numpy as np
import pytest

from adapter.lsh.projection.fitting import encode_points, fit_frame
from adapter.lsh.projection.frame import HIDDEN_LENGTH, LENGTH, SCALE
from adapter.vectors.append import appended
from adapter.vectors.codecs import Codec
from adapter.vectors.metrics import Metric
from adapter.vectors.store import empty_store
from tests.lsh.support import embeddings


def framed(x):
    store = appended(empty_store(x.shape[1], Codec.float32, Metric.INNER_PRODUCT), x)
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
