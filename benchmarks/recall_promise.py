"""Recall asked against recall reached, on the sets given and on harder cases made from them."""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import faiss
import numpy as np

import adapter
from benchmarks.datasets import VectorSet, load_set
from benchmarks.oracle import Oracle
from benchmarks.promise import KS, RECALLS, promised
from benchmarks.report import describe_machine, figure, markdown_table
from benchmarks.timing import batch_microseconds, best_seconds, timed, use_threads

ROWS = 30_000  # in a case that is made up


class Case(NamedTuple):
    name: str
    data: VectorSet
    make: Callable[..., Any] | None = None  # from a metric; by default the unmasked index
    first: int = 0  # rows in the first add,
    step: int = 0  # and in each later one; 0 for all the rest


def as_l2(data: VectorSet) -> VectorSet:
    return replace(data, metric=faiss.METRIC_L2)


def given_cases(data: VectorSet, projection: np.ndarray | None) -> Iterator[Case]:
    yield Case(data.name, data)
    yield Case(f"{data.name}, L2", as_l2(data))
    for drop in (100, 256) if projection is not None and projection.shape[1] == data.d else ():
        make = partial(adapter.IndexMaskedLSH, adapter.DimensionMask.from_weights(projection, drop))
        yield Case(f"{data.name}, drop {drop}", data, make)
        yield Case(f"{data.name}, drop {drop}, L2", as_l2(data), make)


