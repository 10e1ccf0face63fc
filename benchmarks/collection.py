"""Time `adapter.Collection` beside Chroma and LanceDB: loading, queries with and without filters, and reopening."""

import multiprocessing
import sqlite3
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import faiss
import numpy as np
import typer

from benchmarks.contenders.vector_stores import STORES, K, Records, Span, Store
from benchmarks.datasets import VectorSet
from benchmarks.options import MIN_ROWS, Queries, SetFile, open_set, parse_names
from benchmarks.report import describe_machine, figure, markdown_table
from benchmarks.timing import timed

LEAST_RECALL = 0.95  # a peer gets the least effort that reaches this
TENANTS, TIMES = 100, 10_000  # each record has one of each, at random
CELL_SECONDS = 4.0  # a slow store answers only the queries that fit in this time
UPSERTS = 50
ROUNDING = 1e-5  # scores this close, as a share, are tied
WARM_UP_ROWS = 5000  # enough that our index builds tables, and so loads every kernel
FILTERS: dict[str, Callable[[int], Span | None]] = {  # of each query, by its number
    "Query": lambda number: None,
    "1% filter": lambda number: Span("tenant", low := number % TENANTS, low + 1),
    "30% filter": lambda number: Span("time", low := 7 * number % (TIMES // 2), low + TIMES * 3 // 10),
}


def records_for(data: VectorSet) -> Records:
    rng, n = np.random.default_rng(0), len(data.base)
    values = rng.integers((TENANTS, TIMES), size=(n, 2)).tolist()
    metadata = [{"tenant": tenant, "time": time, "language": "en"} for tenant, time in values]
    documents = [f"Document {row}. ".ljust(200, "x") for row in range(n)]
    return Records([str(row) for row in range(n)], data.base, documents, metadata)


class Workload(NamedTuple):
    """The filter of each query, and the scores of its true neighbours among the rows that pass."""

    spans: list[Span | None]
    scores: list[np.ndarray]


def workload(data: VectorSet, records: Records, span_of: Callable[[int], Span | None]) -> Workload:
    spans, scores = [span_of(number) for number in range(len(data.queries))], []
    columns = {key: np.array([values[key] for values in records.metadata]) for key in ("tenant", "time")}
    (flat := faiss.IndexFlatIP(data.d)).add(data.base)
    for query, span in zip(data.queries, spans, strict=True):
        params = None
        if span:
            rows = np.flatnonzero((columns[span.key] >= span.low) & (columns[span.key] < span.end))
            params = faiss.SearchParameters(sel=faiss.IDSelectorArray(rows))  # type: ignore[call-arg]
        D, I = flat.search(query[None], K, params=params)
        scores.append(D[I >= 0])
    return Workload(spans, scores)


def recall_of(records: Records, query: np.ndarray, span: Span | None, scores: np.ndarray, ids: list[str]) -> float:
    """A result counts if it passes the filter, and scores as well as the last true neighbour but for rounding."""
    rows = [row for row in {*map(int, ids)} if not span or span.low <= records.metadata[row][span.key] < span.end]
    if not len(scores):
        return 1.0
    return np.count_nonzero(records.vectors[rows] @ query >= scores[-1] - ROUNDING * abs(scores[-1])) / len(scores)


def query_cell(store: Store, records: Records, queries: np.ndarray, load: Workload) -> str:
    """The mean time and the recall, at the store's least effort that reaches `LEAST_RECALL`, or else at its most."""
    for effort in store.efforts:
        store.set_effort(effort)
        store.search(queries[-1], load.spans[-1])
        answers, seconds = [], 0.0
        for query, span in zip(queries, load.spans, strict=True):
            ids, taken = timed(partial(store.search, query, span))
            answers.append(ids)
            if (seconds := seconds + taken) > CELL_SECONDS:
                break
        recall = np.mean(list(map(partial(recall_of, records), queries, *load, answers)))
        if recall >= LEAST_RECALL:
            break
    return f"{figure(seconds / len(answers) * 1e3)} ({recall:.3f})"


def opened(name: str, folder: Path, query: np.ndarray, records: Records | None = None) -> Store:
    """A store that has taken the records, if any, and answered its first query."""
    store = STORES[name](folder, len(query))
    if records:
        store.load(records)
    store.search(query, None)
    return store


def measure(name: str, folder: Path, data: VectorSet, loads: dict[str, Workload]) -> dict[str, str]:
    records, query = records_for(data), data.queries[0]
    warm = opened(name, folder / "warm-up", query, records.part(0, WARM_UP_ROWS))
    warm.upsert(records.part(0, 1))
    store, seconds = timed(lambda: opened(name, folder / "store", query, records))
    row = {"Store": store.title, "Load, s": figure(seconds)}
    row |= {f"{title}, ms": query_cell(store, records, data.queries, load) for title, load in loads.items()}
    others = records._replace(vectors=data.base[::-1])  # so that each upsert changes a vector
    times = [timed(partial(store.upsert, others.part(place, 1)))[1] for place in range(UPSERTS)]
    return row | {"Upsert, ms": figure(sum(times) / UPSERTS * 1e3)}


def reopening(name: str, folder: Path, query: np.ndarray) -> dict[str, str]:
    import_module(STORES[name].module)
    return {"Reopen, s": figure(timed(lambda: opened(name, folder / "store", query))[1])}


def apart(function: Callable[..., dict[str, str]], *arguments: Any) -> dict[str, str]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main(
    file: SetFile,
    rows: Annotated[int, typer.Option(min=MIN_ROWS, help="Store this many of the set's vectors")] = 50_000,
    queries: Queries = 300,
    only: Annotated[str, typer.Option(help="The stores to run, with commas between")] = ",".join(STORES),
) -> None:
    """Print a row for each store. The stores are kept in the temporary folder, which should be on a real disk."""
    names, data = parse_names(only, STORES), open_set(file, queries)
    if data.metric != faiss.METRIC_INNER_PRODUCT:
        raise typer.BadParameter("the set must be searched by inner product", param_hint=file.name)
    machine = describe_machine(STORES[name].package for name in names)  # fails now if one is not installed
    data = replace(data, base=data.base[:rows].copy(), queries=data.queries.copy())
    records, table = records_for(data), []
    loads = {title: workload(data, records, span_of) for title, span_of in FILTERS.items()}
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            table.append(apart(measure, name, Path(folder), data, loads))
            table[-1] |= apart(reopening, name, Path(folder), data.queries[0])
        typer.echo(table[-1], err=True)
    typer.echo(f"## {data}\n\nk = {K}; recall in brackets.\n\n{markdown_table(table)}\n")
    typer.echo(f"{machine} SQLite {sqlite3.sqlite_version}.")


if __name__ == "__main__":
    typer.run(main)
