"""Divide an exact scan into blocks, each a group of queries by a span of rows.

A group is large, so that one reading of the rows serves many queries. A span is short, so that Ctrl-C, which
has to wait for the blocks that have begun, never waits for long.
"""

from collections.abc import Callable

from adapter.threads import get_num_threads, in_parts

THREAD_WORTHY = 1 << 23  # multiplications that are worth waking a thread for
_BLOCK_COST = 1 << 31  # multiplications in a block, which take about a twentieth of a second
_LARGEST_GROUP = 256  # queries; a larger group would save no more time
_SMALL_GROUP = 32  # a group of fewer queries waits for memory, and can take as long as one of this many
_ROW_COST = 32  # what scoring a row costs beyond its own values, in multiplications
_QUERY_COST = 1024  # what starting on a query costs, in multiplications


def is_brief(n_queries: int, n_rows: int, d: int) -> bool:
    """Whether a scan is too short to be worth dividing."""
    return n_queries * (n_rows * d + _QUERY_COST) < 2 * THREAD_WORTHY


def in_blocks(task: Callable[[slice, int, int], object], n_queries: int, n_rows: int, d: int) -> None:
    """Call `task(queries, start, stop)` on blocks that cover every query and row. There must be a query.

    Groups run in parallel. Each query gets its spans one after another, in ascending order.
    """
    threads = get_num_threads()
    n_groups = threads * -(-n_queries // (threads * _LARGEST_GROUP))  # the same number for each thread
    group = max(-(-n_queries // n_groups), min(-(-n_queries // 2), _SMALL_GROUP))
    span = _BLOCK_COST // (max(group, _SMALL_GROUP) * (d + _ROW_COST))
    for start in range(0, max(n_rows, 1), span):
        stop = min(start + span, n_rows)

        def run(groups: slice, start: int = start, stop: int = stop) -> None:
            for number in range(groups.start, groups.stop):
                task(slice(number * group, (number + 1) * group), start, stop)

        worthy = -(-THREAD_WORTHY // (group * ((stop - start) * d + _QUERY_COST)))
        in_parts(run, -(-n_queries // group), worthy)
