"""Repeat the experiment of Rohan Sidankar's "Optimizing Search with Dimensionality Reduction".

    pip install clip_benchmark
    python scripts/post_experiment.py

The seven sets, with their class names and prompts, are streamed from LAION's copies on the Hugging Face Hub.
Each set's vectors are saved, so a second run, or `lsh-adapter evaluate`, encodes nothing.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from clip_benchmark.datasets.builder import build_wds_dataset

from adapter.encoders import ClipEncoder
from adapter.evaluation import Embeddings, sweep
from adapter.evaluation.report import format_table, write_table
from adapter.files import local_path
from adapter.mask import DimensionMask

SETS = ["imagenetv2", "vtab-caltech101", "vtab-cifar10", "vtab-cifar100", "flickr8k", "flickr30k", "mscoco_captions"]
HUB = "https://huggingface.co/datasets/clip-benchmark/wds_{}/tree/main"


def encode_set(encoder: ClipEncoder, location: str) -> Embeddings:
    """The test split of a set in clip_benchmark's WebDataset layout."""
    dataset = build_wds_dataset(location, transform=None, data_dir=location)
    targets: list[Any] = []

    def read_images() -> Iterator[Any]:
        for image, target in dataset:
            targets.append(target)
            yield image

    images = encoder.encode_images(read_images())
    if dataset.classes is None:
        rows, captions = zip(*((i, text) for i, texts in enumerate(targets) for text in texts), strict=True)
        return Embeddings(images, captions=encoder.encode(captions), caption_image=rows)
    prompts = encoder.encode([text.format(c=name) for name in dataset.classes for text in dataset.templates])
    return Embeddings(images, targets, prompts.reshape(len(dataset.classes), -1, encoder.d))


def main(
    sets: Annotated[list[str] | None, typer.Argument(show_default="all seven")] = None,
    model: str = "ViT-B-32:laion2b_s34b_b79k",
    drop: int = 100,
    root: Annotated[str, typer.Option(help="Where a set is; {} stands for its name.")] = HUB,
    out: Path = Path("post-experiment"),
) -> None:
    """Score the full model, the overlap mask and random masks on each set."""
    out = local_path(out)
    encoder = ClipEncoder(model)
    mask = DimensionMask.from_model(encoder.model, drop)
    folder = out / re.sub(r"[^\w.-]+", "-", encoder.name).strip("-")
    folder.mkdir(parents=True, exist_ok=True)
    for name in sets or SETS:
        saved = folder / f"{name}.npz"
        if not saved.exists():
            encode_set(encoder, root.replace("{}", name)).save(saved)
        rows = sweep(Embeddings.load(saved), {"overlap": mask}, [drop])
        write_table(rows, folder / f"{name}.csv")
        print(f"\n{name}\n\n{format_table(rows)}")


if __name__ == "__main__":
    typer.run(main)
