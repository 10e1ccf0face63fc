"""open_clip models with OpenAI's design: a vision transformer, and a causal transformer for text."""

import importlib.util
import json
import sys
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.nn import functional

from adapter.encoders.clip import OPENAI_VIT_B_32, without_padding
from adapter.encoders.direct.weights import DirectEncoder, Weights, attention, is_plain, local_file, local_json
from adapter.encoders.images import ImageSource, each_image, read_image
from adapter.models import weights_fingerprint

_PARTS = "_open_clip_parts"
PLAIN_PREPROCESSING = {"interpolation": "bicubic", "resize_mode": "shortest"}


def _open_clip_part(name: str) -> Any:
    """One module of open_clip. Its package is bypassed, since that imports timm, torchvision and transformers."""
    if _PARTS not in sys.modules:
        if (spec := importlib.util.find_spec("open_clip")) is None:
            raise ModuleNotFoundError(name="open_clip")
        sys.modules[_PARTS] = package = ModuleType(_PARTS)
        package.__path__ = list(spec.submodule_search_locations or ())
    return importlib.import_module(f"{_PARTS}.{name}")


def _description(name: str) -> tuple[str, dict[str, Any], dict[str, Any]] | None:
    """The folder or repository of an open_clip model, its architecture, and its image preprocessing."""
    prefix, colon, rest = name.partition(":")
    if not colon or prefix in ("local-dir", "hf-hub"):
        config = local_json(place := rest or name, "open_clip_config.json")
        return (place, config["model_cfg"], config.get("preprocess_cfg", {})) if "model_cfg" in config else None
    pretrained = _open_clip_part("pretrained")
    tag = pretrained.get_pretrained_cfg(prefix, rest)
    file = Path(pretrained.__file__).with_name("model_configs") / f"{prefix}.json"
    if not (tag.get("hf_hub", "").endswith("/") and file.is_file()):
        return None
    config = json.loads(file.read_bytes()) | ({"quick_gelu": True} if tag.get("quick_gelu") else {})
    return tag["hf_hub"].rstrip("/"), config, {key: tag[key] for key in ("mean", "std", *PLAIN_PREPROCESSING)}


def direct_clip(name: str) -> "DirectClip | None":
    """The model's encoder, or None if it is not such a model or its weights are not on this machine."""
    if not (description := _description(name)):
        return None
    place, config, preprocessing = description
    vision, text = config.get("vision_cfg", {}), config.get("text_cfg", {})
    if not (
        (file := local_file(place, "open_clip_model.safetensors"))
        and is_plain(config, {"embed_dim", "quick_gelu", "vision_cfg", "text_cfg"})
        and is_plain(vision, {"image_size", "patch_size", "layers", "width", "head_width", "mlp_ratio"})
        and is_plain(text, {"context_length", "vocab_size", "layers", "width", "heads"})
        and is_plain(preprocessing, {"mean", "std"}, **PLAIN_PREPROCESSING)
        and all(isinstance(vision.get(key), int) for key in ("image_size", "patch_size", "layers", "width"))
        and text.keys() >= {"layers", "heads"}
    ):
        return None
    weights = Weights(file, norm_eps=1e-5)
    is_whole = weights.state_dict().keys() >= {"visual.proj", DirectClip.token_table}
    return DirectClip(name, weights, config, preprocessing) if is_whole else None


class DirectClip(DirectEncoder):
    """Both towers. Neither is read before a query needs it."""

    token_table = "token_embedding.weight"

    def __init__(self, name: str, weights: Weights, config: dict[str, Any], preprocessing: dict[str, Any]) -> None:
        super().__init__(name, weights)
        constants = _open_clip_part("constants")
        self._mean = torch.tensor(preprocessing.get("mean", constants.OPENAI_DATASET_MEAN))
        self._std = torch.tensor(preprocessing.get("std", constants.OPENAI_DATASET_STD))
        self._vision, self._text = config["vision_cfg"], config["text_cfg"]
        is_openai = weights_fingerprint(weights["visual.proj"].numpy()) == OPENAI_VIT_B_32
        self._quick_gelu = config.get("quick_gelu") or is_openai
        self.d, self.max_tokens = config["embed_dim"], len(weights["positional_embedding"])

    @cached_property
    def _tokenizer(self) -> Any:
        return _open_clip_part("tokenizer").SimpleTokenizer(context_length=self.max_tokens)

    def _tokenise(self, texts: list[str]) -> Sequence[Sequence[int]]:
        return without_padding(self._tokenizer(texts).numpy())

    def _embed(self, ids: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
        w = self.model
        x = w[self.token_table][ids] + w["positional_embedding"][: ids.shape[1]]
        x = self._transformer("transformer", x, self._text["layers"], self._text["heads"], causal=True)
        return w.norm("ln_final.", x[torch.arange(len(x)), ids.argmax(1)]) @ w["text_projection"]

    def encode_images(self, images: ImageSource | Iterable[ImageSource]) -> np.ndarray:
        """As `ClipEncoder.encode_images`, but one image at a time."""
        return self._stack(self._embed_image(self._pixels(read_image(image))) for image in each_image(images))

    def _pixels(self, image: Image.Image) -> torch.Tensor:
        """(1, 3, size, size): the middle of the image, rounded as torchvision's Resize and CenterCrop round."""
        size = self._vision["image_size"]
        width, height = (int(size * side / min(image.size)) for side in image.size)
        left, top = round((width - size) / 2), round((height - size) / 2)
        square = image.resize((width, height), Image.Resampling.BICUBIC).crop((left, top, left + size, top + size))
        return ((torch.from_numpy(np.array(square)) / 255 - self._mean) / self._std).permute(2, 0, 1)[None]

    def _embed_image(self, pixels: torch.Tensor) -> np.ndarray:
        w, vision = self.model, self._vision
        patches = functional.conv2d(pixels, w["visual.conv1.weight"], stride=vision["patch_size"])[0].flatten(1).T
        x = torch.cat([w["visual.class_embedding"][None], patches]) + w["visual.positional_embedding"]
        heads = vision["width"] // vision.get("head_width", 64)
        x = self._transformer("visual.transformer", w.norm("visual.ln_pre.", x[None]), vision["layers"], heads)
        return (w.norm("visual.ln_post.", x[0, 0]) @ w["visual.proj"]).numpy()

    def _transformer(self, name: str, x: torch.Tensor, layers: int, heads: int, causal: bool = False) -> torch.Tensor:
        w = self.model
        for block in (f"{name}.resblocks.{i}." for i in range(layers)):
            q, k, v = w.linear(f"{block}attn.in_proj_", w.norm(f"{block}ln_1.", x)).chunk(3, -1)
            x = x + w.linear(f"{block}attn.out_proj.", attention(q, k, v, heads=heads, is_causal=causal))
            hidden = w.linear(f"{block}mlp.c_fc.", w.norm(f"{block}ln_2.", x))
            hidden = hidden * torch.sigmoid(1.702 * hidden) if self._quick_gelu else functional.gelu(hidden)
            x = x + w.linear(f"{block}mlp.c_proj.", hidden)
        return x
