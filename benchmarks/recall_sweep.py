"""Cross every kind of data with every kind of query, and list where the recall promise fails."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer

import adapter
from benchmarks.datasets import VectorSet, load_set
from benchmarks.kinds import DATA, QUERIES, make_queries, make_rows
from benchmarks.more_kinds import MORE_DATA
from benchmarks.report import markdown_table

RECALLS = (0.9, 0.95, 0.99)
KS = (1, 10, 100)


def promised(recall: float) -> float:
    return recall - min(0.01, (1 - recall) / 2)


class Cell(NamedTuple):
    queries: str
    asked: float
    k: int
    recalls: np.ndarray  # of each query

    @property
    def holds(self) -> bool:
        """At k = 1 each query is a single draw, so two standard errors are allowed for."""
        luck = 2 * math.sqrt(self.asked * (1 - self.asked) / len(self.recalls)) if self.k == 1 else 0
        return self.recalls.mean() >= promised(self.asked) - luck


def cells(index: Any, xq: np.ndarray, name: str, ks: tuple[int, ...] = KS, **filters: Any) -> Iterator[Cell]:
    """The recall against exact search for each recall asked and each `k`. A tie with the last neighbour counts."""
    sign = -1 if index.metric_type == adapter.METRIC_L2 else 1
    exact = sign * index.search(xq, max(ks), recall=1, **filters)[0]
    for asked in RECALLS:
        for k in ks:
            found = sign * index.search(xq, k, recall=asked, **filters)[0] >= exact[:, k - 1 : k]
            yield Cell(name, asked, k, found.mean(axis=1))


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
