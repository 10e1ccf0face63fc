"""`lsh-adapter audit`."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import adapter
from adapter.auditing import audit_settings
from adapter.cli.common import check_output, printable, say
from adapter.evaluation.audits import format_audits, plot_audits
from adapter.evaluation.display import picture_format
from adapter.evaluation.embeddings import read_vectors
from adapter.index.settings import effort_for
from adapter.library.layout import MetricName, metric_name, metric_options
from adapter.limits import MAX_K
from adapter.storage.container import SIGNATURE

SETTINGS = (0.8, 0.9, 0.95, 0.99)


def audit(
    index_file: Annotated[
        Path,
        typer.Argument(
            metavar="INDEX", exists=True, dir_okay=False, help="An index file, a FAISS file, or a .npy file of vectors."
        ),
    ],
    queries: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A .npy file of query vectors.")],
    k: Annotated[int, typer.Option("-k", min=1, max=MAX_K, help="The number of neighbours.")] = 10,
    recall: Annotated[
        str | None, typer.Option(help="Settings to try, with commas.", show_default="0.8,0.9,0.95,0.99 and its own")
    ] = None,
    metric: Annotated[
        MetricName | None, typer.Option(help="For a .npy INDEX. ip is the inner product.", show_default="cosine")
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="Also draw the results in this .png, .svg or .pdf file.")] = None,
) -> None:
    """Measure recall and speed on your own queries, against exact search."""
    asked = None if recall is None else _parsed(recall)
    if plot:
        check_output(plot, index_file, queries)
        picture_format(plot)
    xq = read_vectors(queries)
    index = _opened(index_file, metric)
    if xq.shape[1] != index.d:
        raise ValueError(f"{queries} has {xq.shape[1]} dimensions, and {index_file} has {index.d}")
    reports = audit_settings(index, xq, k, _settings(index, asked))
    title = printable(
        f"{index_file.name}: {index.ntotal:,} vectors of {index.d} dimensions, {metric_name(index)}, "
        f"{len(xq):,} queries"
    )
    typer.echo(f"{title}\n\n{format_audits(reports)}")
    if plot:
        plot_audits(reports, title, plot)
        say(printable(f"Wrote {plot}."))


def _parsed(recall: str) -> list[float]:
    try:
        return sorted({effort_for(float(number)).recall for number in recall.split(",")})
    except ValueError:
        raise ValueError(f"--recall takes numbers above 0 and at most 1, such as 0.9,0.99, got {recall!r}") from None


def _settings(index: Any, asked: list[float] | None) -> list[float | None]:
    """The values of `recall` to try. None stands for the index's own setting."""
    if index._is_textbook:
        if asked:
            raise ValueError("--recall does not apply to an index in textbook mode")
        return [None]
    if asked:
        return [*asked]
    return [*SETTINGS, None] if index.n_probes else [*sorted({*SETTINGS, index.recall})]


def _opened(path: Path, metric: MetricName | None) -> Any:
    """Our index in a file, or a new one of the file's vectors. The first bytes say which kind of file it is."""
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(np.lib.format.MAGIC_PREFIX):
        vectors = read_vectors(path)
        index = adapter.IndexHyperplaneLSH(vectors.shape[1], **metric_options(metric or "cosine"))
        index.add(vectors)
        return index
    ours = SIGNATURE in start
    if not ours and not start.startswith(b"I"):  # FAISS names each kind of index by four letters, from I
        raise ValueError(f"{path} is not an index file, a FAISS file or a .npy file")
    if metric:
        raise ValueError(f"--metric is for a .npy file: {path} has a metric of its own")
    return adapter.read_index(path, mmap=True) if ours else _converted(path)


def _converted(path: Path) -> Any:
    import faiss

    try:
        with path.open("rb") as file:  # FAISS cannot open every name that Python can
            theirs = faiss.read_index(faiss.PyCallbackIOReader(file.read))  # type: ignore[attr-defined]
    except (RuntimeError, MemoryError):
        raise ValueError(f"{path} is not a whole FAISS file of float vectors, an index file or a .npy file") from None
    try:
        return adapter.from_faiss(theirs)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from None
