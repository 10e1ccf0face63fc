"""Start a Ray that stays on this machine."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

import ray

from adapter.threads import get_num_threads

OBJECT_STORE_BYTES = 1 << 29  # vectors only pass through it
NO_TPUS = {"TPU": 0.0}  # Ray asks the cloud's metadata server about any that it detects


@contextmanager
def on_loopback() -> Iterator[None]:
    """Ray nodes that start within this block listen on 127.0.0.1 and contact nothing else."""
    with (
        patch.dict(os.environ, RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
        # The second variable means "use loopback" on Linux too, but this process has read it already.
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # With the dashboard and statistics off, Ray still starts their process, which asks the metadata
        # addresses of three clouds where it is running. No setting stops that.
        patch("ray._private.node.Node.start_api_server"),
    ):
        yield


def ensure_ray() -> None:
    """Use the Ray that this process has joined, or the one that `RAY_ADDRESS` names, or else a local one."""
    if ray.is_initialized():
        return
    if os.environ.get("RAY_ADDRESS", "") not in ("", "local"):
        ray.init()
        return
    with on_loopback():
        ray.init(
            "local",
            num_cpus=get_num_threads(),
            resources=NO_TPUS,
            object_store_memory=OBJECT_STORE_BYTES,
            include_dashboard=False,
        )
