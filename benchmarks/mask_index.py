"""What a mask costs in accuracy inside the index, with and without rescoring.

python -m benchmarks.mask_index cifar100.npz coco.npz

The files are those of `benchmarks.mask_quality`.
"""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import typer

import adapter
from adapter.cli.common import CLIP
from adapter.evaluation import Embeddings
from adapter.evaluation.metrics import accuracy, best_ids, recall_at_k
from adapter.mask import DimensionMask
from adapter.models import named_projection
from benchmarks.mask_quality import DROPS, split
from benchmarks.report import markdown_table


def build(mask: DimensionMask | None, rescore: bool, stored: np.ndarray, sample: np.ndarray) -> Any:
    """An index of `stored`. Without rescoring, the mask is folded on `sample`."""
    index: Any = adapter.IndexHyperplaneLSH(stored.shape[1])
    if mask:
        index = adapter.IndexMaskedLSH(mask if rescore else mask.fold(sample), rescore=rescore)
    index.add(stored)
    return index


def main(labelled: Path, captioned: Path, model: str = CLIP) -> None:
    """Print zero-shot accuracy and caption recall through each index."""
    (classes, sample), photos = split(Embeddings.load(labelled)), Embeddings.load(captioned)
    W = named_projection(model)[1]
    settings: dict[str, tuple[DimensionMask | None, bool]] = {"unmasked": (None, True)}
    for rescore in True, False:
        settings |= {f"drop {n}, rescore={rescore}": (DimensionMask.from_weights(W, n), rescore) for n in DROPS}

    def scores(find: Any) -> dict[str, str]:
        predicted = find(classes.images, classes.classes, 1)[:, 0]
        row = {"Zero-shot accuracy": f"{accuracy(predicted, classes.labels):.3f}"}
        for stored in photos.images, np.vstack([photos.images, classes.images]):  # the second is hashed
            recall = recall_at_k(find(photos.captions, stored, 5), photos.caption_image, 5)
            row[f"Caption recall@5, {len(stored):,} images"] = f"{recall:.3f}"
        return row

    def through_index(setting: Any, queries: np.ndarray, stored: np.ndarray, k: int) -> np.ndarray:
        return build(setting[0], setting[1], stored, sample).search(queries, k)[1]

    table = [{"Index": "exact search"} | scores(best_ids)]
    table += [{"Index": name} | scores(partial(through_index, setting)) for name, setting in settings.items()]
    print(markdown_table(table))


if __name__ == "__main__":
    typer.run(main)
