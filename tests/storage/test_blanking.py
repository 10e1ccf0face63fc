import pickle

import numpy as np
import pytest

import adapter
from tests.index.support import HASHED, filled, masked, vectors
from tests.storage.samples import as_bytes

SECRET_ID = 0x5EC2E75EC2E7


@pytest.mark.parametrize("storage", ["float32", "int8"])
@pytest.mark.parametrize("planes", ["fitted", "gaussian"])
def test_a_saved_index_does_not_depend_on_a_removed_vector_or_its_id(planes, storage):
    base = filled(masked(d=340, planes=planes, storage=storage), vectors(HASHED, d=340), np.arange(HASHED))
    files = []
    for seed in 1, 2:
        index = adapter.clone_index(base)
        # So long that they overflow whatever they hold, and in several batches, so that their bucket moves.
        for n in 70, 70, 3:
            index.add_with_ids(50 * vectors(n, 10 * seed + n, 340), [SECRET_ID * seed] * n)
        index.remove_ids([SECRET_ID * seed])
        assert len(index._state.store.data) == HASHED + 143
        files.append((as_bytes(index), pickle.dumps(index)))
    assert files[0] == files[1]


@pytest.mark.parametrize("n", [50, HASHED])
def test_a_removed_vector_that_the_tables_were_fitted_to_is_not_in_the_file(n):
    x = vectors(n, d=340)
    index, traces = filled(masked(d=340), x, np.arange(n) + SECRET_ID), [x[7, :4], np.int64(7 + SECRET_ID)]
    assert all(trace.tobytes() in as_bytes(index) for trace in traces)
    index.remove_ids([7 + SECRET_ID])
    assert not any(trace.tobytes() in as_bytes(index) + pickle.dumps(index) for trace in traces)
