import base64
import contextlib
import copy
import pickle
import subprocess
import sys

import faiss
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapter.mask import DimensionMask

rng = np.random.default_rng(0)
X = (rng.normal(size=(900, 30)) @ rng.normal(size=(30, 67)) + 0.3 * rng.normal(size=(900, 67))).astype("f4")
UNIT = X / np.linalg.norm(X, axis=1, keepdims=True)
PLAIN = DimensionMask.from_weights(rng.normal(size=(96, 67)), 20, model="some/model")
FOLDED = PLAIN.fold(X[300:])
either_mask = pytest.mark.parametrize("mask", [PLAIN, FOLDED], ids=["plain", "folded"])


def test_a_plain_mask_selects_the_kept_dimensions_at_each_rows_length():
    part = X[:, PLAIN.kept]
    expected = part * (np.linalg.norm(X, axis=1) / np.linalg.norm(part, axis=1))[:, None]
    np.testing.assert_allclose(PLAIN.apply(X), expected, rtol=1e-5)
    np.testing.assert_array_equal(PLAIN.apply_query(X), PLAIN.apply(X))
    assert (PLAIN.d_in, PLAIN.d_out, PLAIN.folded, FOLDED.folded) == (67, 47, False, True)


@either_mask
@pytest.mark.parametrize("scale", [1e-30, 1e-15, 1, 1e15])
def test_stored_rows_keep_their_length_at_any_scale(mask, scale):
    masked = mask.apply(UNIT * np.float32(scale)).astype(float) / scale
    np.testing.assert_allclose(np.linalg.norm(masked, axis=1), 1, rtol=1e-5)
    np.testing.assert_allclose(masked, mask.apply(UNIT), atol=1e-5)


def test_rows_with_nothing_kept_become_zero():
    x = np.zeros((2, 67))
    assert not FOLDED.apply(x).any()
    x[1, PLAIN.dropped] = 1
    assert not PLAIN.apply(x).any()
    assert PLAIN.apply(x[:0]).shape == (0, 47)


@either_mask
def test_a_row_gets_the_same_bits_in_any_batch(mask):
    for apply in mask.apply, mask.apply_query:
        np.testing.assert_array_equal(np.vstack([apply(row.copy()) for row in X[:50]]), apply(X)[:50])


@either_mask
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
def test_a_bad_value_is_refused_even_in_a_dropped_dimension(mask, value):
    x = X[:5].copy()
    x[3, mask.dropped[0]] = value
    with pytest.raises(ValueError, match="row 3 of x"):
        mask.apply(x)


def test_a_wrong_width_is_refused():
    with pytest.raises(ValueError, match=r"\(n, 67\), got \(900, 47\)"):
        PLAIN.apply(X[:, :47])


def test_folding_recovers_inner_products_of_vectors_it_was_not_fitted_to():
    x = UNIT[:300]
    plain, folded = (np.abs(m.apply_query(x) @ m.apply(x).T - x @ x.T).mean() for m in (PLAIN, FOLDED))
    assert folded < plain / 20


@pytest.mark.parametrize("drop", [1, 20, 60])
@pytest.mark.parametrize("rows", [1, 900])
def test_a_fold_is_an_orthonormal_projection(drop, rows):
    basis = DimensionMask(67, range(drop)).fold(X[:rows]).apply_query(np.eye(67))
    np.testing.assert_allclose(basis.T @ basis, np.eye(67 - drop), atol=2e-3)


def test_a_fold_needs_a_vector():
    for sample in X[:0], np.zeros((3, 67)):
        with pytest.raises(ValueError, match="at least one vector"):
            PLAIN.fold(sample)


@either_mask
def test_saved_pickled_and_copied_masks_are_the_same_to_the_bit(mask, tmp_path):
    mask.save(tmp_path / "é mask.json")
    for twin in (DimensionMask.load(tmp_path / "é mask.json"), pickle.loads(pickle.dumps(mask)), copy.copy(mask)):
        assert (twin, hash(twin), twin.model) == (mask, hash(mask), "some/model")
        np.testing.assert_array_equal(twin.dropped, mask.dropped)
        np.testing.assert_array_equal(twin.apply(X), mask.apply(X))


def test_masks_that_act_differently_are_unequal():
    assert len({PLAIN, FOLDED, PLAIN.fold(X[:99]), DimensionMask(3, [2]), DimensionMask(4, [2, 3])}) == 5


def test_a_mask_cannot_be_changed():
    with pytest.raises(AttributeError):
        PLAIN.kept = [0]
    with pytest.raises(ValueError, match="read-only"):
        PLAIN.kept[0] = 1


@pytest.mark.parametrize(
    "change",
    [
        {"format": "lsh-adapter mask 2"},
        {"d_in": 10**12},
        {"dropped": [1, 1], "fold": None},
        {"dropped": [67], "fold": None},
        {"dropped": [-1], "fold": None},
        {"dropped": list(range(67)), "fold": None},
        {"dropped": [1]},
        {"model": 3},
        {"fold": "AAAA"},
        {"fold": base64.b64encode(np.full((20, 67 + 47), np.nan, "<f2").tobytes()).decode()},
    ],
)
def test_altered_content_is_refused(change):
    with pytest.raises(ValueError, match=next(iter(change.keys() - {"fold"}), "fold") + "|fold"):
        DimensionMask.from_dict(FOLDED.to_dict() | change)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(
    st.sampled_from(sorted(PLAIN.to_dict())),
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    ),
)
def test_any_json_value_gives_a_working_mask_or_a_value_error(key, value):
    with contextlib.suppress(ValueError):
        mask = DimensionMask.from_dict(PLAIN.to_dict() | {key: value})
        assert np.isfinite(mask.apply(np.ones(mask.d_in))).all()


@pytest.mark.parametrize("content", [b"", b"\xff\x00\x80", b"[" * 100_000, b'{"format": "lsh-adapter mask 1"}'])
def test_a_foreign_file_is_named(content, tmp_path):
    (tmp_path / "other.json").write_bytes(content)
    with pytest.raises(ValueError, match=r"other\.json is not a mask file"):
        DimensionMask.load(tmp_path / "other.json")


@pytest.mark.parametrize("normalize", [True, False])
def test_to_faiss_masks_in_front_of_a_faiss_index(normalize):
    index = PLAIN.to_faiss(faiss.IndexFlatIP(47), normalize=normalize)
    index.add(UNIT)
    masked = PLAIN.apply(UNIT) if normalize else UNIT[:, PLAIN.kept]
    D, I = faiss.deserialize_index(faiss.serialize_index(index)).search(UNIT[:20], 5)
    np.testing.assert_array_equal(I, np.argsort(-masked[:20] @ masked.T)[:, :5])
    np.testing.assert_allclose(D, np.take_along_axis(masked[:20] @ masked.T, I, 1), atol=1e-5)


def test_to_faiss_refuses_a_folded_mask_and_a_wrong_width():
    with pytest.raises(ValueError, match="not folded"):
        FOLDED.to_faiss(faiss.IndexFlatIP(47))
    with pytest.raises(ValueError, match=r"d=47.*got d=67"):
        PLAIN.to_faiss(faiss.IndexFlatIP(67))


def test_importing_the_mask_loads_neither_torch_nor_faiss():
    code = "import sys, adapter.mask; sys.exit(bool({'torch', 'faiss'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
