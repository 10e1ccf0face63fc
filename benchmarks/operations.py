"""Time each operation of FAISS's interface beside the FAISS flat index, on one thread."""

import copy
import os
import pickle
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, cycle
from pathlib import Path
from typing import Annotated, Any

import faiss
import numpy as np
import typer

import adapter
from benchmarks.options import SetFile, open_set, parse_names
from benchmarks.report import describe_machine, figure, markdown_table
from benchmarks.timing import best_seconds, timed, use_threads

K = 10
BATCH = 400  # enough for FAISS to use BLAS
SHARES = (0.001, 0.03, 0.1, 0.3, 1)  # of the rows, that a filter allows
RANGE_SHARES = (0.0001, 0.01, 0.1)  # of the pairs, that pass a range search
_ENOUGH = 0.01  # seconds: quicker calls are timed in a loop
_LONG = 1.0  # ... and slower ones only once

Call = Callable[[Any], object]  # takes the index
Cases = Iterator[tuple[str, Call]]


def _params(selector: Any) -> Any:
    return faiss.SearchParameters(sel=selector)  # type: ignore[call-arg]


def searches(index: Any, xq: np.ndarray) -> Cases:
    each = cycle(xq[:, None])
    yield "`search`, 1 query", lambda index: index.search(next(each), K)
    yield f"`search`, {BATCH} queries", lambda index: index.search(xq, K)
    yield "`assign`, 1 query", lambda index: index.assign(next(each), 1)
    yield "`search_and_reconstruct`, 1 query", lambda index: index.search_and_reconstruct(next(each), K)


def range_searches(index: Any, xq: np.ndarray) -> Cases:
    each, sample = cycle(xq[:, None]), index.reconstruct_n(0, min(index.ntotal, 10_000))
    l2 = index.metric_type == faiss.METRIC_L2
    scores = faiss.pairwise_distances(xq, sample) if l2 else xq @ sample.T
    for share in RANGE_SHARES:
        radius = float(np.quantile(scores, share if l2 else 1 - share))
        name = f"`range_search`, {share * 100:g}% hit"
        yield f"{name}, 1 query", lambda index, r=radius: index.range_search(next(each), r)  # type: ignore[misc]
        yield f"{name}, {BATCH} queries", lambda index, r=radius: index.range_search(xq, r)  # type: ignore[misc]
    radius = float(np.quantile(scores, 0.001 if l2 else 0.999))
    for share in SHARES[::2]:
        params = _params(selectors(index.ntotal, share)["Bitmap"]())
        name = f"`range_search`, 0.1% hit, `Bitmap` of {share * 100:g}%, 1 query"
        yield name, lambda index, p=params: index.range_search(next(each), radius, params=p)  # type: ignore[misc]


def selectors(n: int, share: float) -> dict[str, Callable[[], Any]]:
    """Makers of each kind of selector for a share of `n` ids."""
    flags = np.random.default_rng(0).permutation(n) < share * n
    ids, bitmap = np.flatnonzero(flags), np.packbits(flags, bitorder="little")
    return {
        "Range": lambda: faiss.IDSelectorRange(0, len(ids)),
        "Array": lambda: faiss.IDSelectorArray(ids),
        "Bitmap": lambda: faiss.IDSelectorBitmap(bitmap),  # type: ignore[arg-type, call-arg]
        "Batch": lambda: faiss.IDSelectorBatch(ids),
        "Not(Batch)": lambda: faiss.IDSelectorNot(faiss.IDSelectorBatch(np.flatnonzero(~flags))),
    }


def filtered_searches(index: Any, xq: np.ndarray) -> Cases:
    each = cycle(xq[:, None])
    for share in SHARES:
        makers = selectors(index.ntotal, share)
        for kind, make in makers.items():
            params, name = _params(make()), f"`{kind}` of {share * 100:g}%"
            yield f"{name}, 1 query", lambda index, p=params: index.search(next(each), K, params=p)  # type: ignore[misc]
            if kind == "Bitmap":
                yield f"{name}, 16 queries", lambda index, p=params: index.search(xq[:16], K, params=p)  # type: ignore[misc]
        yield (
            f"new `Batch` of {share * 100:g}%, 1 query",
            lambda index, make=makers["Batch"]: index.search(  # type: ignore[misc]
                next(each), K, params=_params(make())
            ),
        )


def reconstructions(index: Any, xq: np.ndarray) -> Cases:
    ids = np.random.default_rng(0).choice(index.ntotal, 1000)
    each = cycle(ids.tolist())
    yield "`reconstruct`", lambda index: index.reconstruct(next(each))
    yield "`reconstruct_batch`, 1,000 ids", lambda index: index.reconstruct_batch(ids)
    yield "`reconstruct_n`, all", lambda index: index.reconstruct_n(0, index.ntotal)


