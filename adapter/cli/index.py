"""`lsh-adapter index`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

import adapter
from adapter.cli import common
from adapter.cli.common import CLIP, MODEL_HELP, TEXT_MODEL, Column, Encoding, MetricName
from adapter.evaluation.embeddings import read_vectors
from adapter.mask import DimensionMask
from adapter.models import NoProjectionError, named_projection


def index(
    source: Annotated[
        Path, typer.Argument(exists=True, help="An image folder, or a text, CSV, TSV, JSON or .npy file.")
    ],
    out: Annotated[Path, typer.Argument(help="The index file to write.")],
    model: Annotated[
        str | None, typer.Option(help=MODEL_HELP, show_default="the mask's; or CLIP for images, MiniLM for text")
    ] = None,
    mask_file: Annotated[Path | None, typer.Option("--mask", help="A file from `lsh-adapter mask`.")] = None,
    drop: Annotated[
        int | None, typer.Option(min=0, help="Dimensions to drop.", show_default="100 in 512, if the model can")
    ] = None,
    rescore: Annotated[bool, typer.Option(help="Keep whole vectors, and return their exact scores.")] = True,
    metric: Annotated[MetricName, typer.Option(help="ip is the inner product.")] = "cosine",
    recall: Annotated[float, typer.Option(help="The share of the true neighbours to find.")] = 0.99,
    column: Column = None,
    encoding: Encoding = None,
    query_prompt: Annotated[
        str | None, typer.Option(help="Text to put before each query, such as 'query: '.", show_default="the model's")
    ] = None,
    document_prompt: Annotated[
        str | None, typer.Option(help="Text to put before each document.", show_default="the model's")
    ] = None,
) -> None:
    """Encode a folder of images or a file of texts, and save an index that remembers them."""
    _check_replaceable(out, source)
    if mask_file and drop is not None:
        raise ValueError("give either --mask or --drop, not both")
    mask = DimensionMask.load(mask_file) if mask_file else None
    is_array = source.is_file() and source.suffix.lower() == ".npy"
    if document_prompt and (is_array or source.is_dir()):
        raise ValueError("--document-prompt needs SOURCE to be a file of texts")
    vectors = read_vectors(source) if is_array else None
    documents = None if is_array else common.read_source(source, column, encoding)
    if not is_array:
        model = model or common.model_of(mask) or (CLIP if source.is_dir() else TEXT_MODEL)

    metadata: dict[str, Any] = {"source": str(source.resolve())}
    if model:
        from adapter.encoders import load_encoder

        encoder = load_encoder(model)
        if query_prompt is not None:
            encoder.prompts["query"] = query_prompt
        if document_prompt is not None:
            encoder.prompts["document"] = document_prompt
        metadata |= {"model": encoder.name, "fingerprint": encoder.fingerprint, "prompts": encoder.prompts}
        metadata["encoder_version"] = common.ENCODER_VERSION
        if vectors is not None and vectors.shape[1] != encoder.d:
            raise ValueError(f"{source} has {vectors.shape[1]} dimensions, and {model} emits {encoder.d}")
        if mask:
            encoder.check_mask(mask)
        elif drop != 0:
            with suppress(*([] if drop else [NoProjectionError])):
                W = named_projection(encoder.model, name=encoder.name)[1]
                mask = DimensionMask.from_weights(W, drop or common.default_drop(encoder.d), model=encoder.name)
    elif drop:
        raise ValueError("--drop needs --model, whose weights choose the dimensions")
    elif query_prompt:
        raise ValueError("--query-prompt needs --model, which encodes the queries")
    if not rescore and not mask:
        raise ValueError("--no-rescore stores masked vectors alone, so it needs a mask")

    def empty_index(d: int) -> Any:
        if mask:
            return adapter.IndexMaskedLSH(mask, rescore=rescore, recall=recall, **common.metric_options(metric))
        return adapter.IndexHyperplaneLSH(d, recall=recall, **common.metric_options(metric))

    if vectors is None:
        empty_index(encoder.d)  # refuses bad settings before the long part
        metadata["documents"], vectors = common.encode_source(encoder, source, documents or [])
    if mask and not (rescore or mask.folded or metric == "l2"):
        mask = mask.fold(vectors)
    result = empty_index(vectors.shape[1])
    result.add(vectors)
    result.metadata.update(metadata)
    adapter.write_index(result, out)
    noun = "vectors" if is_array else "images" if source.is_dir() else "documents"
    typer.echo(common.printable(f"Indexed {result.ntotal:,} {noun} in {out}."))


def _check_replaceable(out: Path, source: Path) -> None:
    """Swapped arguments must not cost the user a file."""
    common.check_output(out, source)
    if out.exists() and out.stat().st_size:
        try:
            adapter.read_index(out, mmap=True)
        except (ValueError, RuntimeError):
            raise ValueError(f"{out} exists and is not an index: remove it, or choose another name") from None
