import resource
import signal
import sys
import zlib

import pytest

from adapter.compiler import cache
from adapter.compiler.jit import kernel
from adapter.compiler.targets import Target
from tests.compiler.support import X, total, was_compiled
from tests.index.support import ROOT, in_child, run_python

pytestmark = pytest.mark.usefixtures("folders")


def compiles():
    """Whether a new process would have to compile a kernel. It gets the right answer either way."""
    summed = kernel(total)
    assert summed(X, 1) == 6
    return was_compiled(summed)


def test_a_stored_kernel_is_loaded_in_silence_from_any_folder(folders, capsys):
    assert compiles() and capsys.readouterr().err
    folders[0].rename(folders[1])
    cache._say_once.cache_clear()
    assert not compiles() and not capsys.readouterr().err and not folders[0].exists()


@pytest.mark.parametrize(
    "damaged",
    [lambda _: b"", lambda old: old[:-9], lambda old: old[:99] + bytes(9) + old[108:], lambda _: zlib.compress(b"?")],
    ids=["empty", "cut short", "overwritten", "no pickle"],
)
def test_a_damaged_file_is_compiled_again_and_replaced(damaged, folders):
    assert compiles()
    (file,) = folders[0].glob("*/*")
    file.write_bytes(damaged(file.read_bytes()))
    assert compiles() and not compiles()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("_VERSIONS", "Python 3.11, Numba 0.1"),
        ("EXTENSION_SUFFIXES", [".cpython-311-darwin.so"]),
        ("llvm_version_info", (1, 0, 0)),
        ("stamp", lambda module: "edited"),
        ("_config", cache._config | {"BOUNDSCHECK": not cache._config["BOUNDSCHECK"]}),
    ],
)
def test_a_file_from_another_version_or_source_is_not_used(name, value, monkeypatch):
    assert compiles()
    monkeypatch.setattr(cache, name, value)
    assert compiles()


def test_a_file_serves_its_class_of_processor_and_no_other(monkeypatch):
    assert compiles()
    monkeypatch.setattr(cache, "PREFERRED", cache.HOST)
    monkeypatch.setattr(cache, "HOST", Target("another-model", "+other"))
    assert not compiles()
    monkeypatch.setattr(cache, "PREFERRED", cache.PREFERRED._replace(features="+other"))
    assert compiles()


def test_the_next_folder_takes_what_the_first_cannot(folders):
    folders[0].touch()
    assert compiles() and not compiles()


def test_a_full_disk_is_named_and_breaks_neither_this_call_nor_a_later_one(capsys):
    def with_no_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        assert compiles() and "File too large" in capsys.readouterr().err

    in_child(with_no_room)
    assert compiles() and not compiles()


def test_a_closed_stderr_breaks_no_call(tmp_path, monkeypatch):
    with (tmp_path / "log").open("w") as log:
        monkeypatch.setattr(sys, "stderr", log)
    assert compiles()


def test_with_numbas_compiler_disabled_a_stored_kernel_works_and_a_missing_one_names_the_variable(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("numba.config.DISABLE_JIT", 1)
        with pytest.raises(RuntimeError, match="NUMBA_DISABLE_JIT"):
            compiles()
    assert compiles()
    monkeypatch.setattr("numba.config.DISABLE_JIT", 1)
    assert not compiles()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have other folders")
def test_the_folders_are_numbas_variable_the_package_and_a_home_if_there_is_one():
    def folders(**environment):
        code = "import pwd; pwd.getpwuid = {}.__getitem__\nfrom adapter.compiler.cache import FOLDERS"
        return run_python(f"{code}; print(*FOLDERS, sep='\\n')", cwd=ROOT, env=environment).splitlines()

    package = f"{ROOT}/adapter/compiler/compiled"
    assert folders() == [package]
    assert folders(HOME="/home", NUMBA_CACHE_DIR="/set") == ["/set/lsh-adapter", package, "/home/.cache/lsh-adapter"]
