"""What the stores for LangChain and LlamaIndex share."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from adapter.collection.collection import Collection
from adapter.vectors.metrics import METRIC_L2


def open_for_store(
    path: str | os.PathLike[str], options: dict[str, Any], width: Callable[[], int | None]
) -> Collection:
    """The collection in `path`. A new one has `width()` unless `d` is given, and ranks by cosine unless `metric` is."""
    with suppress(FileNotFoundError):
        Collection(path).close()
        return Collection(path, **options)
    options = {"normalize": options.get("metric") is None, **options, "d": options.get("d") or width()}
    return Collection(path, **options)


def similarity(collection: Collection, score: float) -> float:
    """A score as both libraries compare it with thresholds: higher is better."""
    return 1 / (1 + score) if collection.metric_type == METRIC_L2 else score
