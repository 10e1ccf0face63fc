"""Start the shards' actors, call them all, and say what a failure means."""

import itertools
import math
import random
from collections.abc import Iterable
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from adapter.distributed.local import ensure_ray
from adapter.distributed.shard import Missing, Shard, Version
from adapter.index.base import Index

# Of a call whose actor dies, if a restarted one could answer it. Ray waits up to 5 s between them, and can
# take a minute to declare a node dead.
_RETRIES = 20
# A shard reserves no processor, so that it neither waits for one nor starves the Dataset that fills it.
# It reserves a token of memory, because Ray puts an actor that reserves nothing on a random node.
_Actor: Any = ray.remote(num_cpus=0, memory=1 << 20, max_restarts=-1)(Shard)


class ShardLostError(RuntimeError):
    """A shard's vectors are out of reach, so any answer would be partial. `shards` lists the shards."""

    shards: list[int]


class Actors:
    def __init__(self, empty_index: Index, n_shards: int) -> None:
        ensure_ray()
        # Ray's "SPREAD" can stack actors that reserve so little, so each is given a node to prefer.
        nodes = [node for node in ray.nodes() if node["Alive"]]
        nodes = [node for node in nodes if node["Resources"].get("CPU")] or nodes
        random.Random().shuffle(nodes)  # or every index would start on the same one
        self.handles = []
        for shard, node in zip(range(n_shards), itertools.cycle(nodes)):
            threads = max(int(node["Resources"].get("CPU", 1)) // math.ceil(n_shards / len(nodes)), 1)
            actor = _Actor.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=True))
            self.handles.append(actor.remote(empty_index, shard, threads))

    def ask(self, method: str, version: Version, *arguments: Any, each: Iterable[Any] = ()) -> list[Any]:
        """Each shard's answer to `method(version, *arguments)`, with its item of `each` last, if given."""
        own = [(item,) for item in each] or [()] * len(version.counts)
        return self.ask_some(method, version, {shard: (*arguments, *last) for shard, last in enumerate(own)})

    def ask_some(self, method: str, version: Version, arguments: dict[int, tuple[Any, ...]]) -> list[Any]:
        """The answers of the shards named, once all have answered or failed."""
        if not self.handles:
            raise RuntimeError("this index is closed")
        calls = {}
        for shard, own in arguments.items():
            call = getattr(self.handles[shard], method)
            if version.save or not version.counts[shard]:
                call = call.options(max_task_retries=_RETRIES)
            calls[shard] = call.remote(version, *own)
        try:
            return ray.get(list(calls.values()))
        except ray.exceptions.RayError as error:
            raise _explained(calls, version) or error from None

    def keep(self, version: Version) -> None:
        """Let the shards free every other version, without waiting for them."""
        for handle in self.handles:
            handle.keep.remote(version.number)

    def close(self) -> None:
        handles, self.handles = self.handles, []
        for handle in handles if ray.is_initialized() else ():
            ray.kill(handle)


def _explained(calls: dict[int, Any], version: Version) -> BaseException | None:
    """The loss of any shards, or else the first error that a shard raised, as a single index raises it."""
    lost, errors = {}, []
    for shard, call in calls.items():
        try:
            ray.get(call)
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, Missing):
                lost[shard] = str(error.cause)
            errors.append(error.cause)
        except ray.exceptions.RayError as error:  # the actor or its node has died, or run out of memory
            lost[shard] = f"{type(error).__name__}: {str(error).strip().splitlines()[0]}"
    if not lost:
        return next(iter(errors), None)
    failure = ShardLostError(
        "; ".join(
            f"shard {shard} of {len(version.counts)} is lost, and its {version.counts[shard]:,} of the "
            f"{sum(version.counts):,} vectors are missing ({cause})"
            for shard, cause in lost.items()
        )
        + ". The call changed nothing. A shard comes back only while the index is as last saved or loaded"
    )
    failure.shards = list(lost)
    return failure
