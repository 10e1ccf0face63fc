import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapter import get_num_threads, set_num_threads
from adapter.threads import in_parts


@pytest.fixture(autouse=True, scope="module")
def _three_threads():
    before = get_num_threads()
    set_num_threads(3)
    yield
    set_num_threads(before)


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(0, 500), st.integers(0, 100), st.integers(1, 200))
def test_the_parts_cover_the_range_once(n, smallest, largest):
    parts = []
    in_parts(lambda some: parts.append(range(n)[some]), n, smallest, largest)
    assert sorted(i for part in parts for i in part) == list(range(n))
    assert all(len(part) <= largest for part in parts)


def test_parts_run_at_the_same_time():
    all_here, turns = threading.Barrier(3, timeout=60), []
    in_parts(lambda _: turns.append(all_here.wait()), 3, 1)
    assert sorted(turns) == [0, 1, 2]


def test_an_error_in_any_part_reaches_the_caller():
    for failing in range(6):
        with pytest.raises(ZeroDivisionError):
            in_parts(lambda some, failing=failing: 1 / (some.start - failing), 6, 1)


@pytest.mark.parametrize("n", [0, 1.5, "2"])
def test_a_bad_number_of_threads_is_refused(n):
    with pytest.raises(ValueError, match="number of threads"):
        set_num_threads(n)
