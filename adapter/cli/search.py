"""`lsh-adapter search` and `lsh-adapter info`."""

import json
import os
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import adapter
from adapter.cli.common import Json, for_images, model_of, printable
from adapter.evaluation.embeddings import read_vectors

IndexFile = Annotated[Path, typer.Argument(metavar="INDEX", exists=True, dir_okay=False, help="An index file.")]


def search(
    path: IndexFile,
    query: Annotated[str, typer.Argument(help="A text, an image file, or a .npy file of vectors.")],
    k: Annotated[int, typer.Option("-k", "--k", min=1, help="The number of results.")] = 10,
    model: Annotated[str | None, typer.Option(help="Where the index's model is now, if it has moved.")] = None,
    text: Annotated[bool, typer.Option("--text", help="QUERY is text, even if it looks like a file.")] = False,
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
        vectors = _encode(index, model, query, is_image=not text and _names_an_image(query))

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


def _names_an_image(query: str) -> bool:
    """Whether the query has an image's extension, and is a file or else one word (a mistyped path)."""
    from PIL import Image

    if Path(query).suffix.lower() not in Image.registered_extensions():
        return False
    return os.path.isfile(query) or len(query.split()) == 1 or os.sep in query  # noqa: PTH113 (takes long texts)


def _encode(index: Any, model: str | None, query: str, is_image: bool) -> np.ndarray:
    mask = getattr(index, "mask", None)
    model = model or index.metadata.get("model") or model_of(mask)
    if not model:
        raise ValueError("the index names no model: query it with a .npy file, or give --model")
    from adapter.encoders import load_encoder
    from adapter.encoders.images import read_image

    image = read_image(query) if is_image else None
    encoder = load_encoder(model)
    if index.metadata.get("fingerprint") not in (None, encoder.fingerprint):
        raise ValueError(f"the index was built with {index.metadata.get('model')}, and {model} has other weights")
    if mask:
        encoder.check_mask(mask)
    return encoder.encode(query) if image is None else for_images(encoder).encode_images(image)


def info(path: IndexFile, as_json: Json = False) -> None:
    """Describe a saved index."""
    index = adapter.read_index(path, mmap=True)
    mask = getattr(index, "mask", None)
    facts = {
        "vectors": index.ntotal,
        "dimensions": index.d,
        "metric": "l2" if index.metric_type == adapter.METRIC_L2 else "cosine" if index.normalize else "ip",
        "recall": index.recall,
        "model": index.metadata.get("model") or (mask and mask.model),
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
