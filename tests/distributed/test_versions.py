"""Folders that earlier releases wrote, and shards whose tables have another version."""

import numpy as np
import pytest

from adapter.distributed import ShardedIndex
from tests.index.support import HASHED, IP, assert_identical, filled, plain, vectors
from tests.storage import released
from tests.storage.samples import Forgery


@pytest.mark.parametrize("name", [name for name in released.CASES if name.endswith(".shards")])
def test_a_version_1_folder_has_the_same_vectors_ids_settings_and_exact_results(name, nodes):
    with released.load(name) as index:
        released.assert_as_released(name, index)


def test_shards_that_build_new_tables_keep_each_row_at_its_position(make, tmp_path):
    x, xq = vectors(2 * HASHED), vectors(20, 1)
    saved, single = filled(make(IP, recall=1), x), filled(plain(recall=1), x)
    for index in saved, single:
        index.remove_ids(np.arange(0, len(x), 37))  # too few for a shard to drop before it is saved
    saved.save(tmp_path)
    for path in tmp_path.glob("shard-*.index"):
        path.write_bytes(Forgery(path.read_bytes()).as_bytes({("tables", "version"): 999}))
    with ShardedIndex.load(tmp_path) as loaded:
        assert loaded.nbytes != saved.nbytes
        for _ in range(2):
            assert_identical(loaded.search(xq, 10), single.search(xq, 10))
            assert_identical([loaded.reconstruct_batch(single.ids)], [single.reconstruct_n()])
            for index in loaded, single:
                filled(index, xq).remove_ids([5, HASHED + 5])
