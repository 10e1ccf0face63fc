import numpy as np
import pytest

from adapter.lsh.projection.fitting import fit_projection
from adapter.lsh.projection.points import HIDDEN_NORM, NORM, SCALE
from adapter.lsh.projection.rows import project_rows
from adapter.vectors.append import appended
from adapter.vectors.codecs import Codec
from adapter.vectors.metrics import Metric
from adapter.vectors.store import empty_store
from tests.lsh.support import embeddings


def projected(x):
    store = appended(empty_store(x.shape[1], Codec.float32, Metric.INNER_PRODUCT), x)
    projection = fit_projection(store, np.arange(store.d), np.random.default_rng(0))
    codes, scalars = project_rows(projection, store)
    return projection, codes[:, : projection.width] * scalars[:, SCALE, None], scalars, x - projection.centre


@pytest.mark.parametrize("d", [3, 100, 160, 412])
def test_a_rotation_keeps_inner_products(d):
    _, points, _, centred = projected(np.random.default_rng(0).standard_normal((300, d), np.float32) + 1)
    np.testing.assert_allclose(points @ points.T, centred @ centred.T, atol=0.02 * d)


def test_a_projection_keeps_most_of_the_variance_and_measures_the_rest():
    projection, _, scalars, centred = projected(embeddings(3000, 384))
    squares = np.square(centred).sum(axis=1)
    assert projection.width < 384 and np.square(scalars[:, NORM]).sum() > 0.78 * squares.sum()
    np.testing.assert_allclose(np.square(scalars[:, [NORM, HIDDEN_NORM]]).sum(axis=1), squares, rtol=0.03)
