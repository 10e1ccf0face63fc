import numpy as np
from PIL import Image

from adapter.mask import DimensionMask
from tests import tiny_models as tiny


def test_the_mask_and_its_heat_map_are_written(run):
    run("mask", tiny.open_clip_folder())
    mask = DimensionMask.load("mask.json")
    assert mask == DimensionMask.from_model(tiny.new_open_clip(), 6)
    assert mask.model.endswith(tiny.open_clip_folder())
    with Image.open("mask.overlaps.png") as picture:
        assert len(picture.convert("RGB").getcolors(2**24)) > 100


def test_every_option_reaches_the_mask(run):
    np.save("sample.npy", np.random.default_rng(0).normal(size=(50, tiny.D)))
    options = ["--drop", 9, "--top-k", 7, "--method", "weighted", "--tower", "text", "--fold", "sample.npy"]
    run("mask", tiny.open_clip_folder(), "-o", "m.json", *options)
    mask = DimensionMask.load("m.json")
    expected = DimensionMask.from_model(tiny.new_open_clip(), 9, 7, "weighted", tower="text")
    assert (mask.dropped.tolist(), mask.folded) == (expected.dropped.tolist(), True)


def test_a_model_with_no_projection_is_pointed_to_the_unmasked_index(run, tmp_path):
    assert "unmasked" in run("mask", tiny.text_folder(), fails=True).err
    assert not list(tmp_path.iterdir())
