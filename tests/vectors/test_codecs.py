import numpy as np
import pytest

from adapter.vectors.append import appended
from adapter.vectors.codecs import Codec
from adapter.vectors.metrics import Metric
from adapter.vectors.search import search_exactly
from adapter.vectors.store import empty_store, vectors

ERRORS = {Codec.float32: 0, Codec.float16: 2**-11, Codec.int8: 1 / 127}  # as shares of a row's largest value


@pytest.mark.parametrize("codec", Codec, ids=lambda codec: codec.name)
def test_a_codec_keeps_rows_of_any_length_and_kernels_read_the_same_bits_as_numpy(codec):
    x = np.random.default_rng(0).standard_normal((120, 21)) * np.geomspace(1e-15, 1e15, 120)[:, None]
    x[1::3] = 5 + np.random.default_rng(1).standard_normal((40, 21))
    x[2::3] = x[1::3] + 1
    x = x.astype("f")
    store = appended(empty_store(21, codec, Metric.INNER_PRODUCT), x)
    decoded = vectors(store, np.arange(120))
    assert (np.abs(decoded - x) <= ERRORS[codec] * np.abs(x).max(axis=1, keepdims=True)).all()
    D, I = np.empty((21, 120), np.float32), np.empty((21, 120), np.int64)
    assert search_exactly(store, np.eye(21, dtype=np.float32), D, I)
    np.testing.assert_array_equal(D, np.take_along_axis(decoded.T, I, 1))
