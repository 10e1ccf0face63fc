import pytest

from tests.collection.support import stocked
from tests.index.support import vectors


@pytest.fixture
def path(tmp_path):
    return tmp_path / "notes"


@pytest.fixture
def notes(path):
    """Twenty records."""
    with stocked(path, vectors(20)) as notes:
        yield notes


@pytest.fixture(autouse=True)
def _no_clock(monkeypatch):
    """Or else a slow machine would save the index at other moments."""
    monkeypatch.setattr("adapter.collection.cache._SLOW_SECONDS", float("inf"))
