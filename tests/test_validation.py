from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra import numpy as arrays

from adapter.validation import as_ids, as_radius, as_vectors


@settings(deadline=None, derandomize=True, database=None)
@given(arrays.arrays(arrays.integer_dtypes(sizes=(8, 16)) | arrays.boolean_dtypes(), (3, 4)))
def test_any_real_array_becomes_contiguous_float32_with_the_same_values(x):
    rows = as_vectors(x.T, 3)
    assert (rows.dtype, rows.flags.c_contiguous, rows.tolist()) == (np.float32, True, x.T.tolist())


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        ([[1, 2], [3]], "not a rectangular array"),
        ([["1", "2"]], "real numbers"),
        ([[1j, 2]], "real numbers"),
        (None, "real numbers"),
        (np.array([[1, 2], [None, 3]]), "real numbers, got None in row 1"),
        (np.array([[1, "2"]], object), "real numbers"),
        (np.array([[1, 2], [3]], object), "not a rectangular array"),
        (np.zeros((1, 1, 2)), r"got \(1, 1, 2\)"),
        ([[0, 0], [1e300, 0]], "row 1 of x holds NaN or infinity"),
        ([[1e19, 0]], "row 0 of x is longer than 9e"),
    ],
)
def test_what_cannot_be_scored_is_refused_with_the_cause(x, cause):
    with pytest.raises(ValueError, match=cause):
        as_vectors(x, 2)


def test_a_column_of_vectors_or_of_boxed_numbers_becomes_rows():
    pd = pytest.importorskip("pandas")
    for x in (
        pd.Series([np.array([1.0, 2]), np.array([3.0, 4])]),
        pd.Series([[1, 2], [3, 4]]).to_numpy(),
        pd.DataFrame({"a": [1, 3], "b": [2.0, 4.0]}).convert_dtypes(),
        np.array([[Decimal(1), 2], [3.0, np.float32(4)]]),
    ):
        np.testing.assert_array_equal(as_vectors(x, 2), np.float32([[1, 2], [3, 4]]), strict=True)


@pytest.mark.parametrize(
    "ids",
    [
        *([7], (7,), {7}, range(7, 8), 7, np.uint8([7]), np.array([7], ">i4"), {7: 0}.keys(), {0: 7}.values()),
        *([7.0], np.float16([7]), np.array([7], object), np.array([7.0], object), [Decimal(7)]),
    ],
)
def test_ids_come_in_any_collection(ids):
    assert (as_ids(ids).dtype, as_ids(ids).tolist()) == (np.int64, [7])


def test_large_ids_keep_every_digit():
    assert as_ids(np.array([2**63 - 1, 2.0], object)).tolist() == [2**63 - 1, 2]
    assert as_ids([2.0**53 - 1]).tolist() == [2**53 - 1]
    torch = pytest.importorskip("torch")
    assert as_ids(torch.tensor([2**40 + 1], dtype=torch.float64)).tolist() == [2**40 + 1]


@pytest.mark.parametrize(
    "ids",
    [
        *([1.5], ["a"], [True], [2**63], [2**64], [[1, 2]], [np.nan], [np.inf], [Decimal("1.5")], [Decimal("NaN")]),
        *([float(2**53 + 1)], [-(2.0**60)], np.float32([2**24 + 1]), [2**53 + 1, 1.0]),
        *(np.array([1, id], object) for id in (1.5, None, "2", True, np.nan, 2.0**53, 2**63)),
    ],
)
def test_ids_that_would_change_in_conversion_are_refused(ids):
    with pytest.raises(ValueError, match="ids must"):
        as_ids(ids)


@pytest.mark.parametrize("radius", [np.nan, "1", None, [1, 2]])
def test_a_radius_must_be_one_number(radius):
    with pytest.raises(ValueError, match="thresh must be a number"):
        as_radius(radius)
