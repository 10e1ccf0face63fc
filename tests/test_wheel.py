"""The installed wheel. `scripts/run.py wheel` builds it, and runs these outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import pytest

import adapter
from adapter.compiler.targets import CLASSES, HOST, PREFERRED
from tests.compiler import searches
from tests.index.support import ROOT

pytestmark = pytest.mark.skipif((ROOT / "pyproject.toml").exists(), reason="this is a checkout")

HERE = Path(__file__).parents[1]
UNPRIVILEGED = """
import ctypes, os
if os.geteuid() == 0:  # give up the capabilities with which root writes anywhere
    assert ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()) == 0
"""
ONE_KERNEL = "*/adapter.vectors.exact.scorable-*"
COMPILE = "import sys, adapter.cli; sys.exit(adapter.cli.main(['compile']))"
MAIN_JOB = re.findall(r"```python\n(.*?)```", (HERE / "README.md").read_text("utf-8"), re.DOTALL)[0] + "print(I.shape)"


@pytest.fixture
def install(tmp_path):
    """The folder of a copy of the package."""
    shutil.copytree(ROOT / "adapter", tmp_path / "adapter")
    return tmp_path


def run_in(install, code):
    """Run code with an empty environment, and the install as its home."""
    command = [sys.executable, "-c", code]
    return subprocess.run(command, cwd=install, env={"HOME": str(install)}, capture_output=True, text=True)


def run_read_only(install, code):
    paths = {install, *install.rglob("*")}
    for path in paths:
        path.chmod(0o555)
    done = run_in(install, UNPRIVILEGED + code)
    for path in paths:
        path.chmod(0o755)
    assert {install, *install.rglob("*")} == paths
    return done


def test_the_wheel_has_the_packages_version_and_names_its_python():
    installed = distribution("lsh-adapter")
    assert installed.version == adapter.__version__
    assert "Tag: cp{}{}-".format(*sys.version_info) in installed.read_text("WHEEL")


def test_the_readmes_example_compiles_nothing_where_nothing_is_writable(install):
    done = run_read_only(install, MAIN_JOB)
    assert (done.stdout, done.stderr) == ("(5, 10)\n", "")


@pytest.mark.parametrize("target", CLASSES, ids=lambda target: f"{target.processor}{target.features.split(',')[-1]}")
def test_every_class_is_shipped_and_gives_the_same_neighbours(target, tmp_path):
    if not target.enabled <= HOST.enabled:
        pytest.skip("this processor cannot run it")
    ours = searches.run(tmp_path)
    forced = {"NUMBA_CPU_NAME": target.processor, "NUMBA_CPU_FEATURES": target.features, "NUMBA_DISABLE_JIT": "1"}
    command = [sys.executable, "-m", "tests.compiler.searches", tmp_path]
    subprocess.run(command, cwd=HERE, env=os.environ | forced, check=True)
    searches.assert_same_neighbours(np.load(*tmp_path.glob("*.npz")), ours, fused=True)


def test_compile_supplies_what_is_missing_for_every_class_and_that_works_read_only(install):
    compiled = install / "adapter/compiler/compiled"
    missing = list(compiled.glob(ONE_KERNEL))
    assert len(missing) == len({*CLASSES, PREFERRED})
    for file in missing:
        file.unlink()

    done = run_read_only(install, MAIN_JOB)
    assert done.stdout == "(5, 10)\n" and re.fullmatch(".*no compiled kernels fit.*\n.*cannot save.*\n", done.stderr)
    assert run_in(install, COMPILE).stdout == f"The kernels are in {compiled}.\n"
    assert all(file.exists() for file in missing)
    assert run_read_only(install, MAIN_JOB).stderr == ""


def test_compile_fails_with_the_cause_if_it_cannot_save(install):
    for file in list(install.glob(f"adapter/compiler/compiled/{ONE_KERNEL}")):
        file.unlink()
        file.mkdir()  # in the way even of root, as is the next
    (install / ".cache").touch()
    done = run_in(install, COMPILE)
    assert done.returncode == 1 and "Is a directory" in done.stderr
