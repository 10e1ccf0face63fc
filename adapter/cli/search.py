"""`lsh-adapter search` and `lsh-adapter info`."""

import json
import mimetypes
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import adapter
from adapter.cli.common import ENCODER_VERSION, Json, for_images, metric_name, model_of, printable
from adapter.evaluation.embeddings import read_vectors

if TYPE_CHECKING:
    from PIL.Image import Image

    from adapter.encoders.base import Encoder, Role

IndexFile = Annotated[Path, typer.Argument(metavar="INDEX", exists=True, dir_okay=False, help="An index file.")]


def search(
    path: IndexFile,
    query: Annotated[str, typer.Argument(help="A text, an image file, or a .npy file of vectors.")],
    k: Annotated[int, typer.Option("-k", "--k", min=1, help="The number of results.")] = 10,
    model: Annotated[str | None, typer.Option(help="Where the index's model is now, if it has moved.")] = None,
    text: Annotated[bool, typer.Option("--text", help="QUERY is text, even if it looks like a file.")] = False,
    query_prompt: Annotated[
        str | None, typer.Option(help="Text to put before the query.", show_default="the index's")
    ] = None,
    as_json: Json = False,
) -> None:
    """Print the documents or images nearest to a query, best first, with their scores."""
    index = adapter.read_index(path, mmap=True)
    documents = index.metadata.get("documents")
    if documents is not None and (not isinstance(documents, list) or len(documents) != index.ntotal):
        raise ValueError(f"{path} has gained or lost vectors since its documents were saved: index them again")
    if not query.strip():
        raise ValueError("the query is empty")
    if query.lower().endswith(".npy") and not text:
        vectors = read_vectors(Path(query))
    else:
        image = None if text else _query_image(query)
        encoder, role = _encoder(index, model, query_prompt)
        vectors = encoder.encode(query, role) if image is None else for_images(encoder).encode_images(image)

    D, I = index.search(vectors, max(1, min(k, index.ntotal)))
    hits = [
        {"query": row, "id": i, "score": score, "document": documents[i] if documents else None}
        for row, (scores, ids) in enumerate(zip(D.tolist(), I.tolist(), strict=True))
        for score, i in zip(scores, ids, strict=True)
        if i != -1
    ]
    if as_json:
        typer.echo(json.dumps(hits, indent=2))
        return
    for hit in hits:
        number = f"{hit['query']}\t" if len(vectors) > 1 else ""
        typer.echo(f"{number}{hit['score']:.4f}\t{printable(str(hit['document'] or hit['id']))}")


def _query_image(query: str) -> "Image | None":
    """The image that the query names, or None for a text. A file's name is never taken for a text."""
    from PIL.Image import registered_extensions

    from adapter.encoders.images import read_image

    kind = mimetypes.guess_type(query)[0] or ""
    has_image_suffix = Path(query).suffix.lower() in registered_extensions() or kind.startswith("image/")
    is_mistyped_path = has_image_suffix and (len(query.split()) == 1 or os.sep in query)
    if not (os.path.isfile(query) or is_mistyped_path):  # noqa: PTH113 (takes long texts)
        return None
    try:
        return read_image(query)
    except ValueError as error:
        raise ValueError(f"{error}; --text searches for the name itself") from error


def _encoder(index: Any, model: str | None, prompt: str | None) -> tuple["Encoder", "Role | None"]:
    """The encoder whose vectors are comparable with the index's, and the role in which it encodes a query."""
    mask, saved = getattr(index, "mask", None), index.metadata
    model = model or saved.get("model") or model_of(mask)
    if not model:
        raise ValueError("the index names no model: query it with a .npy file, or give --model")
    version = saved.get("encoder_version", 1 if "fingerprint" in saved else ENCODER_VERSION)
    if version > ENCODER_VERSION:
        raise ValueError("a newer lsh-adapter encoded this index: upgrade it to search by text or image")
    from adapter.encoders import load_encoder
    from adapter.encoders.version1 import load_version1_encoder

    encoder = load_version1_encoder(model) if version == 1 else load_encoder(model)
    if saved.get("fingerprint") not in (None, encoder.fingerprint):
        raise ValueError(f"the index was built with {saved.get('model')}, and {model} has other weights")
    if mask:
        encoder.check_mask(mask)
    encoder.prompts |= saved.get("prompts", {}) | ({} if prompt is None else {"query": prompt})
    return encoder, None if version == 1 and prompt is None else "query"


def info(path: IndexFile, as_json: Json = False) -> None:
    """Describe a saved index."""
    index = adapter.read_index(path, mmap=True)
    mask = getattr(index, "mask", None)
    prompts = index.metadata.get("prompts", {})
    facts = {
        "vectors": index.ntotal,
        "dimensions": index.d,
        "metric": metric_name(index),
        "recall": index.recall,
        "model": index.metadata.get("model") or (mask and mask.model),
        "query prompt": prompts.get("query") or None,
        "document prompt": prompts.get("document") or None,
        "source": index.metadata.get("source"),
        "kept dimensions": mask and mask.d_out,
        "folded": mask and mask.folded,
        "rescore": mask and index.rescore,
        "file bytes": path.stat().st_size,
    }
    if as_json:
        typer.echo(json.dumps({name.replace(" ", "_"): value for name, value in facts.items()}, indent=2))
        return
    for name, value in facts.items():
        if value is not None:
            typer.echo(f"{name:<16} {printable(str(value))}")
