"""Files whose checksum is right and whose contents are not. The tables' own checks are tested with them."""

import json

import numpy as np
import pytest

from adapter.lsh.textbook import TextbookTables
from tests.storage.samples import forgery_of


def test_the_contents_are_saved_under_the_names_of_version_2():
    """If this has to change, so does the format's version."""
    forgery = forgery_of("int8")
    settings = {"d": 32, "metric": 0, "recall": 0.99, "normalize": True, "n_tables": 3, "n_bits": 5, "n_probes": 4}
    settings |= {"planes": "fitted", "seed": 0, "storage": "int8", "stable_ids": False}
    assert (forgery.version, forgery.description.pop("tables").keys()) == ("2", {"version", "numbers"})
    assert forgery.description == {"settings": settings, "vectors": {"d": 32, "codec": "int8"}}
    types = {name: array.dtype.name for name, array in forgery.arrays.items() if not name.startswith("tables.")}
    assert types == {"grid": "float32", "vectors": "uint8", "live": "uint8", "ids": "int64", "extras": "uint8"}
    assert json.loads(forgery.arrays["extras"].tobytes()).keys() == {"mask", "verbose", "metadata", "wrappers"}


@pytest.mark.parametrize("kind", ["wide", "int8", "textbook"])
def test_an_array_that_is_missing_or_of_another_shape_or_type_is_refused(kind):
    forgery = forgery_of(kind)
    for name, array in forgery.arrays.items():
        other_type = np.float32 if array.dtype == np.float64 else np.float64
        wrong = [array[None], array.astype(other_type), *([array[:-9], array[..., 1:].copy()] if array.size else [])]
        for other in wrong if name in ("grid", "ids") else [*wrong, ...]:
            forgery.assert_refused({name: other})
    for name in "more", "tables.more":
        forgery.assert_refused({name: np.zeros(1, np.uint8)}, "unknown part")


def test_a_setting_that_is_missing_is_refused_and_not_given_todays_default():
    forgery = forgery_of("int8")
    for name in forgery.description["settings"]:
        forgery.assert_refused({("settings", name): ...}, "settings")


def test_settings_that_contradict_the_arrays_are_refused():
    forgery = forgery_of("int8")
    for name, value in {
        "d": 31,
        "metric": 2,
        "storage": "float16",
        "n_tables": 2,
        "x": 1,
    }.items():
        forgery.assert_refused({("settings", name): value})
    forgery.assert_refused({("settings", "planes"): "gaussian", ("tables", "version"): TextbookTables.version})
    for name, value in {"d": 31, "codec": "float16"}.items():
        forgery.assert_refused({("vectors", name): value}, "vectors")
    extras = json.loads(forgery.arrays["extras"].tobytes()) | {"metadata": []}
    forgery.assert_refused({"extras": np.frombuffer(json.dumps(extras).encode(), np.uint8)})


@pytest.mark.parametrize("kind", ["wide", "folded", "int8"])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
def test_a_vector_that_cannot_be_scored_is_refused(kind, value):
    forgery = forgery_of(kind)
    (data := forgery.arrays["vectors"].copy())[-2, -4:] = np.float32([value]).view(np.uint8)
    forgery.assert_refused({"vectors": data}, "NaN or huge")


def test_marks_that_would_remove_rows_not_yet_added_or_hide_an_id_are_refused():
    forgery = forgery_of("int8")
    forgery.assert_refused({"live": np.append(forgery.arrays["live"], np.uint8(0))}, "marks")
    forgery.assert_refused(forgery.with_value("ids", 1, -1), "ids")
