"""An encoder for CLIP images and texts, through open_clip or transformers."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import default_collate

from adapter.encoders.base import Encoder, chunks
from adapter.encoders.images import ImageSource, each_image, read_image, warn_skipped
from adapter.models import load_model
from adapter.models.projections import fingerprints

CPU_BATCH_IMAGES = 16
GPU_BATCH_IMAGES = 128
OPENAI_VIT_B_32 = "4f8548c842a75268"  # the fingerprint of its image projection


def is_clip(model: Any) -> bool:
    """Whether a loaded model encodes both images and texts."""
    return hasattr(model, "encode_image") or (hasattr(model, "get_image_features") and hasattr(model, "text_model"))


def without_padding(rows: np.ndarray) -> list[Any]:
    """Each row of CLIP's token ids, up to the end-of-text token, which has the highest id."""
    return [row[: row.argmax() + 1] for row in rows]


class _OpenClip:
    """open_clip's way to tokenise, preprocess and embed."""

    def __init__(self, model: Any, name: str, tokenizer: Any) -> None:
        import open_clip

        if fingerprints(model).get("image") == OPENAI_VIT_B_32:
            model = _with_quick_gelu(model)
        self.model, self.max_tokens = model, model.context_length
        architecture = name if name.startswith(("hf-hub:", "local-dir:")) else name.partition(":")[0]
        if tokenizer is None and open_clip.get_model_config(architecture):
            tokenizer = open_clip.get_tokenizer(architecture)
        if tokenizer is None:
            tokenizer = open_clip.SimpleTokenizer(context_length=self.max_tokens)
            if tokenizer.vocab_size != model.vocab_size:
                raise ValueError(f"{name} does not use CLIP's vocabulary: pass its tokenizer, or load it by name")
        self.tokenizer = tokenizer
        settings = open_clip.transform.PreprocessCfg(**open_clip.get_model_preprocess_cfg(model))
        self.transform = open_clip.transform.image_transform_v2(settings, is_train=False)
        # A causal tower read at the end-of-text token never sees the padding after it.
        self.causal = getattr(model, "text_pool_type", None) == "argmax" and model.attn_mask is not None

    def preprocess(self, image: Image.Image) -> dict[str, torch.Tensor]:
        return {"pixels": self.transform(image)}

    def tokenise(self, texts: list[str]) -> Sequence[Sequence[int]]:
        rows = self.tokenizer(texts).numpy()
        return without_padding(rows) if self.causal else rows

    def embed_texts(self, ids: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
        model, n = self.model, ids.shape[1]
        if not self.causal:
            return model.encode_text(ids)
        x = (model.token_embedding(ids) + model.positional_embedding[:n]).to(model.transformer.get_cast_dtype())
        x = model.transformer(x, attn_mask=model.attn_mask[:n, :n])
        x = model.ln_final(x[torch.arange(len(x)), ids.argmax(1)])
        if model.text_projection is None:
            return x
        return model.text_projection(x) if callable(model.text_projection) else x @ model.text_projection

    def embed_images(self, pixels: torch.Tensor) -> torch.Tensor:
        dtype = max(self.model.visual.parameters(), key=torch.numel).dtype  # norms can be kept in float32
        return self.model.encode_image(pixels.to(dtype))


def _with_quick_gelu(model: Any) -> Any:
    """`model`, or a copy if it was built with GELU, which OpenAI's weights were not trained with."""
    from open_clip.transformer import QuickGELU

    names = [name for name, layer in model.named_modules() if isinstance(layer, torch.nn.GELU)]
    model = copy.deepcopy(model) if names else model
    for name in names:
        model.set_submodule(name, QuickGELU())
    return model


class _TransformersClip:
    """transformers' way to tokenise, preprocess and embed."""

    def __init__(self, model: Any, name: str, tokenizer: Any) -> None:
        from transformers import AutoTokenizer

        self.model, self.max_tokens = model, model.config.text_config.max_position_embeddings
        self.tokenizer = tokenizer or AutoTokenizer.from_pretrained(model.name_or_path, trust_remote_code=False)

    @cached_property
    def processor(self) -> Any:
        from transformers import AutoImageProcessor

        return AutoImageProcessor.from_pretrained(self.model.name_or_path, trust_remote_code=False)

    def preprocess(self, image: Image.Image) -> dict[str, torch.Tensor]:
        """The pixels and, for NaFlex, the image's shape in patches and the mask of its padding."""
        return {key: batch[0] for key, batch in self.processor(images=image, return_tensors="pt").items()}

    def tokenise(self, texts: list[str]) -> Sequence[Sequence[int]]:
        padding = "max_length" if self.model.config.model_type.startswith("siglip") else False  # as trained
        return self.tokenizer(texts, truncation=True, max_length=self.max_tokens, padding=padding)["input_ids"]

    def embed_texts(self, ids: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
        return self.model.get_text_features(input_ids=ids, attention_mask=real).pooler_output

    def embed_images(self, pixel_values: torch.Tensor, **layout: torch.Tensor) -> torch.Tensor:
        return self.model.get_image_features(pixel_values=pixel_values.to(self.model.dtype), **layout).pooler_output


class ClipEncoder(Encoder):
    """Projected CLIP vectors. `model` is a name, a folder or a loaded model, from either library."""

    def __init__(
        self,
        model: Any,
        *,
        tokenizer: Any = None,
        name: str | None = None,
        device: str | None = None,
        progress: bool | None = None,
    ) -> None:
        own_name, model = load_model(model)
        name = name or own_name
        if not is_clip(model):
            raise ValueError(f"{name} is not an open_clip or transformers model of both images and texts")
        library = _OpenClip if hasattr(model, "encode_image") else _TransformersClip
        self._library = library(model, name, tokenizer)
        super().__init__(name, self._library.model, device, progress)
        self.max_tokens = self._library.max_tokens
        self.d = len(next(self._map_texts("", lambda ids, real: self._embed(ids, real).float().cpu())))

    def encode_images(self, images: ImageSource | Iterable[ImageSource]) -> np.ndarray:
        """float32 (n, d), not normalised, from paths or Pillow images. An unreadable one is an error."""

        def vectors() -> Iterator[np.ndarray]:
            for result in self.image_vectors(each_image(images)):
                if isinstance(result, ValueError):
                    raise result
                yield result

        return self._stack(vectors())

    def encode_files(self, paths: Sequence[Path]) -> tuple[list[Path], np.ndarray]:
        """The paths that are images, and their vectors. Each other file is named in a warning and skipped."""
        images, vectors = [], []
        for path, result in zip(paths, self.image_vectors(paths), strict=True):
            if isinstance(result, ValueError):
                warn_skipped(result)
            else:
                images.append(path)
                vectors.append(result)
        return images, self._stack(vectors)

    def _tokenise(self, texts: list[str]) -> Sequence[Sequence[int]]:
        return self._library.tokenise(texts)

    def _embed(self, ids: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
        return self._library.embed_texts(ids, real)

    def image_vectors(self, sources: Iterable[ImageSource]) -> Iterator[np.ndarray | ValueError]:
        """For each image, as soon as its batch is done, its vector or the reason why it cannot be read."""
        if message := getattr(self.model, "preprocessing_error", None):
            raise ValueError(message)

        def prepare(source: ImageSource) -> dict[str, torch.Tensor] | ValueError:
            try:
                return self._library.preprocess(read_image(source))
            except ValueError as error:
                return error

        size = CPU_BATCH_IMAGES if self.device.type == "cpu" else GPU_BATCH_IMAGES
        with ThreadPoolExecutor(torch.get_num_threads()) as pool, self._bar(sources, " images") as bar:
            batches = ([pool.submit(prepare, source) for source in batch] for batch in chunks(sources, size))
            for batch, _ in pairwise(chain(batches, [[]])):  # the next batch is decoded while this one runs
                prepared = [job.result() for job in batch]
                if pixels := [each for each in prepared if not isinstance(each, ValueError)]:
                    inputs = {key: tensor.to(self.device) for key, tensor in default_collate(pixels).items()}
                    with torch.inference_mode():
                        vectors = iter(self._library.embed_images(**inputs).float().cpu().numpy())
                yield from (each if isinstance(each, ValueError) else next(vectors) for each in prepared)
                bar.update(len(batch))
