import pytest


@pytest.fixture
def filter_through_the_tables(monkeypatch):
    """Or else indexes as small as the tests' would answer every filter by an exact scan."""
    monkeypatch.setattr("adapter.lsh.filters._TABLES_VALUES", 0)
