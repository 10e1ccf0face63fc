"""Set up `.venv` and run the tests or the demo: `python scripts/run.py test|demo [ARGUMENT...]`.

It needs nothing but Python and pip. Arguments go to pytest, or to `lsh-adapter demo`.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
EXTRAS = {"test": "dev", "demo": "faiss,models"}


def run(*arguments: str, cwd: Path | None = ROOT, **environment: str) -> None:
    """Run a module in `.venv`. If it fails, exit as it did."""
    environment = os.environ | environment | {"PYTHONDONTWRITEBYTECODE": ""}  # or each process compiles torch anew
    if status := subprocess.call([PYTHON, "-m", *arguments], cwd=cwd, env=environment):
        sys.exit(status)


def install(extras: str) -> None:
    """Install once for each state of `pyproject.toml`."""
    project, done = (ROOT / "pyproject.toml").read_bytes(), VENV / f"installed-{extras}"
    if not done.exists() or done.read_bytes() != project:
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
        run("pip", "install", "--no-compile", "--editable", f".[{extras}]")
        done.write_bytes(project)


def main(command: str = "", *arguments: str) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 (this is the check)
        sys.exit(f"lsh-adapter needs Python 3.11 or later, and this is {sys.version.split()[0]}")
    if command not in EXTRAS:
        sys.exit(__doc__)
    install(EXTRAS[command])
    if command == "demo":
        run("adapter.cli", "demo", *arguments, cwd=None)
    elif arguments:
        run("pytest", *arguments)
    else:
        run("pytest", "--numprocesses=2", "--dist=loadfile", "--no-loadscope-reorder", OMP_WAIT_POLICY="PASSIVE")
        run(
            "pytest",
            "tests/compiler",
            "tests/vectors",
            "tests/lsh",
            "tests/storage/test_forgeries.py",
            NUMBA_BOUNDSCHECK="1",
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
