import numpy as np
import pytest

from adapter.lsh.hashing.centroids import CENTROID_NORMS, RADII, field_view
from adapter.lsh.hashing.fitting import fit_hasher
from adapter.lsh.hashing.rows import find_buckets, hashed
from adapter.lsh.projection.fitting import fit_projection
from adapter.lsh.projection.rows import project_rows
from adapter.lsh.protocol import TableOptions
from adapter.lsh.sorting import counting_sort
from adapter.vectors.metrics import Metric
from adapter.vectors.store import as_store
from tests.lsh.support import embeddings


@pytest.mark.parametrize("n_tables", [1, 3])
def test_hashing_a_fitted_row_again_gives_its_bucket_in_every_table(n_tables):
    store, rng = as_store(embeddings(20_000), Metric.L2), np.random.default_rng(0)
    projection = fit_projection(store, kept := np.arange(store.d), rng)
    points, options = project_rows(projection, store), TableOptions("fitted", n_tables, None, 0, kept)
    hasher, buckets, distances = fit_hasher(points, projection, np.arange(100), options, rng)
    again, distances_again = find_buckets(hasher, points)
    np.testing.assert_array_equal(again, buckets)
    np.testing.assert_array_equal(distances_again, distances)
    assert (np.searchsorted(hasher.table_starts, buckets // 16, "right") - 1 == np.arange(n_tables)).all()
    assert (distances <= field_view(hasher.centroids, RADII).ravel()[buckets]).all()
    assert np.median(distances) < np.median(field_view(hasher.centroids, CENTROID_NORMS).ravel()[buckets])


def test_a_row_is_filed_in_a_group_that_its_leaf_lists():
    store, rng = as_store(embeddings(90_000), Metric.L2), np.random.default_rng(0)
    projection = fit_projection(store, kept := np.arange(store.d), rng)
    points, options = project_rows(projection, store), TableOptions("fitted", 1, None, 0, kept)
    hasher, buckets, _ = fit_hasher(points, projection, np.arange(100), options, rng)
    listed = hasher.near_groups[hashed(hasher.trees, 0, points)]
    assert listed.shape[1] < len(hasher.group_starts) - 1
    assert (listed == np.searchsorted(hasher.group_starts, buckets // 16, "right") - 1).any(axis=1).all()


def test_a_counting_sort_is_numpys_stable_sort():
    labels = np.random.default_rng(0).integers(3, 50, 1000, np.int32)
    order, edges = counting_sort(labels)
    np.testing.assert_array_equal(order, np.argsort(labels, kind="stable"))
    np.testing.assert_array_equal(edges, np.searchsorted(labels[order], np.arange(51)))
