"""What a mask costs and buys inside the index, with and without rescoring.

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
from adapter.evaluation.metrics import accuracy, best_ids, neighbour_overlap, recall_at_k
from adapter.mask import DimensionMask
from adapter.models import named_projection
from benchmarks.mask_quality import DROPS, split
from benchmarks.report import describe_machine, figure, markdown_table
from benchmarks.timing import batch_microseconds, single_microseconds, use_threads

K = 10
QUERIES = 1000
TARGETS = (0.90, 0.95)


def build(mask: DimensionMask | None, rescore: bool, stored: np.ndarray, sample: np.ndarray) -> Any:
    """An index of `stored`. Without rescoring, the mask is folded on `sample`."""
    index: Any = adapter.IndexHyperplaneLSH(stored.shape[1])
    if mask:
        index = adapter.IndexMaskedLSH(mask if rescore else mask.fold(sample), rescore=rescore)
    index.add(stored)
    return index


def speed_at(index: Any, queries: np.ndarray, truth: np.ndarray, target: float) -> str:
    """Microseconds a query, in a batch and alone, at the least setting whose measured recall is `target`."""

    def measured(setting: float) -> float:
        index.recall = setting
        return neighbour_overlap(index.search(queries, K)[1], truth)

    low, high = 0.5, 0.999
    if (most := measured(high)) < target:
        return f"stops at {most:.3f}"
    for _ in range(7):
        middle = (low + high) / 2
        low, high = (low, middle) if measured(middle) >= target else (middle, high)
    index.recall = high
    search = partial(index.search, k=K)
    times = batch_microseconds(search, queries), single_microseconds(search, queries[:, None])
    return " / ".join(map(figure, times))


def main(labelled: Path, captioned: Path, model: str = CLIP) -> None:
    """Print accuracy through the index, then its size and speed at equal recall against whole vectors."""
    everything, photos = Embeddings.load(labelled), Embeddings.load(captioned)
    classes, sample = split(everything)
    W = named_projection(model)[1]
    use_threads(1)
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
    print(f"{markdown_table(table)}\n")

    images = np.random.default_rng(0).permutation(np.vstack([everything.images, photos.images]))
    queries, stored = images[:QUERIES], images[QUERIES:]
    truth, table = best_ids(queries, stored, K), []
    for name, (mask, rescore) in settings.items():
        index = build(mask, rescore, stored, stored)
        speeds = {f"µs at {target:.2f}": speed_at(index, queries, truth, target) for target in TARGETS}
        table.append({"Index": name, "MB": figure(index.nbytes / 1e6)} | speeds)
    print(f"{markdown_table(table)}\n\n{describe_machine()}")


if __name__ == "__main__":
    typer.run(main)
