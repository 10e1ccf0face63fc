"""Time 1, 2 and 4 shards against a single index on the same cores, and estimate larger clusters from that."""

import math
from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer

import adapter
from adapter.distributed import ShardedIndex
from benchmarks.datasets import N_QUERIES, VectorSet
from benchmarks.options import Queries, SetFile, open_set
from benchmarks.oracle import Oracle
from benchmarks.report import describe_machine, figure, markdown_table
from benchmarks.timing import batch_microseconds, single_microseconds, timed, use_threads

K, RECALL = 10, 0.95
SHARDS = (1, 2, 4)
SINGLE_QUERIES = 200
NODE_GIB, NODE_CORES = 256, 32
NODE_SHARE = 0.4  # of a node's memory for its shard, which copies itself to grow
LEAST_EXPONENT = 0.5  # buckets grow as the root of the rows, so the time cannot grow more slowly for ever


class Costs(NamedTuple):
    """Times are microseconds a query."""

    build_seconds: float
    nbytes: int
    recall: float  # measured, with `RECALL` asked for
    asked: float  # in a batch, with `RECALL` asked for
    matched: float  # in a batch, at the lowest setting that measures `RECALL`
    one_at_a_time: float
    empty: float  # in a batch, before any vector is added: transport and merging


def lowest_setting(index: Any, oracle: Oracle) -> float:
    """The least `recall` to ask for so that `RECALL` is measured."""
    low, high = 0.5, 1.0
    for _ in range(9):
        index.recall = middle = (low + high) / 2
        enough = oracle.recall(index.search(oracle.data.queries, K)[1]) >= RECALL
        low, high = (low, middle) if enough else (middle, high)
    return high


def measure(index: Any, oracle: Oracle) -> Costs:
    xb, xq, search = oracle.data.base, oracle.data.queries, partial(index.search, k=K)
    index.add(xb[:20_000])  # every process loads its kernels
    search(xq)
    index.reset()
    empty = batch_microseconds(search, xq)
    seconds = timed(lambda: (index.add(xb), search(xq[:1])))[1]
    recall, asked = oracle.recall(search(xq)[1]), batch_microseconds(search, xq)
    one_at_a_time = single_microseconds(search, xq[:SINGLE_QUERIES, None])
    index.recall = lowest_setting(index, oracle)
    return Costs(seconds, index.nbytes, recall, asked, batch_microseconds(search, xq), one_at_a_time, empty)


def measured_table(costs: dict[int, Costs], n: int) -> str:
    """`costs[0]` is the single index's."""
    return markdown_table(
        [
            {
                "Shards": shards or "single index",
                "Build, s": figure(cost.build_seconds),
                "Bytes a vector": figure(cost.nbytes / n),
                f"Queries/s, {RECALL} measured": figure(1e6 / cost.matched),
                "Of single": f"{costs[0].matched / cost.matched:.0%}",
                f"Queries/s, {RECALL} asked": figure(1e6 / cost.asked),
                "Of single, as asked": f"{costs[0].asked / cost.asked:.0%}",
                "Recall, as asked": f"{cost.recall:.3f}",
                "One at a time, µs": figure(cost.one_at_a_time),
            }
            for shards, cost in costs.items()
        ]
    )


def estimates(costs: dict[int, Costs], n: int, cores: int) -> str:
    """One shard on each node. A batch takes one shard's time, plus the driver's time for every shard."""
    most = max(costs)
    one, many = (max(costs[shards].asked - costs[shards].empty, 1e-3) for shards in (1, most))
    exponent = float(np.clip(1 - math.log(many / one, most), LEAST_EXPONENT, 1))
    size, overhead, rows = costs[1].nbytes / n, costs[most].empty / most, []
    for total in 10**8, 10**9:
        nodes = math.ceil(total * size / (NODE_SHARE * NODE_GIB * 2**30))
        microseconds = one * cores / NODE_CORES * (total / nodes / n) ** exponent + nodes * overhead
        rows.append(
            {
                "Vectors": f"{total:,}",
                "Memory, GiB (estimate)": figure(total * size / 2**30),
                "Nodes (estimate)": nodes,
                "Queries/s (estimate)": f"{float(f'{1e6 / microseconds:.2g}'):,.0f}",
            }
        )
    return (
        f"{markdown_table(rows)}\n\nFrom {figure(size)} bytes a vector; {figure(one * cores)} µs of one core a "
        f"query at {n:,} vectors, growing as the rows to the power {exponent:.2f}; and {figure(overhead)} µs a "
        f"query for each shard in transport and merging. Nodes have {NODE_GIB} GiB, {NODE_SHARE:.0%} filled, "
        f"and {NODE_CORES} cores."
    )


def run(data: VectorSet, cores: int) -> dict[int, Costs]:
    use_threads(cores)  # the local Ray takes as many
    oracle, empty = Oracle(data, K), adapter.IndexHyperplaneLSH(data.d, data.metric, recall=RECALL)
    costs = {0: measure(adapter.clone_index(empty), oracle)}
    for shards in SHARDS:
        with ShardedIndex(empty, shards) as index:
            costs[shards] = measure(index, oracle)
    return costs


def main(
    file: SetFile,
    queries: Queries = N_QUERIES,
    cores: Annotated[int, typer.Option(min=1, help="For the single index, and for all the shards")] = 2,
) -> None:
    """Print the measurements, then the estimates."""
    data = open_set(file, queries)
    costs, n = run(data, cores), len(data.base)
    typer.echo(f"## {data}\n\nk = {K}, {cores} cores, a local Ray.\n\n{measured_table(costs, n)}\n")
    typer.echo(f"### Estimates\n\n{estimates(costs, n, cores)}\n\n{describe_machine(['ray'])}")


if __name__ == "__main__":
    typer.run(main)
