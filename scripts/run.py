"""Set up a virtual environment and run the tests or the demo: `python scripts/run.py COMMAND [ARGUMENT...]`.

test    All the tests, in `.venv`.
lowest  The core's tests, in `.venv-lowest`, with the lowest versions that `pyproject.toml` allows.
wheel   Build the wheel, install it outside the checkout, and test it there with compiling forbidden.
demo    The demo, in `.venv`.

It needs nothing but Python and pip. Arguments go to pytest, or to `lsh-adapter demo`.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROJECT = ROOT / "pyproject.toml"
VENV, LOWEST = ROOT / ".venv", ROOT / ".venv-lowest"
IN_PARALLEL = "--numprocesses=2", "--dist=loadfile", "--no-loadscope-reorder"
KERNEL_TESTS = "compiler", "lsh", "vectors"
CORE_TESTS = (
    *KERNEL_TESTS,
    "index",
    "integrations",
    "mask",
    "storage",
    "test_arrays.py",
    "test_documents.py",
    "test_files.py",
    "test_start.py",
    "test_threads.py",
    "test_validation.py",
)
TEST_TOOLS = "gevent", "hypothesis", "pytest"
NOT_AT_LOWEST = (
    "lesser_path",  # these two are slow
    "killed_at_200",
    "an_empty_index_is_truthy",  # an empty index of FAISS 1.12 leaves its scores unset
    "an_id_map_behaves_as_around_a_flat_index",  # FAISS 1.12 accepts a misspelt attribute
)


def run(folder: Path, *arguments: str, cwd: Path | None = ROOT, **environment: str) -> None:
    """Run a module in the virtual environment in `folder`. If it fails, exit as it did."""
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    environment = os.environ | environment | {"PYTHONDONTWRITEBYTECODE": ""}  # or each process compiles torch anew
    if status := subprocess.call([python, "-m", *arguments], cwd=cwd, env=environment):
        sys.exit(status)


def create(folder: Path) -> None:
    venv.create(folder, with_pip=True, symlinks=os.name != "nt")


def install(folder: Path, extras: str, *requirements: str) -> None:
    """Install once for each state of `pyproject.toml`."""
    project, done = PROJECT.read_bytes(), folder / f"installed-{extras}"
    if not done.exists() or done.read_bytes() != project:
        create(folder)
        run(folder, "pip", "install", "--no-compile", "--editable", f".[{extras}]", *requirements)
        done.write_bytes(project)


def lowest_versions() -> list[str]:
    """What the core and its tests require, each pinned to its lower bound."""
    import tomllib  # only now, so that an older Python gets as far as the message in `main`

    project = tomllib.loads(PROJECT.read_text("utf-8"))["project"]
    extras = project["optional-dependencies"]
    tools = [requirement for requirement in extras["dev"] if requirement.startswith(TEST_TOOLS)]
    return [requirement.replace(">=", "==") for requirement in (*project["dependencies"], *extras["faiss"], *tools)]


def tests(*names: str) -> list[str]:
    """Those of the named folders and files that are in `tests`."""
    return [f"tests/{name}" for name in names if (ROOT / "tests" / name).exists()]


def test_wheel(folder: Path, *arguments: str) -> None:
    """Work in `folder`, with a copy of the tests, so that they cannot import the checkout."""
    create(environment := folder / "venv")
    run(environment, "pip", "wheel", "--no-deps", "--wheel-dir", str(folder), ".")
    run(environment, "pip", "install", f"{next(folder.glob('*.whl'))}[faiss]", "pytest")
    shutil.copytree(ROOT / "tests", folder / "tests", ignore=shutil.ignore_patterns("__pycache__"))
    for name in "README.md", "pyproject.toml":
        shutil.copy(ROOT / name, folder)
    chosen = arguments or tests("test_start.py", "test_wheel.py")
    run(environment, "pytest", *chosen, cwd=folder, NUMBA_DISABLE_JIT="1")


def main(command: str = "", *arguments: str) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 (this is the check)
        sys.exit(f"lsh-adapter needs Python 3.11 or later, and this is {sys.version.split()[0]}")
    if command == "demo":
        install(VENV, "faiss,models")
        run(VENV, "adapter.cli", "demo", *arguments, cwd=None)
    elif command == "test":
        install(VENV, "dev")
        run(VENV, "pytest", *(arguments or IN_PARALLEL), OMP_WAIT_POLICY="PASSIVE")
        if not arguments:
            run(VENV, "pytest", *tests(*KERNEL_TESTS, "storage/test_forgeries.py"), NUMBA_BOUNDSCHECK="1")
    elif command == "lowest":
        install(LOWEST, "faiss", "safetensors", *lowest_versions())
        chosen = arguments or (*IN_PARALLEL, "-k", f"not ({' or '.join(NOT_AT_LOWEST)})", *tests(*CORE_TESTS))
        run(LOWEST, "pytest", *chosen, OMP_WAIT_POLICY="PASSIVE")
    elif command == "wheel":
        with tempfile.TemporaryDirectory() as folder:
            test_wheel(Path(folder), *arguments)
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main(*sys.argv[1:])