def _library(index: Any) -> Any:
    return faiss if isinstance(index, faiss.Index) else adapter


def files(index: Any, xq: np.ndarray) -> Cases:
    with tempfile.TemporaryDirectory() as folder:

        def path(index: Any) -> str:
            return str(Path(folder, _library(index).__name__))

        def save(index: Any) -> None:
            _library(index).write_index(index, path(index))
            with Path(path(index)).open("rb+") as file:
                os.fsync(file.fileno())

        yield "`write_index`, with `fsync`", save
        yield "`read_index`", lambda index: _library(index).read_index(path(index))
        yield ("`read_index`, mapped", lambda index: _library(index).read_index(path(index), faiss.IO_FLAG_MMAP_IFC))


def copies(index: Any, xq: np.ndarray) -> Cases:
    yield "`clone_index`", lambda index: _library(index).clone_index(index)
    yield "`deepcopy`", copy.deepcopy
    yield "pickle and unpickle", lambda index: pickle.loads(pickle.dumps(index))


def seconds_a_call(call: Callable[[], object]) -> float:
    if (first := timed(call)[1]) > _LONG:
        return first
    loops = max(int(_ENOUGH / timed(call)[1]), 1)
    return best_seconds(lambda: [call() is None for _ in range(loops)]) / loops


def seconds_with_files(call: Callable[[], object]) -> float:
    """However slow, because the first few calls pay for growing the page cache."""
    return min(timed(call)[1] for _ in range(8))


def time_changes(index: Any, base: np.ndarray, xq: np.ndarray) -> dict[str, float]:
    """Seconds for each change, in turn, to an empty index. Means include the upkeep that falls due."""
    other, each, places = copy.deepcopy(index), cycle(xq[:, None]), count(len(base) // 2, -1)
    other.add(xq)

    def mean(call: Callable[[], object], calls: int) -> float:
        return timed(lambda: [call() for _ in range(calls)])[1] / calls

    return {
        "`train`": mean(lambda: index.train(base), 1),
        "`add`, all rows": mean(lambda: index.add(base), 1),
        "`add`, 1 row, mean of 2,000": mean(lambda: index.add(next(each)), 2000),
        "`remove_ids`, 1 id": mean(lambda: index.remove_ids(np.array([next(places)])), 10),
        "`remove_ids`, 1%": mean(lambda: index.remove_ids(np.arange(0, len(base), 100)), 1),
        f"`merge_from`, {BATCH} rows": mean(lambda: index.merge_from(other), 1),
        "`reset`": mean(index.reset, 1),
    }


GROUPS = {
    "search": searches,
    "range": range_searches,
    "filter": filtered_searches,
    "reconstruct": reconstructions,
    "files": files,
    "copies": copies,
}
ALL = ",".join([*GROUPS, "changes"])


def measure(base: np.ndarray, xq: np.ndarray, metric: int, groups: list[str]) -> Iterator[tuple[str, float, float]]:
    """Each operation, and its seconds in FAISS and here."""
    flat = faiss.IndexFlatL2 if metric == faiss.METRIC_L2 else faiss.IndexFlatIP
    both = flat(base.shape[1]), adapter.IndexHyperplaneLSH(base.shape[1], metric)
    if "changes" in groups:
        time_changes(copy.deepcopy(both[1]), base[:5000], xq)  # loads the kernels
        theirs, ours = (time_changes(index, base, xq) for index in both)
        yield from ((name, theirs[name], ours[name]) for name in ours)
    for group in (group for group in groups if group in GROUPS):
        for index in both:
            index.add(base[index.ntotal :])
        seconds = seconds_with_files if group == "files" else seconds_a_call
        for name, call in GROUPS[group](both[0], xq):
            yield name, seconds(partial(call, both[0])), seconds(partial(call, both[1]))


def main(
    file: SetFile,
    rows: Annotated[int, typer.Option(min=100, help="How many of the set's rows to store")] = 10_000,
    only: Annotated[str, typer.Option(help="Groups of operations")] = ALL,
) -> None:
    """Print microseconds a call, and how many times faster than FAISS that is."""
    groups, data = parse_names(only, ALL.split(",")), open_set(file, BATCH)
    use_threads(1)
    table = [
        {"Operation": name, "FAISS": figure(a * 1e6), "ours": figure(b * 1e6), "speed-up": figure(a / b)}
        for name, a, b in measure(data.base[:rows], data.queries, data.metric, groups)
    ]
    print(f"{data.name}: {len(data.base[:rows]):,} x {data.d}. {describe_machine()}\n\n{markdown_table(table)}")


if __name__ == "__main__":
    typer.run(main)
