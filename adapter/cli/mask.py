"""`lsh-adapter mask`."""

from pathlib import Path
from typing import Annotated

import typer

from adapter.cli.common import MODEL_HELP, check_output, printable
from adapter.evaluation.embeddings import Embeddings
from adapter.evaluation.report import write_heat_map
from adapter.library.layout import default_drop
from adapter.mask import DimensionMask
from adapter.mask.overlap import Method, overlaps
from adapter.models import Tower, named_projection


def mask(
    model: Annotated[str, typer.Argument(help=f"{MODEL_HELP} Or a checkpoint file.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The mask file to write.")] = Path("mask.json"),
    drop: Annotated[int | None, typer.Option(min=0, help="Dimensions to drop.", show_default="100 in 512")] = None,
    method: Annotated[Method, typer.Option(help="How overlap is measured.")] = "overlap",
    top_k: Annotated[int | None, typer.Option(min=1, help="Strongest inputs compared for each output.")] = None,
    tower: Annotated[Tower | None, typer.Option(help="The projection to read.", show_default="image")] = None,
    fold: Annotated[Path | None, typer.Option(help="Fold the mask on the vectors in this .npy file.")] = None,
    heat_map: Annotated[Path | None, typer.Option(help="The picture.", show_default="OUT.overlaps.png")] = None,
) -> None:
    """Compute a model's mask, and draw the overlaps between its outputs."""
    heat_map = heat_map or out.with_suffix(".overlaps.png")
    for path in out, heat_map:
        check_output(path, Path(model), fold)
    sample = fold and Embeddings.load(fold).images
    name, W = named_projection(model, tower)
    drop = default_drop(W.shape[1]) if drop is None else drop
    result = DimensionMask.from_weights(W, drop, top_k, method, model=name)
    if sample is not None:
        result = result.fold(sample)
    write_heat_map(overlaps(W, top_k, method), result, heat_map)
    result.save(out)
    typer.echo(printable(f"{name}: kept {result.d_out} of {result.d_in} dimensions. Wrote {out} and {heat_map}."))
