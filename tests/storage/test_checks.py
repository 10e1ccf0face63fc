"""Files whose checksum is right and whose contents are not."""

import io
import json
import warnings

import numpy as np
import pytest
import safetensors.numpy

import adapter
from adapter.storage.blocks import ROW_FIELD, field_words
from adapter.storage.container import Reader, write_arrays
from tests.index.support import in_child, vectors
from tests.storage.samples import add_some, as_bytes, sample

kinds = pytest.mark.parametrize("kind", ["wide", "int8", "textbook"])


class Forgery:
    def __init__(self, kind):
        data = as_bytes(sample(kind))
        arrays, self.description = safetensors.numpy.load(data), Reader(io.BytesIO(data), None).description
        self.arrays = {name: array for name, array in arrays.items() if name[0] != "_"}
        self.numbers = self.description["numbers"]
        assert self.read().ntotal

    def read(self, arrays=(), numbers=(), settings=()):
        changed = {name: array for name, array in (self.arrays | dict(arrays)).items() if array is not None}
        settings = self.description["settings"] | dict(settings)
        write_arrays(file := io.BytesIO(), {"settings": settings, "numbers": self.numbers | dict(numbers)}, changed, {})
        return adapter.read_index(io.BytesIO(file.getvalue()))

    def with_value(self, name, place, value):
        (array := self.arrays[name].copy()).flat[place] = value
        return {name: array}

    def assert_refused(self, arrays=(), numbers=(), settings=(), cause=""):
        with pytest.raises(adapter.IndexFileError, match=cause or None):
            self.read(arrays, numbers, settings)
            pytest.fail(f"accepted a change to {[*arrays, *numbers, *settings]}")


@kinds
def test_an_array_that_is_missing_or_of_another_shape_or_type_is_refused(kind):
    forgery = Forgery(kind)
    for name in forgery.arrays.keys() - {"extras"}:
        array = forgery.arrays[name]
        wrong = [array[None], array.astype(np.float64), *([array[:-9], array[..., 1:].copy()] if array.size else [])]
        for other in wrong if name == "ids" else [*wrong, None]:
            forgery.assert_refused({name: other})
    forgery.assert_refused({"more": np.zeros(1, np.uint8)}, cause="unknown part")


@kinds
def test_an_index_or_a_number_out_of_range_is_refused(kind):
    forgery = Forgery(kind)
    for name, array in forgery.arrays.items():
        values = {"int32": [2**31 - 1, -(2**31), 10**6], "float32": [np.nan, np.inf]}.get(array.dtype.name, [])
        for value in values if array.size else ():
            forgery.assert_refused(forgery.with_value(name, 0, value))
            forgery.assert_refused(forgery.with_value(name, -1, value))
    for name, number in forgery.numbers.items():
        for value in [None, "1", [number], *([-1, 2**30, 2**70, 0.5] if type(number) is int else [np.nan, np.inf])]:
            forgery.assert_refused(numbers={name: value})


def test_settings_that_contradict_the_tables_are_refused():
    forgery = Forgery("int8")
    for settings in (
        {"d": 31},
        {"metric": 1},
        {"storage": "float16"},
        {"n_tables": 2},
        {"planes": "gaussian"},
        {"x": 1},
    ):
        forgery.assert_refused(settings=settings)
    extras = json.loads(forgery.arrays["extras"].tobytes()) | {"metadata": []}
    forgery.assert_refused({"extras": np.frombuffer(json.dumps(extras).encode(), np.uint8)})


@pytest.mark.parametrize("kind", ["wide", "folded", "int8"])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
def test_a_vector_that_cannot_be_scored_is_refused(kind, value):
    forgery = Forgery(kind)
    (data := forgery.arrays["store.data"].copy())[-2, -4:] = np.float32([value]).view(np.uint8)
    forgery.assert_refused({"store.data": data}, cause="NaN or huge")


def test_links_that_form_a_cycle_are_refused():
    forgery, name = Forgery("plain"), "fitted.fit.forest.children"
    children = forgery.arrays[name].copy()
    forgery.assert_refused(forgery.with_value(name, 0, 0), cause="links")
    node = children[0, 0]
    children[0, 0], children[node, 0] = children[node, 0], node  # every node still has one parent
    forgery.assert_refused({name: children}, cause="links")


def test_buckets_that_overlap_or_disagree_with_their_rows_are_refused():
    forgery, prefix = Forgery("plain"), "fitted.buckets."
    starts, counts, homes = (forgery.arrays[prefix + name] for name in ("starts", "counts", "homes"))
    forgery.assert_refused(forgery.with_value(prefix + "starts", 1, starts[0]), cause="extents")
    forgery.assert_refused(forgery.with_value(prefix + "counts", 0, counts[0] - 1), cause="counts")
    forgery.assert_refused(forgery.with_value(prefix + "homes", 0, homes[0, 0] ^ 1), cause="homes")
    for field, value in (ROW_FIELD, -1), (ROW_FIELD, len(homes)), (ROW_FIELD, None), (0, 0x7FC00000):
        blocks = forgery.arrays[prefix + "blocks"].copy()
        lanes = field_words(blocks, forgery.numbers["fitted.fit.frame.width"])[starts[0], field]
        lanes[0] = lanes[1] if value is None else value
        forgery.assert_refused({prefix + "blocks": blocks}, cause="sketches|homes")


def test_marks_that_would_remove_rows_not_yet_added_or_hide_an_id_are_refused():
    forgery = Forgery("int8")
    forgery.assert_refused({"store.live": np.append(forgery.arrays["store.live"], np.uint8(0))}, cause="marks")
    forgery.assert_refused(forgery.with_value("ids", 1, -1), cause="ids")


def search_forgeries(forgery, count):
    warnings.simplefilter("ignore")
    rng, accepted = np.random.default_rng(0), 0
    names = sorted(name for name, array in forgery.arrays.items() if array.size and name != "extras")
    floats = [name for name, number in forgery.numbers.items() if isinstance(number, float)]
    for name in rng.choice(names + floats, count):
        extreme, change = rng.choice([0, 1e-40, 1, 3e38, -3e38]), {}
        if name in floats:
            change["numbers"] = {name: float(extreme)}
        else:
            array = forgery.arrays[name]
            places = rng.integers(array.size, size=rng.choice([1, 30, array.size]))
            change["arrays"] = forgery.with_value(
                name, places, extreme if array.dtype.kind == "f" else rng.integers(128)
            )
        try:
            index = forgery.read(**change)
        except adapter.IndexFileError:
            continue
        accepted += 1
        xq, ids = vectors(4, 1, index.d), np.append(add_some(index, 70)._ids(), -1)
        for found in (
            index.search(xq, 10)[1],
            index.search(xq, 5, allowed=ids[::2])[1],
            index.range_search(xq, 0.7)[2],
        ):
            assert np.isin(found, ids).all(), name
    assert accepted > count / 10


@kinds
def test_whatever_passes_the_checks_can_neither_crash_nor_hang_a_search(kind):
    index = add_some(sample(kind))  # compiles the kernels once for all
    index.search(xq := vectors(1, 1, index.d), 5, allowed=np.arange(9000))
    index.range_search(xq, 0.7)
    in_child(search_forgeries, Forgery(kind), 150, seconds=120)
