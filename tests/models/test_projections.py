import numpy as np
import open_clip
import pytest
import torch
import transformers

from adapter.encoders import load_encoder
from adapter.mask import DimensionMask
from adapter.models import NoProjectionError, load_model
from tests import tiny_models as tiny
from tests.tiny_models import TEXT, D, new_open_clip

TIMM = {"image_size": 64, "timm_model_name": "test_resnet", "timm_pool": "avg"}
TIMM_VIT = {"image_size": 160, "timm_model_name": "test_vit", "timm_pool": "token"}


@pytest.mark.parametrize("tower", [None, "image", "text"])
def test_one_checkpoint_gives_one_mask_however_it_is_stored(tower):
    model, ours, theirs = new_open_clip(), tiny.open_clip_folder(), tiny.transformers_clip_folder()
    W = model.text_projection if tower == "text" else model.visual.proj
    expected = DimensionMask.from_weights(W, 8)
    assert expected != DimensionMask.from_weights(W.T, 8)
    files = f"{ours}/open_clip_model.safetensors", f"{theirs}/model.safetensors"
    for source in model, ours, theirs, load_model(theirs)[1], *files:
        mask = DimensionMask.from_model(source, 8, tower=tower)
        assert (mask.dropped.tolist(), mask.fingerprint) == (expected.dropped.tolist(), expected.fingerprint)
    assert DimensionMask.from_model(theirs, 8).model == theirs


@pytest.mark.parametrize(
    ("vision", "layer"),
    [
        ({"image_size": 32, "layers": [1, 1, 1, 1], "width": 8}, "attnpool.c_proj"),
        (TIMM | {"timm_proj": "linear"}, "head.proj"),
        (TIMM | {"timm_proj": "mlp"}, "head.mlp.fc2"),
        (TIMM | {"timm_proj": None}, "trunk.fc"),
        (TIMM_VIT | {"timm_proj": None}, "trunk.head"),
        (tiny.VISION, None),
    ],
)
@pytest.mark.parametrize("kind", [open_clip.CLIP, open_clip.CustomTextCLIP])
@torch.no_grad()
def test_each_tower_is_masked_and_pruned_at_its_true_last_projection(vision, layer, kind):
    model = new_open_clip(vision, TEXT | {"proj_bias": layer == "head.proj"}, kind=kind)
    mask = DimensionMask.from_model(model, 8)
    W = model.visual.get_submodule(layer).weight.T if layer else model.visual.proj
    assert mask == DimensionMask.from_weights(W, 8)
    pruned = mask.prune(model)
    pixels = torch.randn(2, 3, vision["image_size"], vision["image_size"])
    tokens = open_clip.tokenize(["a dog", "a cat"], 16)
    kept = mask.kept.tolist()
    torch.testing.assert_close(pruned.encode_image(pixels), model.encode_image(pixels)[:, kept])
    torch.testing.assert_close(pruned.encode_text(tokens), model.encode_text(tokens)[:, kept])


def test_a_pruned_transformers_model_saves_loads_and_encodes(tmp_path):
    whole = load_encoder(tiny.transformers_clip_folder())
    mask = DimensionMask.from_model(whole.model, 8)
    mask.prune(whole.model).save_pretrained(tmp_path)
    transformers.AutoProcessor.from_pretrained(whole.name).save_pretrained(tmp_path)
    pruned, image = load_encoder(tmp_path), tiny.noise_image(0)
    np.testing.assert_allclose(pruned.encode("a dog"), whole.encode("a dog")[:, mask.kept], atol=1e-5)
    np.testing.assert_allclose(pruned.encode_images(image), whole.encode_images(image)[:, mask.kept], atol=1e-5)


def test_the_last_dense_head_is_masked_and_pruned(tmp_path):
    model = tiny.new_sentence_model(40, 20)
    model.save(str(tmp_path / "whole"), create_model_card=False)
    mask = DimensionMask.from_model(tmp_path / "whole", 5)
    assert mask == DimensionMask.from_model(model, 5) == DimensionMask.from_weights(model[-1].linear.weight.T, 5)
    mask.prune(model).save(str(tmp_path / "pruned"), create_model_card=False)
    vectors = load_encoder(tmp_path / "pruned").encode(tiny.TEXTS)
    np.testing.assert_allclose(vectors, model.encode(tiny.TEXTS)[:, mask.kept], atol=1e-5)


@pytest.mark.parametrize(
    "build",
    [
        tiny.text_folder,
        tiny.new_sentence_model,
        lambda: tiny.new_sentence_model(20, D, use_residual=True),
        tiny.new_siglip,
        lambda: new_open_clip(TIMM_VIT | {"timm_proj": "none", "timm_pool": "map"}, d=64),
    ],
)
def test_a_model_with_no_final_projection_says_so(build):
    with pytest.raises(NoProjectionError, match=r"no final projection.*IndexHyperplaneLSH"):
        DimensionMask.from_model(build(), 4)


def test_siglip_has_a_text_mask_but_cannot_be_pruned():
    model = tiny.new_siglip()
    mask = DimensionMask.from_model(model, 4, tower="text")
    assert mask == DimensionMask.from_weights(model.text_model.head.weight.T, 4)
    with pytest.raises(NoProjectionError, match="cannot be pruned"):
        mask.prune(model)


def test_a_mask_is_refused_by_another_model_of_the_same_width():
    mask = DimensionMask.from_dict(DimensionMask.from_model(tiny.open_clip_folder(), 8).to_dict())
    load_encoder(tiny.transformers_clip_folder()).check_mask(mask)
    assert mask.prune(new_open_clip().bfloat16()).visual.proj.shape == (48, D - 8)
    other = load_encoder(new_open_clip(seed=1))
    for use in lambda: other.check_mask(mask), lambda: mask.prune(other.model):
        with pytest.raises(ValueError, match=r"computed from .*open clip 0.* other weights"):
            use()


def test_prune_refuses_a_folded_mask_and_a_wrong_width():
    with pytest.raises(ValueError, match="not folded"):
        DimensionMask(D, [1]).fold(np.eye(D)).prune(new_open_clip())
    with pytest.raises(ValueError, match="takes 9 dimensions"):
        DimensionMask(9, [1]).prune(new_open_clip())
