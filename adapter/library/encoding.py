"""How a library's vectors were encoded, and the encoders whose vectors are comparable with them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import xxhash

from adapter.mask import DimensionMask
from adapter.models.loading import UNNAMED

if TYPE_CHECKING:
    from adapter.encoders import Encoder
    from adapter.encoders.base import Role

CLIP = "ViT-B-32-quickgelu:openai"
TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
ENCODER_VERSION = 2  # saved with an index, and raised whenever a model comes to give other vectors
SAMPLE_TEXT = "A dog's Café, at 10:30 in 東京!"
SAMPLE_VALUES = 32  # of each sample's vector
SAMPLE_TOLERANCE = 0.01  # relative; well above what another device or library version changes


@dataclass(frozen=True)
class Encoding:
    """The model and prompts behind a library's vectors.

    The fingerprint covers only the token embeddings. `samples` holds the start of the vector of one fixed text and,
    for photos, one fixed image, which also tells apart two poolings or two image towers. `model_stamps` holds the
    `model_stamp` of each name by which the model is known.
    """

    model: str | None = None
    fingerprint: str | None = None
    prompts: dict["Role", str] = field(default_factory=dict)
    encoder_version: int = ENCODER_VERSION
    samples: list[list[float]] = field(default_factory=list)
    model_stamps: list[str] = field(default_factory=list)

    @classmethod
    def from_metadata(cls, metadata: dict[str, Any]) -> Self:
        saved = {name: metadata[name] for name in cls.__dataclass_fields__ if name in metadata}
        if "fingerprint" in saved:
            saved.setdefault("encoder_version", 1)
        return cls(**saved)

    @classmethod
    def of(cls, encoder: "Encoder", given_name: str, with_images: bool) -> Self:
        """The encoding of an encoder that still has its model's own prompts."""
        samples = [_text_sample(encoder), *([_image_sample(encoder)] if with_images else [])]
        stamps = sorted({model_stamp(given_name), model_stamp(encoder.name)})
        return cls(encoder.name, encoder.fingerprint, dict(encoder.prompts), ENCODER_VERSION, samples, stamps)

    def has_model_of(self, other: "Encoding") -> bool:
        """Whether both have one model, wherever it is kept. Without samples, the names must be the same."""
        if (self.fingerprint, self.encoder_version) != (other.fingerprint, other.encoder_version):
            return False
        if not (self.samples and other.samples):
            return self.model == other.model
        return len(self.samples) == len(other.samples) and all(map(_agree, self.samples, other.samples))

    def has_vectors_of(self, other: "Encoding") -> bool:
        """Whether both give a document the same vector."""
        return self.has_model_of(other) and self.prompts.get("document") == other.prompts.get("document")

    def refuse_newer(self) -> None:
        if self.encoder_version > ENCODER_VERSION:
            raise ValueError("a newer lsh-adapter encoded this index: upgrade it to encode anything for the index")


def _text_sample(encoder: "Encoder") -> list[float]:
    return encoder.encode(SAMPLE_TEXT, "document")[0, :SAMPLE_VALUES].tolist()


def _image_sample(encoder: "Encoder") -> list[float]:
    from PIL import Image

    image = Image.radial_gradient("L").resize((96, 64))
    return for_images(encoder).encode_images(image)[0, :SAMPLE_VALUES].tolist()


def _agree(a: list[float], b: list[float]) -> bool:
    return len(a) == len(b) and bool(np.linalg.norm(np.subtract(a, b)) <= SAMPLE_TOLERANCE * np.linalg.norm(a))


def model_stamp(name: str) -> str:
    """Tells, without loading it, whether a name still means the same model: it changes with any file that it names."""
    parts = [part for part in {name, *(name.split(":", n)[-1] for n in (1, 2))} if Path(part).exists()]
    places = [Path(part).resolve() for part in parts]
    files = sorted(file for place in places for file in (place, *place.glob("*"), *place.glob("*/*")) if file.is_file())
    stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return xxhash.xxh3_64_hexdigest(ascii((name, stamps)).encode())


def model_of(mask: DimensionMask | None) -> str | None:
    """The model to load for a mask. If it cannot name one, try CLIP: the mask refuses other weights."""
    name = mask.model if mask else None
    return CLIP if name and name.startswith(UNNAMED) else name


def for_images(encoder: "Encoder") -> Any:
    """`encoder`, if it takes images."""
    if not hasattr(encoder, "encode_images"):
        raise ValueError(f"{encoder.name} encodes only text: images need a CLIP model, such as {CLIP}")
    return encoder


def query_encoder(
    encoding: Encoding, mask: DimensionMask | None, model: str | None, prompt: str | None
) -> tuple["Encoder", "Role | None"]:
    """The encoder whose vectors are comparable with an index's, and the role in which it encodes a query."""
    if not (model := model or encoding.model or model_of(mask)):
        raise ValueError("the index names no model: query it with a .npy file, or give --model")
    encoding.refuse_newer()
    from adapter.encoders import load_encoder
    from adapter.encoders.version1 import load_version1_encoder

    is_version1 = encoding.encoder_version == 1
    encoder = _direct_encoder(encoding, model) or (load_version1_encoder if is_version1 else load_encoder)(model)
    if encoding.fingerprint not in (None, encoder.fingerprint):
        raise ValueError(
            f"the index was built with {encoding.model}, and {model} has other weights: "
            "name the model with --model, or run `lsh-adapter index` with --rebuild"
        )
    if mask:
        encoder.check_mask(mask)
    encoder.prompts |= encoding.prompts | ({} if prompt is None else {"query": prompt})
    return encoder, None if is_version1 and prompt is None else "query"


def _direct_encoder(encoding: Encoding, model: str) -> "Encoder | None":
    """The encoder that loads quickly, if there is one and it agrees with all that the index records."""
    from adapter.encoders.direct import direct_clip, load_direct_encoder

    # Version 1 pooled text models in its own way, but encoded as today with the CLIP models that load directly.
    encoder = (direct_clip if encoding.encoder_version == 1 else load_direct_encoder)(model)
    if not encoder or encoding.fingerprint not in (None, encoder.fingerprint):
        return None
    return encoder if not encoding.samples or _agree(encoding.samples[0], _text_sample(encoder)) else None
