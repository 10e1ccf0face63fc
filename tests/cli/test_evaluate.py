import csv
import json
from pathlib import Path

import numpy as np
import pytest

from adapter.encoders import ClipEncoder
from adapter.evaluation import Embeddings, evaluate
from adapter.mask import DimensionMask
from tests import tiny_models as tiny

OPTIONS = ["--drop", "8", "--draws", 2]


def scores(mask="full"):
    rows = csv.DictReader(Path("evaluation/scores.csv").read_text().splitlines())
    row = [row for row in rows if row["mask"] == mask][-1]
    return {name: float(value) for name, value in list(row.items())[2:] if value}


def test_a_folder_per_class_is_scored_and_can_be_scored_again_from_its_embeddings(run, photos):
    model = tiny.open_clip_folder()
    tiny.noise_image(0).save(photos / "loose.jpg")
    printed, warned = run("evaluate", photos, "--model", model, "--template", "the {}", *OPTIONS)
    assert "loose.jpg" in warned
    encoder, paths = ClipEncoder(model), sorted(photos.rglob("*.png"))
    prompts = encoder.encode(["the cat", "the dog", "the sea lion"])
    data = Embeddings(encoder.encode_images(paths), np.repeat([0, 1, 2], 4), prompts)
    np.testing.assert_allclose(Embeddings.load("evaluation/embeddings.npz").prompts, data.prompts, atol=1e-5)
    expected = evaluate(data, DimensionMask.from_model(model, 8))
    assert (scores(), scores("overlap")) == (evaluate(data), expected)
    assert "±" in printed and "accuracy_sd" in scores("random")
    assert Path("evaluation/scores.png").read_bytes().startswith(b"\x89PNG")

    DimensionMask.from_model(model, 8).save("m.json")
    run("evaluate", "evaluation/embeddings.npz", "--mask", "m.json", "--draws", 2)
    assert scores("mask") == expected


@pytest.mark.parametrize("name", ["captions.json", "captions.csv", "array.json"])
def test_captions_are_matched_with_their_images(name, run, photos):
    pairs = [("dog/1.png", "a dog"), ("cat/0.png", "a cat; small"), ("dog/1.png", "a puppy")]
    coco = {
        "images": [{"id": 7, "file_name": "cat/0.png"}, {"id": 3, "file_name": "dog/1.png"}],
        "annotations": [{"image_id": i, "caption": text} for i, (_, text) in zip([3, 7, 3], pairs, strict=True)],
    }
    Path("captions.json").write_text(json.dumps(coco))
    Path("array.json").write_text(json.dumps([{"image": image, "caption": text} for image, text in pairs]))
    Path("captions.csv").write_text("Caption,Image\n" + "".join(f"{b},{a}\n" for a, b in pairs).replace("/", "\\"))
    run("evaluate", photos, "--captions", name, "--model", tiny.open_clip_folder(), *OPTIONS)
    encoder, saved = ClipEncoder(tiny.open_clip_folder()), Embeddings.load("evaluation/embeddings.npz")
    images = encoder.encode_images([photos / image for image, _ in pairs])
    np.testing.assert_allclose(saved.images[saved.caption_image], Embeddings(images).images, atol=1e-5)
    np.testing.assert_allclose(saved.captions, Embeddings(encoder.encode(t for _, t in pairs)).images, atol=1e-5)
    assert scores()["image_retrieval_recall@5"] == 1


def test_a_captioned_image_that_is_missing_is_named(run, photos):
    Path("captions.csv").write_text("image,caption\ngone.png,a dog\n")
    printed = run("evaluate", photos, "--captions", "captions.csv", "--model", tiny.open_clip_folder(), fails=True)
    assert "gone.png" in printed.err
