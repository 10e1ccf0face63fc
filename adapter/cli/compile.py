"""`lsh-adapter compile`."""

import typer

from adapter.cli.common import printable, say
from adapter.compiler.build import build


def compile() -> None:
    """Compile in advance any kernels that this install lacks, for every class of processor."""
    say("Compiling any missing kernels, which can take a few minutes.")
    typer.echo(printable(f"The kernels are in {' and '.join(build())}."))
