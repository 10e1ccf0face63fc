"""Build a benchmark set: `python scripts/build_set.py NAME`. Needs the `models` extra.

A set that is searched by inner product is a float32 `.npy` array whose last 1,000 rows are the queries. One that
is searched by L2 is an HDF5 file, as ann-benchmarks writes them.
"""

import gzip
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer

from adapter.documents import read_documents
from adapter.encoders import ClipEncoder, TextEncoder
from adapter.encoders.images import list_files
from adapter.files import local_path, replace_atomically
from adapter.models import named_projection

N_QUERIES = 1_000
DEBIAN_WORDNET = Path("/usr/share/wordnet")
DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
CLIP = "ViT-B-32-quickgelu:openai"
GPT2 = "distilbert/distilgpt2"
SHORT_DEFINITION = 10  # words
CONTEXT = 256  # tokens that GPT-2 reads at once
ATTENTION_LAYER, ATTENTION_HEAD = 3, 0
PHOTO_SIDE = 3_000  # pixels: larger photos are scaled down to this
DESCRIPTORS_A_PHOTO = 40_000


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


def word_vectors(source: Path, limit: int | None) -> np.ndarray:
    """The vectors of a spaCy model. Its `vocab/vectors` is a `.npy` file."""
    vectors = np.load(source / "vocab" / "vectors")
    stored, queries = split(shuffled(np.flatnonzero(vectors.any(axis=1)).tolist()), limit)
    return vectors[stored + queries]


def sift_1m(source: Path, limit: int | None) -> np.ndarray:
    """OpenCV's SIFT descriptors of a folder of photos. Every tenth photo gives queries and no stored rows."""
    import cv2

    sift, found = cv2.SIFT.create(DESCRIPTORS_A_PHOTO, contrastThreshold=0.01), []
    for path in shuffled(list_files(source)):
        if (photo := cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)) is not None:
            scale = min(PHOTO_SIDE / max(photo.shape), 1)
            photo = cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            found.append(sift.detectAndCompute(photo, None)[1])
    found, rng = [some for some in found if some is not None], np.random.default_rng(0)
    queries = np.vstack(found[::10])
    del found[::10]
    return np.vstack([rng.permutation(np.vstack(found))[: limit or 1_000_000], rng.permutation(queries)[:N_QUERIES]])


def fashion_pixels(source: Path, limit: int | None) -> np.ndarray:
    """Fashion-MNIST's training images, and test images as queries."""
    stored, queries = (
        np.frombuffer(gzip.decompress((source / f"{part}-images-idx3-ubyte.gz").read_bytes()), np.uint8, offset=16)
        for part in ("train", "t10k")
    )
    return np.vstack([stored.reshape(-1, 784)[:limit], queries.reshape(-1, 784)[:N_QUERIES]], dtype=np.float32)


def _gpt2_states(source: Path, tokens: int) -> Iterator[tuple[Any, Any]]:
    """The model, and its hidden states for each run of WordNet's text, until it has read so many tokens."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    model, text = AutoModel.from_pretrained(GPT2), ". ".join(map(str, read_wordnet(source)[:tokens]))
    ids = AutoTokenizer.from_pretrained(GPT2)(text, return_tensors="pt", verbose=False).input_ids[:, :tokens]
    for run in ids.split(CONTEXT, dim=1):
        with torch.inference_mode():
            yield model, model(run, output_hidden_states=True).hidden_states


def attention_keys(source: Path, limit: int | None) -> np.ndarray:
    """One attention head's keys, and its queries for the text that follows them."""
    keys, queries = [], []
    for model, states in _gpt2_states(source, (limit or 65_536) + N_QUERIES):
        block = model.h[ATTENTION_LAYER]
        heads = block.attn.c_attn(block.ln_1(states[ATTENTION_LAYER][0])).unflatten(1, (3, block.attn.num_heads, -1))
        queries.append(heads[:, 0, ATTENTION_HEAD].numpy().copy())
        keys.append(heads[:, 1, ATTENTION_HEAD].numpy().copy())
    return np.vstack([np.vstack(keys)[:-N_QUERIES], np.vstack(queries)[-N_QUERIES:]])


def gpt2_output(source: Path, limit: int | None) -> np.ndarray:
    """The output layer's token vectors, and last hidden states as queries."""
    models, states = zip(*_gpt2_states(source, N_QUERIES), strict=True)
    return np.vstack([models[0].wte.weight.detach()[:limit], *(layers[-1][0] for layers in states)])


class Recipe(NamedTuple):
    make: Callable[[Path, int | None], np.ndarray]
    usual_source: Path | None
    metric: str = "cosine"  # or "inner product" or "L2", for which the vectors keep their lengths


SETS = {
    "wordnet_minilm": Recipe(wordnet_minilm, DEBIAN_WORDNET),
    "tokens_1m": Recipe(tokens_1m, DEBIAN_WORDNET),
    "wordnet_e5": Recipe(wordnet_e5, DEBIAN_WORDNET),
    "wordnet_mpnet": Recipe(wordnet_mpnet, DEBIAN_WORDNET),
    "medquad_distilbert": Recipe(medquad_distilbert, None),
    "clip_images": Recipe(clip_images, None),
    "word_vectors": Recipe(word_vectors, None),
    "sift_1m": Recipe(sift_1m, None, "L2"),
    "fashion_pixels": Recipe(fashion_pixels, DEBIAN_FASHION, "L2"),
    "attention_keys": Recipe(attention_keys, DEBIAN_WORDNET, "inner product"),
    "gpt2_output": Recipe(gpt2_output, DEBIAN_WORDNET, "inner product"),
}
NAMES = ", ".join([*SETS, "clip_projection"])


def build(name: str, source: Path | None, limit: int | None) -> np.ndarray:
    if name == "clip_projection":
        return named_projection(CLIP)[1]
    if name not in SETS:
        raise ValueError(f"unknown set {name!r}: choose from {NAMES}")
    if not (source := source or SETS[name].usual_source):
        raise ValueError(f"{name} needs --source")
    rows = SETS[name].make(source, limit)
    if SETS[name].metric == "cosine":
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    return rows


def save(rows: np.ndarray, name: str, folder: Path) -> Path:
    if name not in SETS or SETS[name].metric != "L2":
        with replace_atomically(path := folder / f"{name}.npy") as file:
            np.save(file, rows)
        return path
    import h5py

    with h5py.File(path := folder / f"{name}.hdf5", "w") as arrays:
        arrays["train"], arrays["test"], arrays.attrs["distance"] = rows[:-N_QUERIES], rows[-N_QUERIES:], "euclidean"
    return path


def main(
    name: Annotated[str, typer.Argument(help=NAMES)],
    source: Annotated[
        Path | None, typer.Option(exists=True, help="WordNet's folder, a file of sentences, images or a spaCy model")
    ] = None,
    out: Annotated[Path, typer.Option(file_okay=False, help="Folder to write the set in")] = Path("data"),
    limit: Annotated[int | None, typer.Option(min=1, help="Rows to store, besides the queries")] = None,
) -> None:
    """Encode a set and save it as NAME.npy or NAME.hdf5."""
    local_path(out).mkdir(parents=True, exist_ok=True)
    try:
        rows = build(name, source, limit)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    typer.echo(f"Wrote {save(rows, name, out)}: {rows.shape[0]:,} x {rows.shape[1]}")


if __name__ == "__main__":
    typer.run(main)