def made_cases(data: VectorSet, other: VectorSet) -> Iterator[Case]:
    """`other` comes from another model of the same width."""
    rng, xb, xq = np.random.default_rng(0), data.base[:ROWS], data.queries

    def both_metrics(name: str, base: np.ndarray, queries: np.ndarray, **how: Any) -> Iterator[Case]:
        made = VectorSet(name, base.astype(np.float32), queries.astype(np.float32))
        yield Case(name, made, **how)
        yield Case(f"{name}, L2", as_l2(made), **how)

    def lengths(x: np.ndarray) -> np.ndarray:
        return x * 10 ** rng.uniform(-1, 1, (len(x), 1))

    yield from both_metrics("norms from 0.1 to 10", lengths(xb), lengths(xq))
    yield from both_metrics("all positive", np.abs(xb), np.abs(xq))
    yield from both_metrics("half the rows one vector", rng.permutation(np.vstack([xb[:20_000], xb[[0] * 20_000]])), xq)
    yield from both_metrics("every row ten times", rng.permutation(xb[:3_000].repeat(10, axis=0)), xq)
    yield from both_metrics("Gaussian noise", rng.standard_normal(xb.shape), rng.standard_normal(xq.shape))
    for scale in 1e-15, 1e15:
        yield from both_metrics(f"scaled by {scale:g}", xb * scale, xq * scale)
    for step in 1, 1_000:
        yield Case(f"adds of {step:,}", replace(data, base=xb), first=1, step=step)
    yield Case("adds of 1,000, just before a refit", replace(data, base=xb), first=20_100, step=1_000)
    # A topic is the rows that score highest along some row's direction.
    order = np.argsort(-data.base @ data.base[0])
    topic = data.base[rng.permutation(order[: len(order) // 8])]
    rest = data.base[rng.permutation(order[len(order) // 4 :])[:ROWS]]
    for share in 0.03, 0.1, 0.3:
        later = int(share * len(rest))
        for name, rows, queries in (("topic", topic[1_000:], topic[:1_000]), ("model", other.base, other.queries)):
            made = np.vstack([rest, rows[:later]])
            yield from both_metrics(f"{share:.0%} more from another {name}", made, queries, first=len(rest), step=100)


def built(case: Case) -> Any:
    base = case.data.base
    index = (case.make or partial(adapter.IndexHyperplaneLSH, case.data.d))(case.data.metric)
    for part in np.split(base, range(case.first, len(base), case.step) if case.step else []):
        index.add(part)
    return index


def flat(data: VectorSet) -> faiss.IndexFlat:
    index = faiss.IndexFlat(data.d, data.metric)
    index.add(data.base)
    return index


def promise_row(case: Case) -> dict[str, str]:
    index, oracle, xq = built(case), Oracle(case.data, max(KS)), case.data.queries
    row, times = {"Case": case.name}, []
    for recall in RECALLS:
        index.recall = recall
        reached = [oracle.recall(index.search(xq, k)[1]) for k in KS]
        row[f"Asked {recall}"] = " ".join(f"{r:.3f}" if r >= promised(recall) else f"**{r:.3f}**" for r in reached)
        times.append(figure(best_seconds(partial(index.search, xq, 10), 2) / len(xq) * 1e6))
    exact = timed(partial(flat(case.data).search, xq, 10))[1] / len(xq) * 1e6
    return row | {"µs": " / ".join(times), "Flat, µs": figure(exact)}


def overshoot_row(data: VectorSet) -> dict[str, str]:
    """The time when 0.95 is asked, beside that of the lowest setting that reaches 0.95."""
    index, oracle, low, high = built(Case("", data)), Oracle(data, 10), 0.0, 1.0

    def reached(recall: float) -> float:
        return oracle.recall(index.search(data.queries, 10, recall=recall)[1])

    while high - low > 0.002:
        middle = (low + high) / 2
        low, high = (low, middle) if reached(middle) >= 0.95 else (middle, high)
    asked, enough = (batch_microseconds(partial(index.search, k=10, recall=r), data.queries) for r in (0.95, high))
    return {"Set": data.name, "Reached": f"{reached(0.95):.3f}", "Time over what 0.95 needs": f"{asked / enough:.2f}"}


def restricted_row(data: VectorSet) -> dict[str, str]:
    """Filters that allow 30% of the rows, and a range with ten hits on average: the recall, and the relative time."""
    index, xq, n = built(Case("", data)), data.queries, len(data.base)
    sign, index.recall, row = -1 if data.metric == faiss.METRIC_L2 else 1, 0.95, {"Set": data.name}
    plain, centred = batch_microseconds(partial(index.search, k=10), xq), data.base[0] - data.base.mean(axis=0)
    orders = {
        "Random filter": np.random.default_rng(0).permutation(n),
        "One-sided filter": np.argsort(data.base @ centred),
    }
    for name, order in orders.items():
        search = partial(index.search, k=10, allowed=np.sort(order[: int(0.3 * n)]))
        recall = (sign * search(xq)[0] >= sign * search(xq, recall=1)[0][:, -1:]).mean()
        row[name] = f"{recall:.3f}, {batch_microseconds(search, xq) / plain:.1f}x"
    radius = sign * np.sort(sign * index.search(xq, 128, recall=1)[0], axis=None)[-10 * len(xq)]
    search = partial(index.range_search, thresh=radius)
    recall = len(search(xq)[1]) / max(len(search(xq, recall=1)[1]), 1)
    return row | {"Range": f"{recall:.3f}, {batch_microseconds(search, xq) / plain:.1f}x"}


def search_each(index: Any, batches: list[np.ndarray], k: int) -> None:
    for batch in batches:
        index.search(batch, k)


def fallback_rows() -> Iterator[dict[str, str]]:
    """Our time over the oracle's, at the default recall, where hashing cannot help."""
    rng = np.random.default_rng(0)
    for n, d, k in (
        (100, 384, 10),
        (2_000, 384, 10),
        (3_000, 32, 10),
        (50_000, 32, 10),
        (50_000, 384, 10),
        (50_000, 384, 1_000),
        (50_000, 384, 5_000),
    ):
        data = VectorSet("", rng.standard_normal((n, d), np.float32), rng.standard_normal((1_000, d), np.float32))
        indexes, row = (built(Case("", data)), flat(data)), {"Gaussian rows": f"{n:,} x {d}, k = {k:,}"}
        for batch in 1, 10, 100, 1_000:
            parts = np.split(data.queries, 1_000 // batch)[: max(200_000 // (n * batch), 1)]
            ours, theirs = (best_seconds(partial(search_each, index, parts, k)) for index in indexes)
            row[f"Batch of {batch:,}"] = f"{ours / theirs:.2f}"
        yield row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", type=Path, help=".npy or HDF5 files")
    parser.add_argument("--projection", type=Path, help="(inputs, outputs) .npy: also mask the sets of its width")
    parser.add_argument("--stress", nargs=2, type=Path, help="two sets of one width, from different models")
    parser.add_argument(
        "--costs", nargs="*", type=Path, default=[], help="sets to time overshoot, filters and ranges on"
    )
    parser.add_argument("--fallbacks", action="store_true", help="time the cases where hashing cannot help")
    args = parser.parse_args()
    use_threads(1)
    projection = np.load(args.projection) if args.projection else None
    rows = [promise_row(case) for path in args.sets for case in given_cases(load_set(path), projection)]
    if args.stress:
        data, other = map(load_set, args.stress)
        rows += map(promise_row, made_cases(data, other))
        grown = Case("", replace(data, base=data.base[:100_000]), first=1, step=1)
        print(f"{len(grown.data.base):,} single-row adds: {timed(partial(built, grown))[1]:.1f} s\n")
    for table in (
        rows,
        [overshoot_row(data) | restricted_row(data) for data in map(load_set, args.costs)],
        list(fallback_rows() if args.fallbacks else ()),
    ):
        if table:
            print(markdown_table(table), end="\n\n")
    print(describe_machine())


if __name__ == "__main__":
    main()
