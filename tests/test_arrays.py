import numpy as np

from adapter.arrays import extended, zeros


def test_growing_row_by_row_keeps_the_rows_aligned_and_copies_each_a_few_times():
    array, copied = zeros((0, 3), np.int32), 0
    for row in range(5000):
        longer = extended(array, row + 1)
        copied += 0 if np.shares_memory(longer, array) else row
        array, longer[row] = longer, row
        assert array.ctypes.data % 64 == 0
    assert (np.arange(5000) == array.T).all() and copied < 6 * 5000


def test_a_view_grows_into_memory_of_its_own():
    array = zeros((4, 3), np.int32, growth=2)
    assert np.shares_memory(extended(array, 5), array)
    assert not np.shares_memory(extended(array[:], 5), array)
