import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from adapter.encoders import load_encoder
from adapter.encoders.direct import load_direct_encoder
from adapter.evaluation.embeddings import unit
from adapter.library.encoding import CLIP, TEXT_MODEL
from tests import tiny_models as tiny
from tests.index.support import run_python

TEXTS = [*tiny.TEXTS, "  The  DOG's Café\t東京 😀 &amp; [SEP] <end_of_text>"]
IMAGES = [tiny.noise_image(0, size) for size in [(40, 56), (451, 300), (229, 224), (7, 9)]]


def assert_same_vectors(name):
    direct, library = load_direct_encoder(name), load_encoder(name)
    for attribute in "fingerprint", "prompts", "d", "max_tokens":
        assert getattr(direct, attribute) == getattr(library, attribute)
    direct.prompts["document"] = library.prompts["document"] = "the"
    for role in "query", "document":
        np.testing.assert_allclose(direct.encode(TEXTS, role), library.encode(TEXTS, role), atol=5e-5)
    if hasattr(library, "encode_images"):
        np.testing.assert_allclose(*(unit(each.encode_images(IMAGES)) for each in (direct, library)), atol=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        tiny.open_clip_folder,
        lambda: tiny.sentence_folder("cls"),
        lambda: tiny.sentence_folder("mean", True, query="cat "),
    ],
)
def test_the_vectors_are_the_librarys(model):
    assert_same_vectors(model())


def test_the_default_models_give_their_librarys_vectors_without_importing_it():
    tiny.require_download("timm/vit_base_patch32_clip_224.openai", "open_clip_model.safetensors")
    tiny.require_download(TEXT_MODEL)
    for name in CLIP, TEXT_MODEL:
        assert_same_vectors(name)
    code = f"""
import sys
from adapter.library.encoding import Encoding, query_encoder
for name in {CLIP!r}, {TEXT_MODEL!r}:
    query_encoder(Encoding(name), None, None, None)[0].encode("a dog")
print({{"open_clip", "timm", "torchvision", "transformers"}} & set(sys.modules))
"""
    assert run_python(code) == "set()\n"


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("open_clip_config.json", lambda config: config["model_cfg"]["text_cfg"].update(pool_type="last")),
        ("open_clip_config.json", lambda config: config["model_cfg"]["vision_cfg"].update(no_ln_pre=True)),
        ("open_clip_config.json", lambda config: config.update(preprocess_cfg={"resize_mode": "squash"})),
        ("config.json", lambda config: config.update(hidden_act="relu")),
        ("1_Pooling/config.json", lambda config: config.update(pooling_mode="max")),
        ("1_Pooling/config.json", lambda config: config.update(include_prompt=False)),
        ("sentence_bert_config.json", lambda config: config.update(do_lower_case=True)),
        ("modules.json", lambda modules: modules.append({"type": "Dense"})),
    ],
)
def test_a_model_with_an_unknown_setting_is_declined(file, change, tmp_path):
    original = tiny.open_clip_folder() if "clip" in file else tiny.sentence_folder("cls")
    path = Path(folder := shutil.copytree(original, tmp_path / "model"), file)
    change(config := json.loads(path.read_text()))
    path.write_text(json.dumps(config))
    assert load_direct_encoder(str(folder)) is None


@pytest.mark.parametrize("name", ["./gone", "org/not-downloaded", "ViT-B-32:weights.pt", "RN50:openai", "a:b:c"])
def test_a_model_that_is_not_on_this_machine_is_declined(name):
    assert load_direct_encoder(name) is None
