import pytest

from adapter.integrations.hooks import patches
from adapter.lsh import fitted


@pytest.fixture(autouse=True)
def _restore_faiss():
    """The manual's examples patch or replace FAISS for the rest of the process."""
    yield
    for patch in patches[:]:
        patch.undo()


@pytest.fixture
def through_the_tables(monkeypatch):
    """Or else indexes as small as the tests' would answer every filter, and many searches, by an exact scan."""
    monkeypatch.setattr("adapter.lsh.recall.planning.exact_work", lambda store, n_rows: 1e12 * (n_rows > 100))
    monkeypatch.setattr("adapter.lsh.filters._TABLES_VALUES", 0)


@pytest.fixture
def scanned_exactly(monkeypatch):
    """A list that gains the number of queries, each time that the fitted tables leave some to an exact scan."""
    counts, search_exactly = [], fitted.search_exactly

    def counting(store, xq, *arguments):
        counts.append(len(xq))
        return search_exactly(store, xq, *arguments)

    monkeypatch.setattr(fitted, "search_exactly", counting)
    return counts
