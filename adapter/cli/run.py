"""`lsh-adapter run`."""

import builtins
import importlib.util
import logging
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Annotated

import typer

import adapter


def run(
    script: Annotated[str, typer.Argument(metavar="SCRIPT", help="A Python file or, with -m, a module.")],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="ARGS", help="The script's own.")] = None,
    module: Annotated[bool, typer.Option("-m", help="Run a module, as python -m does.")] = False,
    recall: Annotated[float, typer.Option(help="The mean share of the true neighbours to find. 1 is exact.")] = 0.99,
    eager: Annotated[bool, typer.Option("--eager", help="Build tables at each index's first search.")] = False,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Say which indexes are replaced.")] = False,
) -> Callable[[], None]:
    """Run a FAISS program, unchanged, with our search in its indexes."""
    source = b"" if module else Path(script).read_bytes()
    sys.path.insert(0, str(Path.cwd() if module else Path(script).resolve().parent))
    if module and not importlib.util.find_spec(script.partition(".")[0]):
        raise ValueError(f"there is no module named {script}")
    adapter.replace_faiss(recall, eager=eager)
    if verbose:
        log = logging.getLogger("adapter")
        log.addHandler(logging.StreamHandler())
        log.setLevel(logging.INFO)
        log.propagate = False

    def program() -> None:
        sys.argv[:] = [script, *(arguments or [])]
        # `runpy`'s public functions put `__main__` back, while the program's threads and exit handlers still need it.
        main = sys.modules["__main__"] = ModuleType("__main__")
        if module:
            runpy._run_module_as_main(script)  # type: ignore[attr-defined]
        else:
            vars(main).update(__file__=(path := str(Path(script).absolute())), __builtins__=builtins)
            exec(compile(source, path, "exec", dont_inherit=True), vars(main))

    return program
