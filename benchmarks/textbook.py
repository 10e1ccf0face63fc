"""Textbook LSH, with and without centring: `python -m benchmarks.textbook FILE`."""

from dataclasses import replace
from functools import partial

import faiss
import numpy as np
import typer

import adapter
from benchmarks.datasets import N_QUERIES, VectorSet
from benchmarks.measure import SCAN_QUERIES
from benchmarks.options import Queries, SetFile, open_set
from benchmarks.oracle import Oracle
from benchmarks.report import describe_machine, figure, markdown_table
from benchmarks.timing import single_microseconds, use_threads


def centred(data: VectorSet) -> VectorSet:
    """The set less its stored vectors' mean, searched by L2, which a shift does not change."""
    mean = data.base.mean(axis=0)
    return replace(data, base=data.base - mean, queries=data.queries - mean, metric=faiss.METRIC_L2)


def main(file: SetFile, tables: int = 25, bits: int = 11, k: int = 3, queries: Queries = N_QUERIES) -> None:
    """Print the candidates, recall and speed of Gaussian planes, one query at a time on one thread."""
    use_threads(1)
    data = open_set(file, queries)
    oracle = Oracle(data, k)
    flat = faiss.IndexFlat(data.d, data.metric)
    flat.add(data.base)
    flat_time = single_microseconds(partial(flat.search, k=k), data.queries[:SCAN_QUERIES, None])

    def row(name: str, candidates: float, recall: float, time: float) -> dict[str, str]:
        return {
            "Index": name,
            "Candidates": f"{candidates:,.0f} ({candidates / len(data.base):.1%})",
            f"Recall@{k}": f"{recall:.3f}",
            "One at a time, µs": figure(time),
            "Speed over flat": f"{figure(flat_time / time)}x",
        }

    rows = [row("FAISS flat (the oracle)", len(data.base), 1, flat_time)]
    for name, version in (("Textbook, vectors as given", data), ("Textbook, centred", centred(data))):
        index = adapter.IndexHyperplaneLSH(data.d, version.metric, planes="gaussian", n_tables=tables, n_bits=bits)
        index.add(version.base)
        candidates = float(np.mean([len(ids) for ids in index.candidates(version.queries)]))
        recall = oracle.recall(index.search(version.queries, k)[1])
        rows.append(
            row(name, candidates, recall, single_microseconds(partial(index.search, k=k), version.queries[:, None]))
        )
    typer.echo(f"## {data}; {tables} tables of {bits} planes\n\n{markdown_table(rows)}\n\n{describe_machine()}")


if __name__ == "__main__":
    typer.run(main)
