"""What the tables put into a file, and what they refuse to take from one."""

import numpy as np
import pytest

from adapter.lsh.sketches.buckets import COUNT, START
from tests.index.support import HASHED, filled, masked, vectors
from tests.storage.samples import as_bytes, forgery_of

NUMBERS = "tables", "numbers"


@pytest.mark.parametrize("kind", ["wide", "int8", "textbook"])
def test_an_index_or_a_number_out_of_range_is_refused(kind):
    forgery = forgery_of(kind)
    for name, array in forgery.arrays.items():
        values = {"int32": [2**31 - 1, -(2**31), 10**6], "float32": [np.nan, np.inf]}.get(array.dtype.name, [])
        for value in values if array.size else ():
            forgery.assert_refused(forgery.with_value(name, 0, value))
            forgery.assert_refused(forgery.with_value(name, -1, value))
    for name, number in forgery.description["tables"]["numbers"].items():
        for value in [
            ...,
            None,
            "1",
            [number],
            *([-1, 2**30, 2**70, 0.5] if type(number) is int else [np.nan, np.inf]),
        ]:
            forgery.assert_refused({(*NUMBERS, name): value})


def test_tables_that_claim_to_be_fitted_to_far_fewer_rows_are_refused():
    """A search would size its scratch space by the claim, and write past the end."""
    forgery_of("plain").assert_refused({(*NUMBERS, "fitted_rows"): HASHED // 2}, "fitted_rows")


def test_the_refine_code_of_a_removed_row_is_not_in_the_file():
    index = filled(masked(d=340), vectors(HASHED, d=340))
    trace = index._state.tables.stages.buckets.codes[7].tobytes()
    assert trace in as_bytes(index)
    index.remove_ids([7])
    assert trace not in as_bytes(index)


def test_links_that_lead_from_a_root_into_a_cycle_are_refused():
    forgery = forgery_of("plain")
    forgery.assert_refused(forgery.with_value("tables.hasher.trees.children", 0, 0), cause="links")


def test_buckets_that_overlap_or_lose_a_row_are_refused():
    forgery, prefix = forgery_of("plain"), "tables.buckets."
    extents, rows = forgery.arrays[prefix + "extents"], forgery.arrays[prefix + "rows"]
    forgery.assert_refused(forgery.with_value(prefix + "extents", 2 + START, extents[0, START]), cause="extents")
    forgery.assert_refused(forgery.with_value(prefix + "extents", COUNT, extents[0, COUNT] - 1), cause="rows")
    first = extents[0, START] * rows.shape[1]
    for row in -1, rows.size, rows.flat[first + 1]:
        forgery.assert_refused(forgery.with_value(prefix + "rows", first, row), cause="rows")


def test_a_sketch_that_is_not_finite_is_refused():
    forgery = forgery_of("plain")
    blocks = forgery.arrays["tables.buckets.blocks"].copy()
    blocks[0, -4:].view(np.float32)[:] = np.nan
    forgery.assert_refused({"tables.buckets.blocks": blocks}, cause="sketches")
