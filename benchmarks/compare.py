"""Compare our indexes with other libraries at equal recall: `python -m benchmarks.compare FILE...`."""

import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import adapter
from benchmarks.contenders import CONTENDERS
from benchmarks.datasets import N_QUERIES, VectorSet
from benchmarks.measure import BATCH, GOALS, JOIN, RECALL, SINGLE, K, Plan, Row, measure
from benchmarks.options import Queries, open_set, parse_names
from benchmarks.oracle import Oracle
from benchmarks.plot import save_plot
from benchmarks.report import describe_machine, figure, markdown_table
from benchmarks.timing import timed

EVERY = ",".join(CONTENDERS)
SUBLINEAR = ",".join(name for name, kind in CONTENDERS.items() if not kind.scans_all)


def main(
    files: Annotated[list[Path], typer.Argument(exists=True, dir_okay=False, help=".npy or HDF5 sets")],
    out: Annotated[Path, typer.Option(file_okay=False, help="Folder for tables and plots")] = Path("results"),
    only: Annotated[str, typer.Option(help="Contenders to run")] = EVERY,
    threads: Annotated[int, typer.Option(min=1, help="For building and searching")] = 1,
    parallel_build: Annotated[str, typer.Option(help="Contenders to build on every core")] = "",
    join: Annotated[str, typer.Option(help="Contenders that also search every stored vector")] = SUBLINEAR,
    headline: Annotated[bool, typer.Option("--headline", help="Leave out recall 0.99 and k = 100")] = False,
    queries: Queries = N_QUERIES,
    projection: Annotated[
        Path | None, typer.Option(exists=True, help=".npy weights (inputs, outputs) for IndexMaskedLSH")
    ] = None,
    drop: Annotated[int, typer.Option(help="Dimensions that the mask drops")] = 100,
) -> None:
    """Tune and time each contender on each set, and write a table, a plot and the raw figures."""
    names, on_every_core, joining = (parse_names(text, CONTENDERS) for text in (only, parallel_build, join))
    mask = adapter.DimensionMask.from_weights(np.load(projection), drop=drop) if projection else None
    goals = (BATCH,) if headline else tuple(GOALS)
    out.mkdir(parents=True, exist_ok=True)
    failed = False
    for file in files:
        data = open_set(file, queries)
        oracle = Oracle(data, max(GOALS[goal][0] for goal in goals))
        rows: list[Row] = []
        notes: list[str] = []
        for name in names:
            kind = CONTENDERS[name]
            if reason := _why_skipped(name, data, mask):
                notes.append(f"{kind.title} was skipped: {reason}.")
                continue
            builds = [{"mask": mask}] if name == "masked" else kind.builds(data)
            build_threads = (os.cpu_count() or 1) if name in on_every_core else threads
            plan = Plan(builds, threads, build_threads, goals, name in joining)
            try:
                measured, seconds = timed(partial(_measure_apart, name, oracle, plan))
            except Exception as error:  # a library that fails or crashes must not cost the others' figures
                notes.append(f"{kind.title} failed: {error!r}.")
                typer.echo(notes[-1], err=True)
                failed = True
                continue
            rows += measured
            typer.echo(f"{data.name}: measured {kind.title} in {seconds:.0f} s", err=True)
        installed = {CONTENDERS[name].module for name in names if find_spec(CONTENDERS[name].module)}
        machine = describe_machine(sorted(installed - {"adapter", "faiss"}))
        page = _page(data, rows, goals, threads, [*notes, machine])
        typer.echo(page)
        (out / f"{data.name}.md").write_text(page, encoding="utf-8")
        (out / f"{data.name}.json").write_text(json.dumps([asdict(row) for row in rows]), encoding="utf-8")
        if rows:
            save_plot(rows, f"{data}, {threads} thread(s)", out / f"{data.name}.png")
    if failed:
        raise typer.Exit(1)


def _why_skipped(name: str, data: VectorSet, mask: "adapter.DimensionMask | None") -> str | None:
    kind = CONTENDERS[name]
    if not find_spec(kind.module):
        return f"{kind.module} is not installed"
    if data.d < kind.min_d:
        return f"it needs {kind.min_d} dimensions or more"
    if name == "masked" and (mask is None or mask.d_in != data.d):
        return f"it needs a --projection with {data.d} outputs"
    return None


def _measure_apart(name: str, oracle: Oracle, plan: Plan) -> list[Row]:
    """Measure in a fresh process, so that libraries share no thread pools and no freed memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, CONTENDERS[name], oracle, plan).result()


def _page(data: VectorSet, rows: list[Row], goals: tuple[str, ...], threads: int, notes: list[str]) -> str:
    figures, parameters = [], []
    for row in rows:
        build_note = f" ({row.build_threads} threads)" if row.build_threads != threads else ""
        line = {"Index": row.title}
        for column in (BATCH, SINGLE, *goals[1:]):
            line[column] = _show(row, column) if column in row.cells else "not reached"
        line["Build, s"] = figure(row.build_seconds) + build_note
        line["Memory / raw"] = f"{row.memory_bytes / data.base.nbytes:.2f}"
        if JOIN in row.cells:
            line[JOIN] = _show(row, JOIN) + build_note
        figures.append(line)
        parameters += [
            {"Index": row.title, "Column": column, "Parameters": f"`{cell.parameters}`"}
            for column, cell in row.cells.items()
            if cell.parameters
        ]
    legend = (
        f"{threads} thread(s). Times in µs are for one query, at k = {K} and a recall of {RECALL} unless the "
        'column says otherwise. The recall reached is in brackets. "As asked" sets `recall` to the goal; '
        "every other row is tuned on the queries until it just reaches the goal."
    )
    tables = [markdown_table(table) for table in (figures, parameters) if table]
    return "\n\n".join([f"## {data}", legend, *tables[:1], *notes, *tables[1:]]) + "\n"


def _show(row: Row, column: str) -> str:
    return f"{figure(row.cells[column].value)} ({row.cells[column].recall:.3f})"


if __name__ == "__main__":
    typer.run(main)
