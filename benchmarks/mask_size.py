"""Bytes a vector against recall and speed, for masks and storages beside FAISS's compressed indexes.

python -m benchmarks.mask_size cifar100.npz coco.npz

The files are those of `benchmarks.mask_quality`.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import faiss
import numpy as np
import typer
from matplotlib.figure import Figure

import adapter
from adapter.cli.common import CLIP
from adapter.evaluation import Embeddings
from adapter.evaluation.metrics import best_ids, neighbour_overlap
from adapter.library.layout import default_drop
from adapter.models import named_projection
from benchmarks.report import describe_machine, figure, markdown_table
from benchmarks.timing import batch_microseconds, use_threads

K = 10
MOST_QUERIES = 1000
MOST_SCANNED = 200  # queries that an index which scans every row is timed on


class Point(NamedTuple):
    family: str  # the points of one family are joined in the plot
    name: str
    size: float  # bytes a vector
    recalls: list[float]  # for each kind of query
    microseconds: list[float]


def our_indexes(W: np.ndarray, stored: np.ndarray) -> Iterator[tuple[str, str, Any]]:
    """Each at the default recall, with its family and its name."""
    d = stored.shape[1]
    usual, half, most = (adapter.DimensionMask.from_weights(W, n) for n in (default_drop(d), d // 2, 3 * d // 4))
    for storage in "float32", "float16", "int8":
        yield "Ours, no mask", storage, adapter.IndexHyperplaneLSH(d, storage=storage)
    for mask in usual, half:
        yield "Ours, masked and rescored", f"drop {len(mask.dropped)}", adapter.IndexMaskedLSH(mask)
    for storage, masks in ("float32", [half]), ("int8", [usual, half, most]):
        for mask in masks:
            index = adapter.IndexMaskedLSH(mask.fold(stored), rescore=False, storage=storage)
            yield f"Ours, folded, {storage}", f"drop {len(mask.dropped)}", index


def faiss_factories(d: int) -> dict[str, list[str]]:
    return {
        "FAISS SQ8": ["SQ8"],
        "FAISS PCAR": [f"PCAR{d // 2},SQ8", f"PCAR{d // 4},SQ8"],
        "FAISS PQ": [f"PQ{d // 2}np", f"PQ{d // 4}np"],
        "FAISS PQ fast-scan": [f"PQ{d}x4fs", f"PQ{d // 2}x4fs"],
    }


def measure(stored: np.ndarray, kinds: list[np.ndarray], W: np.ndarray) -> Iterator[Point]:
    """`kinds` are the queries of each kind. FAISS gets whichever metric finds more, as both rank unit vectors alike."""
    truths = [best_ids(queries, stored, K) for queries in kinds]

    def recalls(index: Any) -> list[float]:
        return [neighbour_overlap(index.search(q, K)[1], truth) for q, truth in zip(kinds, truths, strict=True)]

    def times(index: Any, most: int) -> list[float]:
        return [batch_microseconds(partial(index.search, k=K), queries[:most]) for queries in kinds]

    def trained(factory: str, metric: int) -> tuple[list[float], Any]:
        index = faiss.index_factory(stored.shape[1], factory, metric)
        index.train(stored)
        index.add(stored)
        return recalls(index), index

    for family, name, index in our_indexes(W, stored):
        index.add(stored)
        yield Point(family, name, index.nbytes / len(stored), recalls(index), times(index, MOST_QUERIES))
    for family, factories in faiss_factories(stored.shape[1]).items():
        for factory in factories:
            both = (trained(factory, metric) for metric in (faiss.METRIC_INNER_PRODUCT, faiss.METRIC_L2))
            found, index = max(both, key=lambda pair: sum(pair[0]))
            yield Point(family, f"`{factory}`", index.sa_code_size(), found, times(index, MOST_SCANNED))


def save_plot(points: list[Point], kinds: list[str], path: Path) -> None:
    page = Figure(figsize=(12, 7.5), layout="constrained")
    grid = page.subplots(2, len(kinds), sharex=True, sharey="row", squeeze=False)
    for column, kind in enumerate(kinds):
        recall, speed = grid[:, column]
        for family in dict.fromkeys(point.family for point in points):
            some = [point for point in points if point.family == family]
            sizes, style = [point.size for point in some], "o-" if family.startswith("Ours") else "s--"
            recall.plot(sizes, [point.recalls[column] for point in some], style, label=family)
            speed.plot(sizes, [1e6 / point.microseconds[column] for point in some], style)
        recall.set_title(f"{kind} queries")
        speed.set(xlabel="Bytes a vector", yscale="log")
        speed.set_xscale("log", base=2)
        speed.xaxis.set_major_formatter("{x:,.0f}")
    for axes in grid.flat:
        axes.grid(alpha=0.3)
    grid[0, 0].set_ylabel(f"Share of the whole vectors' top {K} found")
    grid[1, 0].set_ylabel("Queries a second, in a batch")
    grid[0, 0].legend(fontsize="small", loc="lower right")
    page.savefig(path, dpi=100)


def main(
    labelled: Path,
    captioned: Path,
    model: str = CLIP,
    plot: Annotated[Path, typer.Option(dir_okay=False, help="The picture to write")] = Path("mask_size.png"),
) -> None:
    """Store the images of both files, and search with some that are held out and with the captions."""
    photos = Embeddings.load(captioned)
    images = np.random.default_rng(0).permutation(np.vstack([Embeddings.load(labelled).images, photos.images]))
    held, stored = np.split(images, [min(MOST_QUERIES, len(images) // 10)])
    kinds = {"Image": held, "Caption": photos.captions[:MOST_QUERIES]}
    use_threads(1)
    points, table = list(measure(stored, list(kinds.values()), named_projection(model)[1])), []
    for point in points:
        name = f"{point.family}: {point.name}" if point.family.startswith("Ours") else f"FAISS {point.name}"
        row = {"Index": name, "Bytes a vector": figure(point.size)}
        for kind, recall, time in zip(kinds, point.recalls, point.microseconds, strict=True):
            row |= {f"{kind} recall": f"{recall:.3f}", f"{kind} µs": figure(time)}
        table.append(row)
    save_plot(points, list(kinds), plot)
    print(f"{markdown_table(table)}\n\n{describe_machine()}")


if __name__ == "__main__":
    typer.run(main)
