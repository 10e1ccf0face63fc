"""Small random models, saved as each library saves them, and the real ones where they can be downloaded."""

import json
import re
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import open_clip
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import save_file

D = 32
VISION = {"image_size": 32, "patch_size": 16, "width": 48, "head_width": 24, "layers": 1}
TEXT = {"context_length": 16, "width": D, "heads": 2, "layers": 2}  # square, as real text projections are
TEXTS = ["a dog", "", "the cat sat on the mat in the sun", "dog " * 600, "sun, sun!", "the mat"]
_FOLDER = tempfile.TemporaryDirectory()


def require_download(repository, filename="model.safetensors"):
    try:
        hf_hub_download(repository, filename)
    except Exception as error:
        pytest.skip(f"{repository} cannot be downloaded: {error}")


def noise_image(seed, size=(40, 56)):
    pixels = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), np.uint8)
    return Image.fromarray(pixels).resize(size)


def new_open_clip(vision=VISION, text=TEXT, seed=0, kind=open_clip.CLIP, d=D):
    torch.manual_seed(seed)
    return kind(d, vision, text).eval()


@cache
def open_clip_folder(seed=0):
    folder = Path(_FOLDER.name, f"open clip {seed}")
    folder.mkdir()
    config = {"model_cfg": {"embed_dim": D, "vision_cfg": VISION, "text_cfg": TEXT}}
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    save_file(new_open_clip(seed=seed).state_dict(), folder / "open_clip_model.safetensors")
    return str(folder)


@cache
def transformers_clip_folder():
    """The checkpoint of `open_clip_folder()`, converted."""
    return save_as_transformers(new_open_clip(), f"{_FOLDER.name}/transformers clip", "gelu")


def save_as_transformers(model, folder, activation):
    old, new, configs = model.state_dict(), {}, {}
    for tower, prefix, blocks in (("vision", "visual.", model.visual.transformer), ("text", "", model.transformer)):
        configs[f"{tower}_config"] = {
            "hidden_size": blocks.width,
            "intermediate_size": 4 * blocks.width,
            "num_hidden_layers": blocks.layers,
            "num_attention_heads": blocks.resblocks[0].attn.num_heads,
            "hidden_act": activation,
        }
        for i in range(blocks.layers):
            source, target = f"{prefix}transformer.resblocks.{i}", f"{tower}_model.encoder.layers.{i}"
            for kind in "weight", "bias":
                for name, part in zip("qkv", old[f"{source}.attn.in_proj_{kind}"].chunk(3), strict=True):
                    new[f"{target}.self_attn.{name}_proj.{kind}"] = part
                for a, b in zip(
                    ["attn.out_proj", "ln_1", "ln_2", "mlp.c_fc", "mlp.c_proj"],
                    ["self_attn.out_proj", "layer_norm1", "layer_norm2", "mlp.fc1", "mlp.fc2"],
                    strict=True,
                ):
                    new[f"{target}.{b}.{kind}"] = old[f"{source}.{a}.{kind}"]
    for kind in "weight", "bias":
        new[f"vision_model.pre_layrnorm.{kind}"] = old[f"visual.ln_pre.{kind}"]
        new[f"vision_model.post_layernorm.{kind}"] = old[f"visual.ln_post.{kind}"]
        new[f"text_model.final_layer_norm.{kind}"] = old[f"ln_final.{kind}"]
    new |= {
        "logit_scale": old["logit_scale"],
        "visual_projection.weight": old["visual.proj"].T,
        "text_projection.weight": old["text_projection"].T,
        "vision_model.embeddings.class_embedding": old["visual.class_embedding"],
        "vision_model.embeddings.patch_embedding.weight": old["visual.conv1.weight"],
        "vision_model.embeddings.position_embedding.weight": old["visual.positional_embedding"],
        "text_model.embeddings.token_embedding.weight": old["token_embedding.weight"],
        "text_model.embeddings.position_embedding.weight": old["positional_embedding"],
    }
    size = model.visual.image_size[0]
    configs["vision_config"] |= {"image_size": size, "patch_size": model.visual.patch_size[0]}
    configs["text_config"]["max_position_embeddings"] = model.context_length
    converted = transformers.CLIPModel(transformers.CLIPConfig(**configs, projection_dim=old["visual.proj"].shape[1]))
    converted.load_state_dict(new)
    converted.save_pretrained(folder)
    bpe = open_clip.SimpleTokenizer()
    vocabulary = {
        word.replace("<start_of_text>", "<|startoftext|>").replace("<end_of_text>", "<|endoftext|>"): i
        for word, i in bpe.encoder.items()
    }
    transformers.CLIPTokenizer(vocab=vocabulary, merges=list(bpe.bpe_ranks)).save_pretrained(folder)
    transformers.CLIPImageProcessor(size={"shortest_edge": size}, crop_size=size).save_pretrained(folder)
    return folder


@cache
def text_folder(kind="bert", seed=0):
    folder = f"{_FOLDER.name}/{kind} {seed}"
    words = re.findall(r"\S+", "[PAD] [UNK] [CLS] [SEP] [MASK] a dog the cat sat on mat in sun , !")
    sizes = {"vocab_size": len(words), "hidden_size": D, "num_hidden_layers": 1, "num_attention_heads": 2}
    extra = {
        "bert": {"intermediate_size": D, "max_position_embeddings": 24},
        "roberta": {"intermediate_size": D, "max_position_embeddings": 24},
        "gpt2": {"n_positions": 24, "bos_token_id": 2, "eos_token_id": 3},
        "t5": {"d_ff": D},
    }
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(kind, **sizes, **extra[kind])
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    transformers.BertTokenizer(vocab={word: i for i, word in enumerate(words)}).save_pretrained(folder)
    return folder


def new_sentence_model(*widths, **options):
    """BERT, mean-pooled, then a Dense layer for each width."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.base.modules import Dense

    model = SentenceTransformer(text_folder(), device="cpu")
    for inputs, outputs in zip((D, *widths), widths, strict=False):
        model.append(Dense(inputs, outputs, **options))
    return model


def new_siglip():
    sizes = {"hidden_size": D, "intermediate_size": D, "num_hidden_layers": 1, "num_attention_heads": 2}
    vision = sizes | {"image_size": 32}
    return transformers.SiglipModel(transformers.SiglipConfig(text_config=sizes, vision_config=vision))


@cache
def sentence_folder(pooling="cls", normalize=False, default_prompt_name=None, **prompts):
    """BERT, saved by sentence-transformers."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Normalize, Pooling, Transformer

    modules = [Transformer(text_folder()), Pooling(D, pooling), *[Normalize()] * normalize]
    model = SentenceTransformer(modules=modules, prompts=prompts, default_prompt_name=default_prompt_name)
    model.save(folder := tempfile.mkdtemp(dir=_FOLDER.name), create_model_card=False)
    return folder


def open_clip_checkpoint(monkeypatch, **tags):
    """The name of a checkpoint of an architecture `Tiny`, whose tags have the given preprocessing."""
    config = {"embed_dim": D, "vision_cfg": VISION, "text_cfg": TEXT}
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "Tiny", config)
    monkeypatch.setitem(open_clip.pretrained._PRETRAINED, "Tiny", tags)
    return f"Tiny:{open_clip_folder()}/open_clip_model.safetensors"
