"""What masks cost in accuracy, with folds fitted on vectors that are not scored.

python -m benchmarks.mask_quality cifar100.npz coco.npz

Both files are as `lsh-adapter evaluate` saves them: the first with labels, the second with captions.
"""

from pathlib import Path
from typing import get_args

import numpy as np
import typer

from adapter.cli.common import CLIP
from adapter.evaluation import Embeddings, evaluate, sweep
from adapter.mask import DimensionMask
from adapter.mask.overlap import Method
from adapter.models import named_projection
from benchmarks.report import markdown_table

DROPS = (100, 256)
FOLD_SHARE = 0.3
RECALL = "image_retrieval_recall@5"


def split(labelled: Embeddings) -> tuple[Embeddings, np.ndarray]:
    """The images to score, and the last `FOLD_SHARE` of them to fit folds on."""
    n = round(len(labelled.images) * (1 - FOLD_SHARE))
    return Embeddings(labelled.images[:n], labelled.labels[:n], labelled.prompts), labelled.images[n:]


def main(labelled: Path, captioned: Path, model: str = CLIP) -> None:
    """Print zero-shot accuracy, neighbours kept and caption recall for each kind of mask."""
    classes, sample = split(Embeddings.load(labelled))
    photos = Embeddings.load(captioned)
    W = named_projection(model)[1]
    masks = {method: DimensionMask.from_weights(W, max(DROPS), method=method) for method in get_args(Method)}
    by_class = sweep(classes, masks, DROPS, fold_sample=sample)
    columns = {
        "Zero-shot accuracy": (by_class, "accuracy"),
        "Neighbours kept": (by_class, "neighbours_kept"),
        "Caption recall@5": (sweep(photos, masks, DROPS), RECALL),
        "The same, fold from the other set": (sweep(photos, masks, DROPS, fold_sample=sample), RECALL),
    }
    table = [
        {"Dropped": row.dropped, "Mask": row.mask}
        | {title: rows[i].cell(name) for title, (rows, name) in columns.items()}
        for i, row in enumerate(by_class)
    ]
    print(markdown_table(table))

    rng = np.random.default_rng(0)
    for drop in DROPS:
        random = [DimensionMask(classes.d, rng.permutation(classes.d)[:drop]).fold(sample) for _ in range(10)]
        scores = [evaluate(classes, mask) for mask in random]
        means = (f"{name} {np.mean([s[name] for s in scores]):.3f}" for name in ("accuracy", "neighbours_kept"))
        print(f"Random masks dropping {drop}, folded: {', '.join(means)}")


if __name__ == "__main__":
    typer.run(main)
