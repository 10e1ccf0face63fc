import numpy as np
import open_clip
import pytest
import torch
import transformers

from adapter.encoders import ClipEncoder, clip
from adapter.encoders.images import list_files
from adapter.mask import DimensionMask
from tests import tiny_models as tiny
from tests.tiny_models import TEXT, TEXTS, new_open_clip

IMAGES = [tiny.noise_image(seed, (64, 64)) for seed in range(20)]


@torch.no_grad()
def reference(model):
    pixels = torch.stack([open_clip.image_transform(32, is_train=False)(image) for image in IMAGES])
    return model.encode_text(open_clip.tokenize(TEXTS, 16)).numpy(), model.encode_image(pixels).numpy()


@pytest.mark.parametrize("folder", [tiny.open_clip_folder, tiny.transformers_clip_folder])
def test_both_libraries_give_the_projected_vectors(folder):
    encoder, (texts, images) = ClipEncoder(folder()), reference(new_open_clip())
    np.testing.assert_allclose(encoder.encode(TEXTS), texts, atol=1e-4)
    np.testing.assert_allclose(encoder.encode_images(iter(IMAGES)), images, atol=5e-3)  # resizing differs
    assert encoder.encode_images([]).shape == (0, tiny.D)


@pytest.mark.parametrize("change", [{"no_causal_mask": True}, {"pool_type": "last"}, {"proj_bias": True}])
@pytest.mark.parametrize("kind", [open_clip.CLIP, open_clip.CustomTextCLIP])
def test_padding_is_skipped_only_where_the_model_cannot_see_it(change, kind):
    model = new_open_clip(text=TEXT | change, kind=kind)
    np.testing.assert_allclose(ClipEncoder(model).encode(TEXTS), reference(model)[0], atol=1e-4)


def test_openai_weights_in_a_gelu_model_run_with_quick_gelu(monkeypatch):
    plain, quick = new_open_clip(), open_clip.CLIP(tiny.D, tiny.VISION, TEXT, quick_gelu=True)
    quick.load_state_dict(plain.state_dict())
    monkeypatch.setattr(clip, "OPENAI_VIT_B_32", DimensionMask.from_model(plain, 1).fingerprint)
    np.testing.assert_allclose(ClipEncoder(plain).encode(TEXTS), reference(quick)[0], atol=1e-4)
    assert not np.allclose(reference(plain.cpu())[0], reference(quick)[0], atol=1e-3)


def test_stray_and_damaged_files_are_named_and_skipped(tmp_path):
    IMAGES[0].save(tmp_path / "a.PNG")
    IMAGES[1].save(tmp_path / "d.JPG")
    (tmp_path / "b.txt").write_text("notes")
    (tmp_path / "c.png").write_bytes((tmp_path / "a.PNG").read_bytes()[:300])
    encoder = ClipEncoder(new_open_clip())
    with pytest.warns(UserWarning, match="skipped") as caught:
        paths, vectors = encoder.encode_files(list_files(tmp_path))
    assert [path.name for path in paths] == ["a.PNG", "d.JPG"]
    assert "b.txt" in str(caught[0].message) and "c.png" in str(caught[1].message)
    np.testing.assert_allclose(vectors, encoder.encode_images(paths), atol=1e-5)
    with pytest.raises(ValueError, match=r"b\.txt is not an image"):
        encoder.encode_images(tmp_path / "b.txt")


def test_a_text_model_is_refused():
    with pytest.raises(ValueError, match="both images and texts"):
        ClipEncoder(tiny.text_folder())


@torch.no_grad()
def test_siglip_texts_are_padded_to_the_length_it_was_trained_on():
    model, tokenizer = (tiny.new_siglip().eval(), transformers.AutoTokenizer.from_pretrained(tiny.text_folder()))
    ids = tokenizer(TEXTS, padding="max_length", max_length=64, truncation=True, return_tensors="pt").input_ids
    expected = model.get_text_features(input_ids=ids).pooler_output
    np.testing.assert_allclose(ClipEncoder(model, tokenizer=tokenizer).encode(TEXTS), expected, atol=1e-4)
