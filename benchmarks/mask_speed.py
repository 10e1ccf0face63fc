"""The time to compute, fold and apply a mask, and to encode texts beside sentence-transformers.

python -m benchmarks.mask_speed masks
python -m benchmarks.mask_speed encoder sentences.txt sentence-transformers/all-MiniLM-L6-v2
"""

from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np
import typer

from adapter.documents import read_documents
from adapter.mask import DimensionMask
from adapter.mask.overlap import Method
from benchmarks.report import describe_machine, figure, markdown_table
from benchmarks.timing import best_seconds, single_microseconds

app = typer.Typer(add_completion=False)


@app.command()
def masks() -> None:
    """Time each step on random weights and vectors."""
    rng, table = np.random.default_rng(0), []
    for inputs, outputs in (768, 512), (4096, 4096):
        W, x = rng.normal(size=(inputs, outputs)), rng.normal(size=(3000, outputs)).astype(np.float32)
        row = {"Projection": f"{inputs:,} x {outputs:,}"}
        for method in get_args(Method):
            seconds = best_seconds(partial(DimensionMask.from_weights, W, 100, method=method))
            row[f"{method}, s"] = f"{seconds:.2g}"
        mask = DimensionMask.from_weights(W, 100)
        row["fold 3,000 rows, s"] = f"{best_seconds(partial(mask.fold, x)):.2g}"
        for name, timed_mask in ("plain", mask), ("folded", mask.fold(x)):
            row[f"one query, {name}, µs"] = figure(single_microseconds(timed_mask.apply_query, x[:500, None]))
        table.append(row)
    print(f"{markdown_table(table)}\n\n{describe_machine()}")


@app.command()
def encoder(file: Path, model: str, count: int = 500) -> None:
    """Texts a second on the first `count` documents of a file, each library with its defaults."""
    from sentence_transformers import SentenceTransformer

    from adapter.encoders import TextEncoder

    texts = read_documents(file)[:count]
    encoders: dict[str, Any] = {
        "TextEncoder": TextEncoder(model, progress=False),
        "sentence-transformers": SentenceTransformer(model),
    }
    speeds = {name: figure(len(texts) / best_seconds(partial(e.encode, texts))) for name, e in encoders.items()}
    print(markdown_table([{"Texts a second": model} | speeds]))
    print(f"\n{describe_machine(['torch', 'transformers', 'sentence-transformers'])}")


if __name__ == "__main__":
    app()
