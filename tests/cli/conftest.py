import pytest

from adapter.cli import main
from adapter.compiler.jit import compile_all
from tests import tiny_models as tiny
from tests.cli.support import Work


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command in an empty folder, check its exit status, and return what it printed."""
    monkeypatch.chdir(tmp_path)
    compile_all()  # or a command in a fresh checkout would print one more line

    def run(*arguments, fails=False):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert (status != 0) == fails, printed.err
        return printed

    return run


@pytest.fixture
def photos(tmp_path):
    """Twelve images in a folder for each of three classes."""
    for i in range(12):
        folder = tmp_path / "my phötos" / ["cat", "dog", "sea_lion"][i % 3]
        folder.mkdir(parents=True, exist_ok=True)
        tiny.noise_image(i).save(folder / f"{i}.png")
    return tmp_path / "my phötos"


@pytest.fixture
def fake(monkeypatch):
    """Stands in for every model, and records the work that is done."""
    work = Work()
    monkeypatch.setattr("adapter.encoders.version1.load_encoder", work.load)  # first, or it would import the fake
    monkeypatch.setattr("adapter.encoders.load_encoder", work.load)
    monkeypatch.setattr("adapter.encoders.direct.load_direct_encoder", lambda name: None)
    return work
