"""What the tables put into a file, and what they refuse to take from one."""

import numpy as np
import pytest

from adapter.lsh.sketches.saved import ROW_FIELD, field_words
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
    forgery = forgery_of("plain")
    sizes = np.ones_like(forgery.arrays["tables.fit.sizes"])
    forgery.assert_refused({"tables.fit.sizes": sizes, (*NUMBERS, "fitted_rows"): len(sizes) // 2}, "fitted rows")


def test_the_coarse_copy_of_a_removed_row_is_not_in_the_file():
    index = filled(masked(d=340), vectors(HASHED, d=340))
    trace = index._state.tables.buckets.copies[7].tobytes()
    assert trace in as_bytes(index)
    index.remove_ids([7])
    assert trace not in as_bytes(index)


def test_links_that_form_a_cycle_are_refused():
    forgery, name = forgery_of("plain"), "tables.fit.forest.children"
    children = forgery.arrays[name].copy()
    forgery.assert_refused(forgery.with_value(name, 0, 0), cause="links")
    node = children[0, 0]
    children[0, 0], children[node, 0] = children[node, 0], node  # every node still has one parent
    forgery.assert_refused({name: children}, cause="links")


def test_buckets_that_overlap_or_disagree_with_their_rows_are_refused():
    forgery, prefix = forgery_of("plain"), "tables.buckets."
    starts, counts, homes = (forgery.arrays[prefix + name] for name in ("starts", "counts", "homes"))
    forgery.assert_refused(forgery.with_value(prefix + "starts", 1, starts[0]), cause="extents")
    forgery.assert_refused(forgery.with_value(prefix + "counts", 0, counts[0] - 1), cause="counts")
    forgery.assert_refused(forgery.with_value(prefix + "homes", 0, homes[0, 0] ^ 1), cause="homes")
    for field, value in (ROW_FIELD, -1), (ROW_FIELD, len(homes)), (ROW_FIELD, None), (0, 0x7FC00000):
        blocks = forgery.arrays[prefix + "blocks"].copy()
        lanes = field_words(blocks, forgery.values[(*NUMBERS, "fit.frame.width")])[starts[0], field]
        lanes[0] = lanes[1] if value is None else value
        forgery.assert_refused({prefix + "blocks": blocks}, cause="sketches|homes")
