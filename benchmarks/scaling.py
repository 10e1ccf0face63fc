"""Our index across threads, storage types and widths: `python -m benchmarks.scaling FILE`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import faiss
import numpy as np
import typer

import adapter
from benchmarks.contenders.base import WARM_UP_ROWS
from benchmarks.datasets import N_QUERIES, VectorSet
from benchmarks.measure import RECALL, SCAN_QUERIES, K
from benchmarks.memory import with_peak_bytes
from benchmarks.options import Queries, SetFile, open_set, parse_names
from benchmarks.oracle import Oracle
from benchmarks.report import describe_machine, figure, markdown_table
from benchmarks.timing import batch_microseconds, best_seconds, single_microseconds, timed, use_threads

Table = list[dict[str, str]]

WIDTHS = (32, 128, 512, 1_024, 4_096)
WIDTH_ROWS = 20_000


def build(data: VectorSet, **options: Any) -> "adapter.IndexHyperplaneLSH":
    """An index that has answered its first query."""
    index = adapter.IndexHyperplaneLSH(data.d, data.metric, recall=RECALL, **options)
    index.add(data.base)
    index.search(data.queries[:1], K)
    return index


def threads_table(data: VectorSet) -> Table:
    """Two threads against one."""
    search = partial(build(data).search, k=K)
    times = {}
    for threads in (2, 1):
        use_threads(threads)
        times[threads] = best_seconds(partial(build, data)), batch_microseconds(search, data.queries)
    return [
        {"Operation": name, "One thread": figure(one), "Two threads": figure(two), "Gain": f"{one / two:.2f}x"}
        for name, one, two in zip(("Build, s", "Batch, µs"), times[1], times[2], strict=True)
    ]


def storage_table(data: VectorSet) -> Table:
    """Size, peak memory, speed and recall for each way of storing the vectors."""
    oracle = Oracle(data, K)
    rows = []
    for storage in ("float32", "float16", "int8"):
        build(replace(data, base=data.base[:WARM_UP_ROWS]), storage=storage)
        index, peak = with_peak_bytes(partial(build, data, storage=storage))
        search = partial(index.search, k=K)
        found = search(data.queries)[1]
        as_stored = Oracle(replace(data, base=index.reconstruct_n(0, index.ntotal)), K)
        rows.append(
            {
                "Storage": storage,
                "Size / raw": f"{index.nbytes / data.base.nbytes:.2f}",
                "Build's peak memory / size": f"{peak / index.nbytes:.2f}",
                "Batch, µs": figure(batch_microseconds(search, data.queries)),
                "One at a time, µs": figure(single_microseconds(search, data.queries[:, None])),
                "Recall, as stored": f"{as_stored.recall(found):.3f}",
                "Recall, originals": f"{oracle.recall(found):.3f}",
                "Exact search's recall, originals": f"{oracle.recall(as_stored.ids):.3f}",
            }
        )
    return rows


def with_width(data: VectorSet, d: int) -> VectorSet:
    """Unit vectors of any width: a random layer with a tanh, so that wide ones are not of low rank."""
    weights = np.random.default_rng(0).standard_normal((data.d, d), np.float32)
    weights /= np.linalg.norm(data.base, axis=1).mean()
    base, queries = np.tanh(data.base @ weights), np.tanh(data.queries @ weights)
    faiss.normalize_L2(base)
    faiss.normalize_L2(queries)
    return VectorSet(data.name, base, queries)


def widths_table(data: VectorSet) -> Table:
    """Ours against FAISS's flat index, on the first `WIDTH_ROWS` rows mapped to each width."""
    rows = []
    for d in WIDTHS:
        wide = with_width(replace(data, base=data.base[:WIDTH_ROWS]), d)
        flat = faiss.IndexFlatIP(d)
        flat.add(wide.base)
        ours, exact = partial(build(wide).search, k=K), partial(flat.search, k=K)
        rows.append(
            {
                "Set": f"{len(wide.base):,} x {d:,}",
                "Build, s": figure(timed(partial(build, wide))[1]),
                "Recall": f"{Oracle(wide, K).recall(ours(wide.queries)[1]):.3f}",
                "Batch, µs": figure(batch_microseconds(ours, wide.queries)),
                "Flat batch, µs": figure(batch_microseconds(exact, wide.queries)),
                "One at a time, µs": figure(single_microseconds(ours, wide.queries[:, None])),
                "Flat one at a time, µs": figure(single_microseconds(exact, wide.queries[:SCAN_QUERIES, None])),
            }
        )
    return rows


TABLES: dict[str, Callable[[VectorSet], Table]] = {
    "threads": threads_table,
    "storage": storage_table,
    "widths": widths_table,
}


def main(
    file: SetFile,
    only: Annotated[str, typer.Option(help="Tables to print")] = ",".join(TABLES),
    queries: Queries = N_QUERIES,
) -> None:
    """Print a table for each of threads, storage and widths."""
    names = parse_names(only, TABLES)
    data = open_set(file, queries)
    typer.echo(f"## {data}\n\n`recall={RECALL}`, k = {K}, one thread unless stated. µs are for one query.\n")
    for name in names:
        use_threads(1)
        typer.echo(f"### {name.capitalize()}\n\n{markdown_table(TABLES[name](data))}\n")
    typer.echo(describe_machine())


if __name__ == "__main__":
    typer.run(main)
