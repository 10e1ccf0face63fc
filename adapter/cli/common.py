"""What several commands share: options, sources of documents, and printing."""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
import typer

from adapter.documents import read_documents
from adapter.files import local_path
from adapter.mask import DimensionMask
from adapter.models.loading import UNNAMED
from adapter.vectors.metrics import METRIC_INNER_PRODUCT, METRIC_L2

if TYPE_CHECKING:
    from adapter.encoders import ClipEncoder, Encoder

CLIP = "ViT-B-32-quickgelu:openai"
TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
ENCODER_VERSION = 2  # saved with an index, and raised whenever a model comes to give other vectors
MODEL_HELP = "An open_clip name such as ViT-B-32:openai, a Hugging Face name, or a folder."

MetricName = Literal["cosine", "ip", "l2"]
Column = Annotated[str | None, typer.Option(help="The column of a CSV, TSV or JSON file that holds the text.")]
Encoding = Annotated[str | None, typer.Option(help="The file's encoding.", show_default="detected")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def say(message: str) -> None:
    """Tell the user about progress, apart from the results."""
    typer.echo(message, err=True)


def printable(text: str) -> str:
    """`text` on one line, with nothing that a terminal would obey or could not encode."""
    encoding = sys.stdout.encoding or "utf-8"
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text).strip().encode(encoding, "replace").decode(encoding)


def default_drop(d: int) -> int:
    """100 of 512 dimensions, and the same share of any other width."""
    return d * 100 // 512


def metric_options(name: MetricName) -> dict[str, Any]:
    """The arguments that give an index this metric."""
    return {"metric": METRIC_L2 if name == "l2" else METRIC_INNER_PRODUCT, "normalize": name == "cosine"}


def metric_name(index: Any) -> MetricName:
    """The inverse of `metric_options`."""
    return "l2" if index.metric_type == METRIC_L2 else "cosine" if index.normalize else "ip"


def model_of(mask: DimensionMask | None) -> str | None:
    """The model to load for a mask. If it cannot name one, try CLIP: the mask refuses other weights."""
    name = mask.model if mask else None
    return CLIP if name and name.startswith(UNNAMED) else name


def check_output(path: Path, *inputs: Path | None) -> None:
    """Refuse, before any long work, a path that cannot be written or that is one of the inputs."""
    if local_path(path).is_dir():
        raise ValueError(f"{path} is a folder: name a file to write")
    if not path.parent.is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {path.parent}")
    if path.exists() and any(other and other.exists() and path.samefile(other) for other in inputs):
        raise ValueError(f"{path} is also an input, and would be overwritten")


def read_source(source: Path, column: str | None, encoding: str | None) -> list[str]:
    """A file's documents, or the absolute paths of a folder's files."""
    if not source.is_dir():
        return read_documents(source, column, encoding)
    from adapter.encoders.images import list_files

    if not (paths := list_files(source.resolve())):
        raise ValueError(f"{source} holds no images")
    return [str(path) for path in paths]


def for_images(encoder: "Encoder") -> "ClipEncoder":
    """`encoder`, if it takes images."""
    from adapter.encoders import ClipEncoder

    if not isinstance(encoder, ClipEncoder):
        raise ValueError(f"{encoder.name} encodes only text: images need a CLIP model, such as {CLIP}")
    return encoder


def encode_source(encoder: "Encoder", source: Path, documents: list[str]) -> tuple[list[str], np.ndarray]:
    """The documents from `read_source` that can be encoded, and their vectors."""
    if not source.is_dir():
        return documents, encoder.encode(documents, "document")
    paths, vectors = for_images(encoder).encode_files([Path(path) for path in documents])
    if not paths:
        raise ValueError(f"{source} holds no images")
    return [str(path) for path in paths], vectors
