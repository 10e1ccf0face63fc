import pytest

from adapter.index import searching


@pytest.fixture(autouse=True)
def _filter_through_the_tables(monkeypatch):
    """Or else indexes as small as these would answer every filter by an exact scan."""
    monkeypatch.setattr(searching, "_SWEEP_VALUES", 0)
