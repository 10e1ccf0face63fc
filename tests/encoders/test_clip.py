import numpy as np
import open_clip
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer

from adapter.encoders import ClipEncoder, clip, load_encoder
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


@torch.no_grad()
def test_naflex_images_keep_their_shapes(tmp_path):
    sizes = {"hidden_size": tiny.D, "intermediate_size": tiny.D, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.Siglip2Model(transformers.Siglip2Config(text_config=sizes, vision_config=sizes)).eval()
    processor = transformers.Siglip2ImageProcessor()
    for part in model, processor, transformers.AutoTokenizer.from_pretrained(tiny.text_folder()):
        part.save_pretrained(tmp_path)
    images = [tiny.noise_image(0, size) for size in [(40, 56), (300, 50), (64, 64)]]
    expected = model.get_image_features(**processor(images=images, return_tensors="pt")).pooler_output
    np.testing.assert_allclose(ClipEncoder(tmp_path).encode_images(images), expected, atol=1e-4)


def test_a_clip_model_that_sentence_transformers_saved_takes_images(tmp_path):
    model = SentenceTransformer(tiny.transformers_clip_folder())
    model.save(str(tmp_path), create_model_card=False)
    np.testing.assert_allclose(load_encoder(tmp_path).encode_images(IMAGES), model.encode(IMAGES), atol=1e-4)


@torch.no_grad()
@pytest.mark.parametrize("tag", ["MobileCLIP-S1:datacompdr", "ViT-B-16-SigLIP:webli"])
def test_a_checkpoint_file_gets_the_preprocessing_of_its_tag(tag, monkeypatch):
    settings, image = open_clip.get_pretrained_cfg(*tag.split(":")), tiny.noise_image(0)
    options = {key: settings[key] for key in ("mean", "std", "interpolation", "resize_mode")}
    expected = new_open_clip().encode_image(open_clip.image_transform(32, is_train=False, **options)(image)[None])
    name = tiny.open_clip_checkpoint(monkeypatch, first=settings, second=settings)
    np.testing.assert_allclose(ClipEncoder(name).encode_images(image), expected, atol=1e-4)

    tiny.open_clip_checkpoint(monkeypatch, first=open_clip.get_pretrained_cfg("ViT-B-32", "openai"), second=settings)
    encoder = ClipEncoder(name)
    np.testing.assert_allclose(encoder.encode(TEXTS), reference(new_open_clip())[0], atol=1e-4)
    with pytest.raises(ValueError, match=r"Tiny:TAG:.*first, second"):
        encoder.encode_files([image])
    tagged = ClipEncoder(name.replace(":", ":second:", 1))
    np.testing.assert_allclose(ClipEncoder(tagged.name).encode_images(image), expected, atol=1e-4)
