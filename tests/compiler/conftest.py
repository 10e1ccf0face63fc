import pytest

from adapter.compiler import cache, jit


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """Two empty folders for compiled kernels, in a process that has no kernels and has said nothing."""
    monkeypatch.setattr(cache, "FOLDERS", folders := [tmp_path / "first", tmp_path / "second"])
    monkeypatch.setattr(jit, "KERNELS", [])
    cache._say_once.cache_clear()
    return folders
