"""One Ray cluster on loopback, and a few indexes on it, for all these tests: actors are slow to start."""

import os
import secrets
import tempfile

import pytest

ray = pytest.importorskip("ray")

from ray.cluster_utils import Cluster  # noqa: E402

from adapter.distributed import ShardedIndex  # noqa: E402
from adapter.distributed.local import NO_TPUS, on_loopback  # noqa: E402
from tests.index.support import HASHED, filled, plain, vectors  # noqa: E402

# S3 clients get made-up keys, and look for no others.
AWS = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


class Nodes:
    """A head that only runs the driver, and workers."""

    def __init__(self):
        self.cluster, self.workers = Cluster(), {}
        # On a busy machine a slow heartbeat must not pass for a death. A killed node refuses at once.
        self.start(num_cpus=0, _system_config={"health_check_period_ms": 300, "health_check_timeout_ms": 120_000})

    def start(self, **options):
        with on_loopback():
            return self.cluster.add_node(include_dashboard=False, no_monitor=True, resources=NO_TPUS, **options)

    def add(self):
        node = self.start(num_cpus=1)
        self.workers[node.node_id] = node
        self.cluster.wait_for_nodes(timeout=300)  # until Ray has also noticed any that were killed

    def kill(self, node_id):
        self.cluster.remove_node(self.workers.pop(node_id), allow_graceful=False)


@pytest.fixture(scope="package")
def ray_environment():
    """Keep Ray's files and its token out of the user's own folders. Its sockets need a short path."""
    with (
        tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("RAY_TMPDIR", folder)
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(16))
        patch.delenv("RAY_ADDRESS", raising=False)
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in AWS.items():  # before Ray starts, so that its workers have them too
            patch.setenv(name, value)
        filled(plain(), vectors(HASHED)).search(vectors(1), 1)  # compiled once, and not by every actor
        yield


@pytest.fixture(scope="package")
def nodes(ray_environment):
    nodes = Nodes()
    try:
        nodes.add()
        nodes.add()
        with on_loopback():
            ray.init(nodes.cluster.address, log_to_driver=False)
        yield nodes
    finally:
        ray.shutdown()
        nodes.cluster.shutdown()


@pytest.fixture(scope="package")
def make(nodes):
    """`make(metric, recall)` gives the same two-shard index each time, emptied."""
    indexes = {}

    def make(metric, recall=0.99):
        if metric not in indexes or not indexes[metric]._actors.handles:
            indexes[metric] = ShardedIndex(plain(metric), 2)
        indexes[metric].reset()
        indexes[metric].recall = recall
        return indexes[metric]

    yield make
    for index in indexes.values():
        index.close()
