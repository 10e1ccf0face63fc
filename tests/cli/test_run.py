import subprocess
import sys

import pytest

from adapter.cli import main
from tests.index.support import ROOT

PROGRAM = """
import logging, sys
import faiss
import neighbour
logging.warning("its own log")
print(__name__, sys.argv[1:], faiss.IndexFlatL2(4).recall)
sys.exit(3)
"""


def run(folder, *arguments):
    command = [sys.executable, "-c", f"import sys; sys.path[0] = {str(ROOT)!r}; import adapter.cli.__main__", "run"]
    return subprocess.run([*command, *arguments], capture_output=True, text=True, timeout=600, cwd=folder)


@pytest.mark.parametrize("named", [["program.py"], ["-m", "program"]])
def test_a_program_keeps_its_arguments_imports_log_and_exit_status(named, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "neighbour.py").touch()
    done = run(tmp_path, "--recall", "0.9", "-v", *named, "--recall", "x", "--help")
    assert (done.returncode, done.stdout) == (3, "__main__ ['--recall', 'x', '--help'] 0.9\n")
    assert "its own log" in done.stderr and "Replaced <faiss.IndexFlatL2 d=4 " in done.stderr


@pytest.mark.parametrize("named", [["program.py"], ["-m", "program"]])
def test_a_program_can_pickle_its_own_classes_at_exit_and_knows_its_whole_path(named, tmp_path):
    (tmp_path / "program.py").write_text(
        "import atexit, pickle\nclass Store: pass\natexit.register(lambda: pickle.dumps(Store()) and print(__file__))"
    )
    assert run(tmp_path, *named).stdout == f"{tmp_path / 'program.py'}\n"


def test_a_program_that_fails_shows_its_traceback(tmp_path):
    (tmp_path / "program.py").write_text("raise ValueError('mine')")
    done = run(tmp_path, "program.py")
    assert done.returncode == 1 and 'program.py", line 1' in done.stderr and done.stderr.endswith("ValueError: mine\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["absent.py"], "absent.py: No such"), (["-m", "absent"], "no module"), (["--recall", "2", __file__], "recall")],
)
def test_a_mistake_in_the_command_is_one_line(arguments, message, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    assert main(["run", *arguments]) == 1
    assert message in (error := capsys.readouterr().err) and error.count("\n") == 1
