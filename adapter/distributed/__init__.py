"""One index over several machines, on Ray. It needs the `ray` extra."""

from adapter.distributed.actors import ShardLostError
from adapter.distributed.sharded import ShardedIndex

__all__ = ["ShardLostError", "ShardedIndex"]
