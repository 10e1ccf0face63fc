"""`lsh-adapter demo`."""

from collections.abc import Callable
from pathlib import Path
from time import perf_counter as clock
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

import adapter
from adapter.cli import common
from adapter.cli.common import MODEL_HELP, Column, Encoding, printable, say
from adapter.cli.symbols import is_emoji, symbols
from adapter.evaluation.embeddings import unit
from adapter.evaluation.metrics import neighbour_overlap
from adapter.library.encoding import CLIP, for_images
from adapter.library.layout import default_drop
from adapter.mask import DimensionMask

if TYPE_CHECKING:
    from adapter.encoders import Encoder

K = 10
MAX_QUERIES = 500
SYMBOL_QUERIES = ("something to drink", "bad weather", "an animal that lives in the sea", "flying to another country")
IMAGE_QUERIES = ("an animal", "a person", "a building")
HNSW_EFFORTS = (10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 56, 64, 80, 96, 128, 160, 192, 256, 384, 512, 1024)


def demo(
    source: Annotated[
        Path | None,
        typer.Argument(exists=True, help="Your text file or image folder.", show_default="the names of emoji"),
    ] = None,
    query: Annotated[list[str] | None, typer.Option(help="A text to search for; can be repeated.")] = None,
    model: Annotated[str, typer.Option(help=MODEL_HELP)] = CLIP,
    recall: Annotated[float, typer.Option(help="The share of the true neighbours to find.")] = 0.95,
    seconds: Annotated[float, typer.Option(min=0, help="Stop encoding after this long.")] = 80,
    column: Column = None,
    encoding: Encoding = None,
) -> None:
    """Search real CLIP vectors through a mask, and time it beside FAISS's exact search and HNSW."""
    import faiss  # noqa: F401  (if it is missing, say so before the long part)

    pictures = {} if source else symbols()
    documents = common.read_source(source, column, encoding) if source else list(pictures)
    documents = [documents[i] for i in np.random.default_rng(0).permutation(len(documents))]
    if not source:
        documents.sort(key=lambda name: not is_emoji(pictures[name]))  # these first, in case the time runs out
        typer.echo(f"This demo searches the names of Unicode's {len(documents):,} emoji and symbols by meaning.")
    say(f"Loading {printable(model)} (downloaded on first use)")
    from adapter.encoders import load_encoder

    encoder = load_encoder(model, progress=False)
    mask = DimensionMask.from_model(encoder.model, default_drop(encoder.d))
    typer.echo(f"The mask from the model's projection weights keeps {mask.d_out} of {mask.d_in} dimensions.")
    index = adapter.IndexMaskedLSH(mask, recall=recall)

    are_images = bool(source and source.is_dir())
    documents, vectors = _encode_for(seconds, encoder, documents, are_images)
    if len(documents) < 2:
        raise ValueError(f"the demo needs at least 2 documents or images, and found {len(documents)}")
    # CLIP's text vectors share a large common part, which puts the same few vague texts near every query.
    centre = 0 if are_images else vectors.mean(axis=0)
    order = np.random.default_rng(0).permutation(len(documents))
    documents, vectors = [documents[i] for i in order], unit(vectors[order] - centre)
    held_out = min(MAX_QUERIES, max(1, len(documents) // 10))
    stored, queries = vectors[held_out:], vectors[:held_out]

    say("Building the index")
    index.add(stored)
    comparison = _compare(index, stored, queries)
    index.add(queries)  # so that the examples search everything
    examples = query or (IMAGE_QUERIES if are_images else documents[:3] if source else SYMBOL_QUERIES)
    documents = documents[held_out:] + documents[:held_out]
    D, I = index.search(unit(unit(encoder.encode(examples, "query")) - centre), min(3, index.ntotal))
    for example, scores, ids in zip(examples, D, I, strict=True):
        typer.echo(f'\n"{printable(example):.100}"')
        for score, i in zip(scores, ids, strict=True):
            shown = f"{pictures[documents[i]]} {documents[i]}" if pictures else documents[i]
            typer.echo(f"  {score:.3f}  {printable(shown):.200}")
    typer.echo(f"\n{comparison}")


def _encode_for(
    seconds: float, encoder: "Encoder", documents: list[str], are_images: bool
) -> tuple[list[str], np.ndarray]:
    """As many of the documents as `seconds` allow, and their unit vectors."""
    done: list[str] = []
    parts = [np.empty((0, encoder.d), np.float32)]
    deadline, taken = clock() + seconds, 0
    with tqdm(desc="Encoding", total=len(documents), unit=" images" if are_images else " texts") as bar:
        while taken < len(documents) and (not taken or clock() < deadline):
            batch = documents[taken : taken + (32 if are_images else 512)]
            if are_images:
                paths, vectors = for_images(encoder).encode_files([Path(path) for path in batch])
                done += map(str, paths)
            else:
                vectors = encoder.encode(batch, "document")
                done += batch
            parts.append(vectors)
            taken += len(batch)
            bar.update(len(batch))
    if taken < len(documents):
        say(f"Encoded {taken:,} of {len(documents):,} in the time allowed; --seconds gives more.")
    return done, unit(np.vstack(parts))


def _compare(index: Any, stored: np.ndarray, queries: np.ndarray) -> str:
    """A table of recall and speed. HNSW gets the least effort at which it matches our recall."""
    import faiss

    say("Building FAISS's indexes, and timing all three")
    k = min(K, len(stored))
    flat = faiss.IndexFlatIP(index.d)
    hnsw = faiss.IndexHNSWFlat(index.d, 32, faiss.METRIC_INNER_PRODUCT)
    hnsw.hnsw.efConstruction = 100
    flat.add(stored)
    hnsw.add(stored)
    truth = flat.search(queries, k)[1]

    def measured_recall(contender: Any) -> float:
        return neighbour_overlap(contender.search(queries, k)[1], truth)

    ours = measured_recall(index)
    for hnsw.hnsw.efSearch in HNSW_EFFORTS:
        if measured_recall(hnsw) >= ours:
            break

    contenders = {"faiss.IndexFlatIP": flat, "faiss.IndexHNSWFlat": hnsw, "adapter.IndexMaskedLSH": index}
    with threadpool_limits(1):
        times = [_seconds_each(contender.search, queries, k) for contender in contenders.values()]
    lines = [
        f"{len(stored):,} vectors, {len(queries):,} held-out queries, one at a time on one thread:",
        f"{'':24}{f'recall@{k}':>10}{'queries/s':>11}{'speed-up':>10}",
    ]
    for (name, contender), time in zip(contenders.items(), times, strict=True):
        lines.append(f"{name:24}{measured_recall(contender):10.3f}{1 / time:11,.0f}{times[0] / time:9.1f}x")
    return "\n".join(lines)


def _seconds_each(search: Callable[[np.ndarray, int], object], queries: np.ndarray, k: int) -> float:
    """The best of a few passes over the queries. The first warms up."""
    passes = []
    for _ in range(5):
        start = clock()
        for row in queries[:, None]:
            search(row, k)
        passes.append(clock() - start)
    return min(passes) / len(queries)
