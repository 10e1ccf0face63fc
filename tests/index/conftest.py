import pytest


@pytest.fixture(autouse=True)
def _always_through_the_tables(through_the_tables):
    pass
