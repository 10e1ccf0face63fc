import shutil

import open_clip
import pytest
import transformers
from safetensors.torch import load_file, save_file

from adapter.mask import DimensionMask
from adapter.models import load_model
from tests import tiny_models as tiny


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("ViT-B-32", "ViT-B-32-quickgelu:openai"),
        ("ViT-B/32", "ViT-B-32-quickgelu:openai"),
        ("ViT-B-32/openai", "ViT-B-32-quickgelu:openai"),
        ("RN50:openai", "RN50-quickgelu:openai"),
        ("ViT-B-32:laion2b_s34b_b79k", "ViT-B-32:laion2b_s34b_b79k"),
    ],
)
def test_open_clip_weights_get_the_activation_they_were_trained_with(name, meant, monkeypatch):
    monkeypatch.setattr(open_clip, "create_model", lambda *arguments, **_: ":".join(arguments))
    assert load_model(name) == (meant, meant)


def test_a_relative_folder_is_named_so_that_it_loads_from_anywhere(monkeypatch):
    monkeypatch.chdir(tiny.open_clip_folder())
    assert load_model(".")[0] == f"local-dir:{tiny.open_clip_folder()}"


def test_a_single_tower_keeps_its_projection(tmp_path):
    folder = tiny.transformers_clip_folder()
    transformers.CLIPVisionModelWithProjection.from_pretrained(folder, projection_dim=tiny.D).save_pretrained(tmp_path)
    assert DimensionMask.from_model(tmp_path, 8) == DimensionMask.from_model(folder, 8)


def test_missing_weights_are_an_error_not_random_numbers(tmp_path):
    shutil.copytree(tiny.transformers_clip_folder(), tmp_path / "a")
    weights = load_file(tmp_path / "a/model.safetensors")
    del weights["visual_projection.weight"]
    save_file(weights, tmp_path / "a/model.safetensors")
    with pytest.raises(ValueError, match="visual_projection"):
        load_model(tmp_path / "a")
    shutil.copytree(tiny.open_clip_folder(), tmp_path / "b", ignore=shutil.ignore_patterns("*.safetensors"))
    with pytest.raises(RuntimeError, match="pretrained"):
        load_model(tmp_path / "b")


def test_what_is_not_a_model_is_named(tmp_path):
    (tmp_path / "notes.pt").write_text("hello")
    for model, cause in [
        ("ViT-B-32:opneai", "opneai is neither a file nor a tag.*laion2b"),
        ("ViT-B-32:openai:absent.pt", "no checkpoint at absent.pt"),
        (tmp_path / "absent", "no model at"),
        (tmp_path, "cannot load"),
        (tmp_path / "notes.pt", "not a checkpoint"),
        (3, "must be a torch module"),
    ]:
        with pytest.raises((ValueError, FileNotFoundError), match=cause):
            DimensionMask.from_model(model)


def test_missing_weights_of_a_sentence_transformers_model_are_an_error(tmp_path):
    shutil.copytree(tiny.sentence_folder(), tmp_path, dirs_exist_ok=True)
    weights = load_file(tmp_path / "model.safetensors")
    del weights["encoder.layer.0.output.dense.weight"]
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match="lacks 1 of"):
        load_model(tmp_path)
