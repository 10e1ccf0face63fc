"""The `lsh-adapter` command."""

import logging
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from adapter import __version__
from adapter.cli import audit, compile, demo, duplicates, evaluate, index, info, mask, run, search
from adapter.cli.common import describe, printable, say

app = typer.Typer(help="Fast embedding search at the recall you ask for.", add_completion=False)
for command in demo.demo, mask.mask, index.index, search.search, duplicates.duplicates, info.info:
    app.command()(command)
app.command()(audit.audit)
app.command()(evaluate.evaluate)
app.command()(compile.compile)
app.command(context_settings={"allow_interspersed_args": False})(run.run)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"lsh-adapter {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. A mistake is one line, unless LSH_ADAPTER_DEBUG is set."""
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if not sys.stderr.isatty() and arguments[0] != "run":
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    logging.disable(logging.ERROR)  # the model libraries log what they then raise, and much else
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: say(f"warning: {printable(str(message))}")
            result = app(arguments, prog_name="lsh-adapter", standalone_mode=False)
    except Exception as error:
        if os.environ.get("LSH_ADAPTER_DEBUG"):
            raise
        say(f"error: {printable(describe(error))}")
        return getattr(error, "exit_code", 1)
    finally:
        logging.disable(logging.NOTSET)
    if callable(result):  # the user's own program, whose logs, warnings and tracebacks must stay as they are
        result = result()
    return result or 0
