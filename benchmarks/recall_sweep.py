"""Cross every kind of data with every kind of query, and list where the recall promise fails."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import adapter
from benchmarks.datasets import VectorSet, load_set
from benchmarks.kinds import DATA, QUERIES, make_queries, make_rows
from benchmarks.more_kinds import MORE_DATA
from benchmarks.promise import RECALLS, Cell, cells
from benchmarks.report import markdown_table


def sweep(data: VectorSet, seed: int) -> list[Cell]:
    index = adapter.IndexHyperplaneLSH(data.d, data.metric, seed=seed)
    index.add(data.base)
    return [cell for kind in QUERIES for cell in cells(index, make_queries(kind, data.base, data.queries, seed), kind)]


def main(
    files: Annotated[list[Path] | None, typer.Argument(exists=True, help="Sets, in place of the made-up kinds")] = None,
    rows: Annotated[int, typer.Option(min=4096, help="In each made-up kind")] = 30_000,
    seed: int = 0,
    only: Annotated[str, typer.Option(help="Only the kinds whose names contain this")] = "",
) -> None:
    """Print the lowest recall over the kinds of query, at k = 10, and every cell that is under the promise."""
    kinds = {name: kind for name, kind in (DATA | MORE_DATA).items() if only in name}
    made = (VectorSet(name, *make_rows(kind, rows, seed), kind.metric) for name, kind in kinds.items())
    table, every = [], []
    for data in map(load_set, files) if files else made:
        every += (found := sweep(data, seed))
        lowest = {
            f"Asked {r}": f"{min(c.recalls.mean() for c in found if (c.asked, c.k) == (r, 10)):.3f}" for r in RECALLS
        }
        short = (f"{c.queries}, {c.asked} at k = {c.k}: {c.recalls.mean():.3f}" for c in found if not c.holds)
        table.append({"Data": data.name, **lowest, "Under the promise": "; ".join(short)})
    default = np.array([cell.recalls for cell in every if (cell.asked, cell.k) == (RECALLS[-1], 10)]) < 0.5
    typer.echo(markdown_table(table))
    typer.echo(f"\n{sum(cell.holds for cell in every):,} of {len(every):,} cells hold.")
    typer.echo(
        f"At the default, {default.sum():,} of {default.size:,} queries find under half of their ten neighbours,"
    )
    typer.echo(f"and at most {default.sum(axis=1).max()} of one kind.")


if __name__ == "__main__":
    typer.run(main)
