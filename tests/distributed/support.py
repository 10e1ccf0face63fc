"""Vectors, comparisons and ways into an actor that the tests of sharding share."""

import numpy as np
import ray

from tests.index.support import HASHED, assert_identical, vectors

XB, XQ = vectors(HASHED), vectors(20, seed=1)


def assert_alike(sharded, single):
    """At `recall=1`, the same to the bit."""
    assert sharded.ntotal == single.ntotal
    assert_identical(sharded.search(XQ, 30), found := single.search(XQ, 30))
    assert_identical(sharded.range_search(XQ, 0.6), single.range_search(XQ, 0.6))
    ids = np.setdiff1d(found[1], [-1])
    assert_identical([sharded.reconstruct_batch(ids)], [single.reconstruct_batch(ids)])


def in_actor(index, shard, function):
    """What `function(the shard)` returns, once the actor is up."""
    return ray.get(index._actors.handles[shard].__ray_call__.options(max_task_retries=-1).remote(function))


def node_of(index, shard):
    return in_actor(index, shard, lambda _: ray.get_runtime_context().get_node_id())
