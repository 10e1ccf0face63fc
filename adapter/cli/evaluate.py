"""`lsh-adapter evaluate`."""

from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from adapter.cli import common
from adapter.cli.common import MODEL_HELP, Column, Encoding
from adapter.evaluation import Embeddings, sweep
from adapter.evaluation.report import format_table, write_plot, write_table
from adapter.files import local_path
from adapter.library.encoding import CLIP, for_images, model_of
from adapter.mask import DimensionMask
from adapter.mask.overlap import Method
from adapter.models import named_projection

DROPS_IN_512 = (50, 100, 150, 256)


def evaluate(
    source: Annotated[
        Path,
        typer.Argument(
            exists=True, help="An image folder, with or without a subfolder per class; texts; or .npz or .npy."
        ),
    ],
    model: Annotated[str | None, typer.Option(help=MODEL_HELP, show_default="the mask's, or CLIP")] = None,
    captions: Annotated[
        Path | None, typer.Option(exists=True, help="COCO's JSON, or a CSV with columns image and caption.")
    ] = None,
    mask_file: Annotated[Path | None, typer.Option("--mask", help="Sweep this mask, not the model's.")] = None,
    drop: Annotated[
        str | None, typer.Option(help="Numbers to drop, with commas.", show_default="50,100,150,256 in 512")
    ] = None,
    draws: Annotated[int, typer.Option(min=2, max=1000, help="Random masks of each size.")] = 10,
    template: Annotated[
        list[str] | None, typer.Option(help="A class prompt; can be repeated.", show_default="a photo of a {}.")
    ] = None,
    out: Annotated[Path, typer.Option("--out", "-o", help="A folder for the results.")] = Path("evaluation"),
    column: Column = None,
    encoding: Encoding = None,
) -> None:
    """Measure what dropping dimensions costs, beside the full model and random masks."""
    out = local_path(out)
    if drop and not all(number.strip().isdecimal() for number in drop.split(",")):
        raise ValueError(f"--drop takes whole numbers with commas, such as 50,100, got {drop!r}")
    drops = [int(number) for number in drop.split(",")] if drop else []
    mask = DimensionMask.load(mask_file) if mask_file else None
    saved = source.is_file() and source.suffix.lower() in (".npz", ".npy")
    if captions and not source.is_dir():
        raise ValueError("--captions needs SOURCE to be the folder of their images")
    if saved and not (model or mask):
        raise ValueError("saved embeddings need --model or --mask, to say which dimensions to drop")

    encoder = None
    if not saved or (model and mask):
        from adapter.encoders import load_encoder

        encoder = load_encoder(model or model_of(mask) or CLIP)
    if mask:
        if encoder:
            encoder.check_mask(mask)
        masks = {"mask": mask}
        most = len(mask.dropped)
        drops = drops or [*(n for n in _default_drops(mask.d_in) if n < most), most]
    else:
        W = (named_projection(encoder.model, name=encoder.name) if encoder else named_projection(model))[1]
        drops = drops or _default_drops(W.shape[1])
        masks = {method: DimensionMask.from_weights(W, max(drops), method=method) for method in get_args(Method)}

    out.mkdir(parents=True, exist_ok=True)
    if saved:
        data = Embeddings.load(source)
    else:
        data = _encode(encoder, source, captions, template, column, encoding)
        data.save(out / "embeddings.npz")
    rows = sweep(data, masks, drops, draws=draws)
    typer.echo(format_table(rows))
    write_table(rows, out / "scores.csv")
    write_plot(rows, out / "scores.png")
    common.say(common.printable(f"Wrote {out / 'scores.csv'} and {out / 'scores.png'}."))


def _default_drops(d: int) -> list[int]:
    return [d * drop // 512 for drop in DROPS_IN_512]


def _encode(
    encoder: Any,
    source: Path,
    captions: Path | None,
    templates: list[str] | None,
    column: str | None,
    encoding: str | None,
) -> Embeddings:
    from adapter.evaluation import datasets

    if captions:
        pairs = datasets.read_captions(captions, column, encoding)
        return datasets.encode_captions(for_images(encoder), source, pairs)
    if source.is_dir() and (templates or sum(p.is_dir() and p.name[0] != "." for p in source.iterdir()) > 1):
        return datasets.encode_classes(for_images(encoder), source, templates or datasets.TEMPLATES)
    return Embeddings(common.encode_source(encoder, source, common.read_source(source, column, encoding))[1])
