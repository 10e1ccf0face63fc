"""Unchanged FAISS programs, with and without `replace_faiss`: `python -m benchmarks.replacement FILE`."""

import tempfile
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import faiss
import numpy as np
import typer

import adapter
from benchmarks.datasets import N_QUERIES, VectorSet
from benchmarks.options import MIN_ROWS, Queries, SetFile, open_set, parse_names
from benchmarks.oracle import Oracle
from benchmarks.programs import PROGRAMS, K
from benchmarks.report import describe_machine, figure, markdown_table
from benchmarks.timing import best_seconds, timed, use_threads

REFILLED_ROWS = 100, 1_000, 10_000


def measure(name: str, data: VectorSet, oracle: Oracle) -> dict[str, str]:
    """One run of a program. The first pass over the queries includes any build of tables."""
    numbers = range(len(data.queries))
    with tempfile.TemporaryDirectory() as folder:
        ask, filling = timed(lambda: PROGRAMS[name][1](data.base, data.queries, Path(folder)))
        first = timed(lambda: [*map(ask, numbers)])[1]
        found, again = timed(lambda: [*map(ask, numbers)])
    return {
        "Fill, save and load, s": figure(filling),
        f"First {len(numbers):,} queries, s": figure(first),
        "Then each, µs": figure(again / len(numbers) * 1e6),
        "Recall": f"{oracle.recall(np.array(found).astype(np.int64)):.3f}",
    }


def refill(data: VectorSet, rows: int, shrinks: bool) -> dict[str, str]:
    """Reset a flat index, fill it again and search it once. If it `shrinks`, it gets a row fewer each time."""
    index, xb, xq = faiss.IndexFlatL2(data.d), data.base[:rows], data.queries[:1]
    fillings = [xb[deleted * shrinks :] for deleted in range(20)]

    def rounds() -> None:
        for x in fillings:
            index.reset()
            index.add(x)
            index.search(xq, K)

    return {f"{len(xb):,} rows, µs": figure(best_seconds(rounds) / len(fillings) * 1e6)}


def refills(data: VectorSet, shrinks: bool) -> dict[str, str]:
    row = {"Refilled with": "A row fewer" if shrinks else "As many rows"}
    for count in REFILLED_ROWS:
        plain = refill(data, count, shrinks)
        with adapter.replace_faiss():
            row |= side_by_side(plain, refill(data, count, shrinks))
    return row


def side_by_side(plain: dict[str, str], replaced: dict[str, str]) -> dict[str, str]:
    return {column: f"{plain[column]} / {replaced[column]}" for column in plain}


def main(
    file: SetFile,
    rows: Annotated[int, typer.Option(min=MIN_ROWS, help="Rows to store")] = 30_000,
    only: Annotated[str, typer.Option(help="Programs, with commas; by default, those that are installed")] = "",
    queries: Queries = N_QUERIES,
) -> None:
    """Print plain FAISS's figures and then the replacement's, one query at a time on one thread."""
    data = open_set(file, queries)
    data = replace(data, base=data.base[:rows].copy(), queries=data.queries.copy(), metric=faiss.METRIC_L2)
    for vectors in data.base, data.queries:
        faiss.normalize_L2(vectors)  # so that every program's metric has the same neighbours
    small = replace(data, base=data.base[:3_000], queries=data.queries[:10])
    oracle, small_oracle, table = Oracle(data, K), Oracle(small, K), []
    for name in parse_names(only, PROGRAMS) or [name for name, (module, _) in PROGRAMS.items() if find_spec(module)]:
        with adapter.replace_faiss(eager=True):
            measure(name, small, small_oracle)  # imports the library, and loads the kernels
        use_threads(1)
        plain = measure(name, data, oracle)
        with adapter.replace_faiss():
            table.append({"Program": name, **side_by_side(plain, measure(name, data, oracle))})
    refilled = markdown_table([refills(data, shrinks) for shrinks in (False, True)])
    typer.echo(f"## {data}\n\n{markdown_table(table)}\n\nReset, refill and search:\n\n{refilled}")
    typer.echo(f"\n{describe_machine()}")


if __name__ == "__main__":
    typer.run(main)
