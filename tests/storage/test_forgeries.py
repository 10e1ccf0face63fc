"""Change each number and each array of a file, whatever its name, and keep the checksum right.

The file must be refused, or else be safe to use. Run these with `NUMBA_BOUNDSCHECK=1`, which turns a read or a write
out of bounds into an error.
"""

import itertools
import warnings

import numpy as np
import pytest

import adapter
from tests.index.support import in_child, vectors
from tests.storage.samples import KINDS, add_some, forgery_of, sample

EXTREMES = [0.0, 1e-40, 1.0, 3e38, -3e38]


def other_numbers(value):
    if isinstance(value, float):
        return [*EXTREMES, value / 2, -value]
    return sorted({0, 1, value - 1, value + 1, value // 2, 2 * value, value + 32, -1, 2**31} - {value})


def other_arrays(array, rng):
    yield from (array[: len(array) // 2], array[:-1], np.concatenate([array, array[-1:]]), array[::-1].copy())
    yield rng.permutation(array.ravel()).reshape(array.shape)
    for count in 1, 30, array.size:
        values = EXTREMES if array.dtype.kind == "f" else [0, 1, array.max(), rng.integers(128)]
        for value in rng.choice(np.array(values, array.dtype), 3, replace=False):
            changed = array.copy()
            changed.flat[rng.integers(array.size, size=count) if count < array.size else slice(None)] = value
            yield changed


def changes(forgery, rng):
    """Each part alone. Then each count lowered with each array of counts, since one may vouch for the other."""
    numbers = {path: value for path, value in forgery.values.items() if type(value) in (int, float)}
    arrays = {name: array for name, array in forgery.arrays.items() if array.size}
    for path, value in numbers.items():
        yield from ({path: other} for other in other_numbers(value))
    for name, array in arrays.items():
        yield from ({name: other} for other in other_arrays(array, rng))
    for (path, value), (name, array) in itertools.product(numbers.items(), arrays.items()):
        if path[:2] == ("tables", "numbers") and type(value) is int and array.dtype.kind == "i":
            yield {path: value // 8, name: array // 8}


def use(index):
    xq = vectors(4, 1, index.d)
    for grown in False, True:
        ids = np.append((add_some(index, 70) if grown else index).ids, -1)
        found = index.search(xq, 10)[1], index.search(xq, 5, allowed=ids[1::2])[1], index.range_search(xq, 0.7)[2]
        for some in *found, *index.candidates(xq[:1]):
            assert np.isin(some, ids).all()


def use_forgeries(kind):
    warnings.simplefilter("ignore")
    forgery, accepted, refused = forgery_of(kind), 0, 0
    for change in changes(forgery, np.random.default_rng(0)):
        try:
            index = forgery.read(change)
        except adapter.IndexFileError:
            refused += 1
            continue
        accepted += 1
        try:
            use(index)
        except Exception as error:
            raise AssertionError(f"after the change {change}") from error
    assert min(accepted, refused) > 20


@pytest.mark.parametrize("kind", KINDS)
def test_whatever_passes_the_checks_can_neither_crash_nor_hang_a_search(kind, through_the_tables):
    use(sample(kind))  # compiles the kernels before the child needs them
    in_child(use_forgeries, kind)
