"""Build a benchmark set: `python scripts/build_set.py NAME`. Needs the `models` extra.

Each set is a float32 `.npy` array of unit vectors whose last 1,000 rows are the queries.
"""

from collections.abc import Callable, Iterable
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer

from adapter.documents import read_documents
from adapter.encoders import ClipEncoder, TextEncoder
from adapter.encoders.images import list_files
from adapter.files import replace_atomically
from adapter.models import named_projection

N_QUERIES = 1_000
DEBIAN_WORDNET = Path("/usr/share/wordnet")
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
CLIP = "ViT-B-32-quickgelu:openai"
SHORT_DEFINITION = 10  # words


class Synset(NamedTuple):
    word: str
    definition: str

    def __str__(self) -> str:
        return f"{self.word}: {self.definition}"


def shuffled(items: list) -> list:
    return [items[i] for i in np.random.default_rng(0).permutation(len(items))]


def read_wordnet(folder: Path) -> list[Synset]:
    """Every synset's first word and its definition without the examples, shuffled."""
    synsets = []
    for part in ("noun", "verb", "adj", "adv"):
        path = folder / f"data.{part}"
        if not path.is_file():
            raise ValueError(f"{path} is missing: install wordnet-base, or give WordNet's folder as --source")
        for line in path.read_text(encoding="utf-8").splitlines():
            if " | " in line:  # the others are the licence
                fields, gloss = line.split(" | ", 1)
                word = fields.split()[4].split("(")[0].replace("_", " ")  # "galore(ip)" marks a position
                synsets.append(Synset(word, gloss.split('; "')[0].strip()))
    return shuffled(synsets)


def split(items: list, rows: int | None) -> tuple[list, list]:
    """Up to `rows` items to store, and the last `N_QUERIES` as queries."""
    if len(items) <= N_QUERIES:
        raise ValueError(f"the source must hold more than the {N_QUERIES:,} queries, got {len(items):,}")
    return items[:-N_QUERIES][:rows], items[-N_QUERIES:]


def wordnet_minilm(source: Path, limit: int | None) -> np.ndarray:
    stored, queries = split(read_wordnet(source), limit)
    return TextEncoder(MINILM).encode([str(synset) for synset in stored + queries])


def tokens_1m(source: Path, limit: int | None) -> np.ndarray:
    stored, queries = split(read_wordnet(source), None)
    encoder = TextEncoder(MINILM)

    def tokens(synsets: Iterable[Synset], rows: int | None) -> np.ndarray:
        vectors = chain.from_iterable(encoder.token_vectors(map(str, synsets)))
        return np.random.default_rng(0).permutation(np.array(list(islice(vectors, rows))))

    return np.vstack([tokens(stored, limit or 1_000_000), tokens(queries, None)[:N_QUERIES]])


def wordnet_e5(source: Path, limit: int | None) -> np.ndarray:
    stored, queries = split(read_wordnet(source), limit or 30_000)
    texts = [f"passage: {synset.definition}" for synset in stored] + [f"query: {synset.word}" for synset in queries]
    return TextEncoder("intfloat/e5-small-v2").encode(texts)


def wordnet_mpnet(source: Path, limit: int | None) -> np.ndarray:
    synsets = read_wordnet(source)
    stored = [text for _, text in synsets if len(text.split()) <= SHORT_DEFINITION][: limit or 12_000]
    _, queries = split([word for word, _ in synsets if " " not in word], None)
    return TextEncoder("sentence-transformers/all-mpnet-base-v2").encode(stored + queries)


def medquad_distilbert(source: Path, limit: int | None) -> np.ndarray:
    stored, queries = split(read_documents(source), limit)
    return TextEncoder("distilbert/distilbert-base-uncased").encode(stored + queries)


def clip_images(source: Path, limit: int | None) -> np.ndarray:
    stored, queries = split(shuffled(list_files(source)), limit)
    return ClipEncoder(CLIP).encode_files(stored + queries)[1]


# Each set's recipe, and its source if there is a usual one.
SETS: dict[str, tuple[Callable[[Path, int | None], np.ndarray], Path | None]] = {
    "wordnet_minilm": (wordnet_minilm, DEBIAN_WORDNET),
    "tokens_1m": (tokens_1m, DEBIAN_WORDNET),
    "wordnet_e5": (wordnet_e5, DEBIAN_WORDNET),
    "wordnet_mpnet": (wordnet_mpnet, DEBIAN_WORDNET),
    "medquad_distilbert": (medquad_distilbert, None),
    "clip_images": (clip_images, None),
}
NAMES = ", ".join([*SETS, "clip_projection"])


def build(name: str, source: Path | None, limit: int | None) -> np.ndarray:
    if name == "clip_projection":
        return named_projection(CLIP)[1]
    if name not in SETS:
        raise ValueError(f"unknown set {name!r}: choose from {NAMES}")
    recipe, usual_source = SETS[name]
    if not (source := source or usual_source):
        raise ValueError(f"{name} needs --source")
    rows = recipe(source, limit)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    return rows


def main(
    name: Annotated[str, typer.Argument(help=NAMES)],
    source: Annotated[
        Path | None, typer.Option(exists=True, help="WordNet's folder, a file of sentences or a folder of images")
    ] = None,
    out: Annotated[Path, typer.Option(file_okay=False, help="Folder to write NAME.npy in")] = Path("data"),
    limit: Annotated[int | None, typer.Option(min=1, help="Rows to store, besides the queries")] = None,
) -> None:
    """Encode a set and save it as NAME.npy."""
    out.mkdir(parents=True, exist_ok=True)
    try:
        rows = build(name, source, limit)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    with replace_atomically(out / f"{name}.npy") as file:
        np.save(file, rows)
    typer.echo(f"Wrote {out / name}.npy: {rows.shape[0]:,} x {rows.shape[1]}")


if __name__ == "__main__":
    typer.run(main)
