"""Command-line pieces that several benchmarks share."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.datasets import VectorSet, load_set

SetFile = Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A .npy or HDF5 set")]
Queries = Annotated[int, typer.Option(min=1, help="Number of queries")]

MIN_ROWS = 1_000  # fewer cannot train the quantisers


def parse_names(text: str, choices: Collection[str]) -> list[str]:
    """The names in a comma-separated list."""
    names = list(dict.fromkeys(text.replace(",", " ").split()))
    if unknown := [name for name in names if name not in choices]:
        raise typer.BadParameter(f"unknown name {unknown[0]!r}: choose from {', '.join(choices)}")
    return names


def open_set(file: Path, n_queries: int) -> VectorSet:
    """`load_set`, with a short message for a file that will not do."""
    try:
        data = load_set(file, n_queries)
    except (EOFError, OSError, ValueError) as error:
        raise typer.BadParameter(str(error), param_hint=file.name) from None
    if len(data.base) < MIN_ROWS:
        message = f"a set must store {MIN_ROWS:,} rows or more, got {len(data.base):,}"
        raise typer.BadParameter(message, param_hint=file.name)
    return data
