import pytest


@pytest.fixture(autouse=True)
def _always_filter_through_the_tables(filter_through_the_tables):
    pass
