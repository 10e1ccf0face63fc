"""`lsh-adapter index`."""

from pathlib import Path
from typing import Annotated

import typer

from adapter.cli.common import MODEL_HELP, Column, Encoding, check_output, printable, say
from adapter.library.choices import Options
from adapter.library.journal import journal_path
from adapter.library.layout import MetricName, StorageName
from adapter.library.update import update
from adapter.mask import DimensionMask


def index(
    source: Annotated[
        Path, typer.Argument(exists=True, help="An image folder, or a text, CSV, TSV, JSON or .npy file.")
    ],
    out: Annotated[Path, typer.Argument(help="The index file to write or update.")],
    model: Annotated[
        str | None, typer.Option(help=MODEL_HELP, show_default="the mask's; or CLIP for images, MiniLM for text")
    ] = None,
    mask_file: Annotated[Path | None, typer.Option("--mask", help="A file from `lsh-adapter mask`.")] = None,
    drop: Annotated[
        int | None, typer.Option(min=0, help="Dimensions to drop.", show_default="100 in 512, if the model can")
    ] = None,
    rescore: Annotated[
        bool | None, typer.Option(help="Keep whole vectors, and return their scores.", show_default="rescore")
    ] = None,
    storage: Annotated[
        StorageName | None, typer.Option(help="The precision of the stored vectors.", show_default="float32")
    ] = None,
    metric: Annotated[MetricName | None, typer.Option(help="ip is the inner product.", show_default="cosine")] = None,
    recall: Annotated[
        float | None, typer.Option(help="The share of the true neighbours to find.", show_default="0.99")
    ] = None,
    column: Column = None,
    encoding: Encoding = None,
    query_prompt: Annotated[
        str | None, typer.Option(help="Text to put before each query, such as 'query: '.", show_default="the model's")
    ] = None,
    document_prompt: Annotated[
        str | None, typer.Option(help="Text to put before each document.", show_default="the model's")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Go on even if SOURCE lacks most of what OUT holds.")] = False,
    rebuild: Annotated[bool, typer.Option("--rebuild", help="Encode everything again.")] = False,
) -> None:
    """Index a folder of images or a file of texts. An existing index is updated, and keeps its settings."""
    check_output(out, source)
    if mask_file and drop is not None:
        raise ValueError("give either --mask or --drop, not both")
    options = Options(
        model=model,
        query_prompt=query_prompt,
        document_prompt=document_prompt,
        mask=DimensionMask.load(mask_file) if mask_file else None,
        drop=drop,
        rescore=rescore,
        metric=metric,
        storage=storage,
        recall=recall,
        column=column,
        encoding=encoding,
        force=force,
        rebuild=rebuild,
    )
    try:
        report = update(source, out, options, say)
    except KeyboardInterrupt:
        if journal_path(out).exists():
            say(printable(f"Stopped. The same command will continue from what is saved in {journal_path(out)}."))
        raise
    if report.kind != "vectors":
        skipped = f" Left out {report.skipped:,} that cannot be read as images." if report.skipped else ""
        say(f"Encoded {report.encoded:,} and dropped {report.dropped:,}.{skipped}")
    typer.echo(printable(f"Indexed {report.total:,} {report.kind} in {out}."))
