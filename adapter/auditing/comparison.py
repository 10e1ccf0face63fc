"""Search an index both as it is set and exactly, and compare the answers."""

from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from adapter.auditing.report import AuditReport
from adapter.index.settings import effort_of_call
from adapter.limits import MAX_K
from adapter.lsh.protocol import Effort
from adapter.validation import as_vectors, whole_number
from adapter.vectors.metrics import Metric, flipped

Result = tuple[np.ndarray, np.ndarray]  # FAISS's `D` and `I`


def audit(index: Any, xq: Any, k: int = 10, *, recall: float | None = None) -> AuditReport:
    """Compare `index.search(xq, k, recall=recall)` with an exact search of the vectors that the index stores.

    A result that ties with the `k`th true neighbour counts as found. The index must not change meanwhile.
    """
    return audit_settings(index, xq, k, [recall])[0]


def audit_settings(index: Any, xq: Any, k: int, settings: Sequence[float | None]) -> list[AuditReport]:
    """An `audit` for each value of `recall` in `settings`, all against one exact search."""
    if not hasattr(index, "_search_exactly"):
        raise TypeError(f"index must be an lsh-adapter index (see from_faiss), got {type(index).__name__}")
    k, names = whole_number(k, "k", 1, MAX_K), [_described(index, recall) for recall in settings]
    if not len(xq := np.require(as_vectors(xq, index.d, "xq"), requirements="W")):
        raise ValueError("an audit needs at least one query")
    width = max(min(k, index.ntotal), 1)
    truth, exact_seconds = _timed(partial(index._search_exactly, k=width), xq, xq[:1])
    reports = []
    for name, recall in zip(names, settings, strict=True):
        # Any one query may need a kernel that the others do not, so all of them are used to warm up.
        found, seconds = _timed(partial(index.search, k=width, recall=recall), xq, xq)
        reports.append(AuditReport(name, k, _recalls(found, truth, Metric(index.metric_type)), seconds, exact_seconds))
    return reports


def _described(index: Any, recall: float | None) -> str:
    """The setting that a search with this `recall` uses."""
    asked, n_probes = effort_of_call(recall, Effort(index.recall, index.n_probes))
    if n_probes:
        return f"n_probes={n_probes}"
    return "textbook" if index._is_textbook else f"recall={asked:g}"


def _timed(search: Callable[[np.ndarray], Result], xq: np.ndarray, warm_up: np.ndarray) -> tuple[Result, float]:
    """The result for `xq` and its time, once `warm_up` has compiled the kernels and read any mapped pages."""
    search(warm_up)
    began = perf_counter()
    return search(xq), perf_counter() - began


def _recalls(found: Result, truth: Result, metric: Metric) -> np.ndarray:
    """For each query, the share of the results that score at least as well as its last true neighbour.

    Both searches give a pair the same score, to the bit. So scores can be compared where ids, which may repeat, cannot.
    """
    (scores, ids), (true_scores, true_ids) = found, truth
    good = (flipped(metric, scores) >= flipped(metric, true_scores[:, -1:])) & (ids != -1)
    return (good | (true_ids == -1)).mean(axis=1)  # an empty index has nothing to miss
