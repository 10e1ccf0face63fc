"""Score masks by exact search, beside the full model and random masks of the same size."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from tqdm.auto import tqdm

from adapter.evaluation.embeddings import Embeddings
from adapter.evaluation.metrics import accuracy, best_ids, mean_per_class_recall, neighbour_overlap, recall_at_k
from adapter.mask import DimensionMask
from adapter.validation import whole_number

RECALL_AT = (1, 5, 10)
NEIGHBOURS = 10
NEIGHBOUR_QUERIES = 1000  # enough to measure the overlap to about 0.003


class Row(NamedTuple):
    """One line of the table. `spread` is the standard deviation over draws, for random masks."""

    mask: str
    dropped: int
    scores: dict[str, float]
    spread: dict[str, float]

    def cell(self, name: str) -> str:
        """One score, as a table shows it."""
        return f"{self.scores[name]:.3f}" + (f" ± {self.spread[name]:.3f}" if self.spread else "")


class _Scorer:
    """Runs every search that `data` allows. Images are stored; classes and captions are queries."""

    def __init__(self, data: Embeddings) -> None:
        self.data = data
        count = len(data.images)
        self.probes = np.random.default_rng(0).permutation(count)[:NEIGHBOUR_QUERIES]
        # For each search, the image that each of its rows is about.
        self.subjects = {
            "classes": np.arange(len(data.labels)),
            "images": data.caption_image,
            "captions": np.unique(data.caption_image),
            "neighbours": self.probes,
        }
        self.whole = self.search(None)

    def search(self, mask: DimensionMask | None) -> dict[str, np.ndarray]:
        data = self.data
        as_query = mask.apply_query if mask else np.asarray
        images = mask.apply(data.images) if mask else data.images
        found = {}
        if len(data.labels):
            found["classes"] = best_ids(images, as_query(data.classes), 1)
        if len(data.captions):
            captions = as_query(data.captions)
            found["images"] = best_ids(captions, images, max(RECALL_AT))
            found["captions"] = best_ids(images[self.subjects["captions"]], captions, max(RECALL_AT))
        ids = best_ids(as_query(data.images[self.probes]), images, NEIGHBOURS + 1)
        itself_last = np.argsort(ids == self.probes[:, None], kind="stable")
        found["neighbours"] = np.take_along_axis(ids, itself_last, 1)[:, :-1]
        return found

    def cross_folded(self, mask: DimensionMask) -> dict[str, np.ndarray]:
        """Results for each half of the images, under a fold fitted on the other half."""
        images = self.data.images
        half = np.random.default_rng(1).permutation(len(images)) % 2 == 0
        first, second = self.search(mask.fold(images[~half])), self.search(mask.fold(images[half]))
        return {name: np.where(half[self.subjects[name], None], first[name], second[name]) for name in first}

    def score(self, found: dict[str, np.ndarray]) -> dict[str, float]:
        data, scores = self.data, {}
        if "classes" in found:
            scores["accuracy"] = accuracy(found["classes"][:, 0], data.labels)
            scores["mean_per_class_recall"] = mean_per_class_recall(found["classes"][:, 0], data.labels)
        if "images" in found:
            for k in RECALL_AT:
                scores[f"image_retrieval_recall@{k}"] = recall_at_k(found["images"], data.caption_image, k)
            described = data.caption_image[found["captions"]]
            for k in RECALL_AT:
                scores[f"text_retrieval_recall@{k}"] = recall_at_k(described, self.subjects["captions"], k)
        scores["neighbours_kept"] = neighbour_overlap(found["neighbours"], self.whole["neighbours"])
        return scores


def _check_width(data: Embeddings, mask: DimensionMask) -> None:
    if mask.d_in != data.d:
        raise ValueError(f"the mask takes {mask.d_in} dimensions, and the embeddings have {data.d}")


def evaluate(data: Embeddings, mask: DimensionMask | None = None) -> dict[str, float]:
    """Every measure that `data` allows, on masked vectors alone (`rescore=False`) or on whole ones."""
    if mask:
        _check_width(data, mask)
    scorer = _Scorer(data)
    return scorer.score(scorer.search(mask) if mask else scorer.whole)


def sweep(
    data: Embeddings,
    masks: Mapping[str, DimensionMask],
    drops: Iterable[int],
    *,
    draws: int = 10,
    fold_sample: Any = None,
) -> list[Row]:
    """The full model; then for each number in `drops`, `draws` random masks and each mask, plain and folded.

    A mask is cut short to drop fewer dimensions. Folds are fitted on `fold_sample`; without one, each half
    of the images is scored under a fold fitted on the other half.
    """
    draws = whole_number(draws, "draws", 2, 1000)
    for mask in masks.values():
        _check_width(data, mask)
    most = min((len(mask.dropped) for mask in masks.values()), default=data.d - 1)
    drops = sorted({whole_number(drop, "the number dropped", 0, most) for drop in drops} - {0})
    scorer, rng = _Scorer(data), np.random.default_rng(0)
    shuffles = [rng.permutation(data.d) for _ in range(draws)]
    rows = [Row("full", 0, scorer.score(scorer.whole), {})]
    for drop in tqdm(drops, desc="Evaluating", unit=" sizes", disable=None, delay=0.5):
        random = [scorer.score(scorer.search(DimensionMask(data.d, order[:drop]))) for order in shuffles]
        columns = {name: [scores[name] for scores in random] for name in random[0]}
        mean = {name: float(np.mean(values)) for name, values in columns.items()}
        spread = {name: float(np.std(values, ddof=1)) for name, values in columns.items()}
        rows.append(Row("random", drop, mean, spread))
        for name, longest in masks.items():
            mask = DimensionMask(data.d, longest.dropped[:drop])
            folded = scorer.cross_folded(mask) if fold_sample is None else scorer.search(mask.fold(fold_sample))
            rows.append(Row(name, drop, scorer.score(scorer.search(mask)), {}))
            rows.append(Row(f"{name}, folded", drop, scorer.score(folded), {}))
    return rows
