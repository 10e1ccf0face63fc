"""`ShardedIndex`: the driver's side. It checks input, asks every shard, and merges the answers."""

import itertools
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, Self

import numpy as np
import ray

from adapter.distributed.actors import Actors
from adapter.distributed.filters import Filters
from adapter.distributed.folder import Save, saving
from adapter.distributed.locations import located
from adapter.distributed.shard import Version
from adapter.distributed.sources import Piece, array_rounds, assigned, dataset_rounds, file_pieces, size
from adapter.index.base import Index
from adapter.index.settings import effort_of_call
from adapter.integrations.index_io import clone_index
from adapter.limits import MAX_K
from adapter.lsh.protocol import Effort
from adapter.validation import (
    as_ids,
    as_new_ids,
    as_output,
    as_radius,
    as_reconstructed,
    as_rows,
    check_id_kind,
    check_total,
    like,
    whole_number,
)
from adapter.vectors.metrics import Metric, flipped

MAX_SHARDS = 4096
_INLINE_BYTES = 100_000  # Ray sends less within a call, and would store more once for each shard


def _setting(name: str) -> Any:
    """An attribute that is read from, and set on, the empty index."""
    return property(
        lambda self: getattr(self._empty, name),
        lambda self, value: setattr(self._empty, name, value),
        doc=getattr(Index, name).__doc__,
    )


class ShardedIndex:
    """One index whose vectors are spread over `n_shards` Ray actors, each with a copy of `empty_index`.

    The methods are those of a single index, with its errors and, at `recall=1`, its results. A change that
    fails changes no shard. Without all its shards, a call raises `ShardLostError`. Threads take turns.
    """

    __slots__ = ("__weakref__", "_actors", "_empty", "_filters", "_lock", "_numbers", "_version")

    d, metric_type, is_trained, normalize = map(_setting, ("d", "metric_type", "is_trained", "normalize"))
    recall, n_probes, nprobe = map(_setting, ("recall", "n_probes", "nprobe"))
    metadata, verbose, _is_textbook = map(_setting, ("metadata", "verbose", "_is_textbook"))

    def __init__(self, empty_index: Index, n_shards: int) -> None:
        if not isinstance(empty_index, Index):
            raise TypeError(
                f"empty_index must be an lsh-adapter index (see from_faiss), got {type(empty_index).__name__}"
            )
        if empty_index.ntotal:
            raise ValueError(f"empty_index must be empty, and holds {empty_index.ntotal:,} vectors")
        n_shards = whole_number(n_shards, "n_shards", 1, MAX_SHARDS)
        self._empty: Index = clone_index(empty_index)
        self._lock, self._numbers, self._filters = threading.Lock(), itertools.count(), Filters(n_shards)
        self._version = Version(next(self._numbers), [0] * n_shards)
        self._actors = Actors(self._empty, n_shards)

    @property
    def ntotal(self) -> int:
        """The number of vectors that have been added and not removed."""
        return sum(self._version.counts)

    @property
    def shard_sizes(self) -> list[int]:
        """The number of vectors in each shard."""
        return list(self._version.counts)

    @property
    def nbytes(self) -> int:
        """The size of all the shards' vectors, ids, positions, tables and sketches."""
        with self._lock:
            return sum(self._actors.ask("nbytes", self._version))

    def train(self, x: Any) -> None:
        """Check `x`, and nothing more: the index fits itself to the vectors that are added."""
        self._empty.train(x)

    @contextmanager
    def _changing(self) -> Iterator[tuple[Version, int]]:
        """Yield the version and a number for a draft. Assigning `_version` is what makes the change."""
        with self._lock:
            try:
                yield self._version, next(self._numbers)
            finally:
                self._actors.keep(self._version)

    def _add(self, rounds: Iterable[list[Piece]], n: int | None, labelled: bool) -> None:
        """Send the shards one round of pieces after another: `n` rows in all, if that is known."""
        labelled = labelled or self._empty.stable_ids  # a row without an id takes its position
        with self._changing() as (version, draft):
            counts, before = list(version.counts), self.ntotal
            if before:
                check_id_kind(version.labelled, labelled)
            for pieces in itertools.chain(rounds, [[]] if n is None else []):
                assignments, last = assigned(pieces, counts), sum(counts) - before == n if n else not pieces
                check_total(share := -(-max(sum(counts), before + (n or 0)) // len(counts)))
                self._actors.ask("add", version, draft, share, last, each=assignments)
            if sum(counts) > before:
                self._version = Version(draft, counts, labelled)

    def add(self, x: Any) -> None:
        """Store the vectors `x`. Their ids are their positions."""
        self.train(x := as_rows(x, self.d))
        self._add(array_rounds(x, None), len(x), False)

    def add_with_ids(self, x: Any, ids: Any) -> None:
        """Store the vectors `x` under `ids`: (n,) int64, any but -1."""
        self.train(x := as_rows(x, self.d))
        self._add(array_rounds(x, as_new_ids(ids, len(x))), len(x), True)

    def add_files(self, paths: Any, column: str = "vector", id_column: str | None = None) -> None:
        """Have the shards read `.npy` and Parquet files, by paths or URLs that every node must see, as one `add`.

        In a Parquet file `column` holds lists of numbers. With `id_column` this is an `add_with_ids`.
        """
        pieces = file_pieces(paths, [column] if id_column is None else [column, id_column], self.d)
        self._add([pieces], size(pieces), id_column is not None)

    def add_dataset(self, dataset: Any, column: str = "vector", id_column: str | None = None) -> None:
        """Stream a Ray Dataset to the shards, in its order, as one `add`. Columns are as in `add_files`."""
        columns = [column] if id_column is None else [column, id_column]
        self._add(dataset_rounds(dataset, columns, self.d, len(self.shard_sizes)), None, id_column is not None)

    def _ids_of(self, shard: int) -> np.ndarray:
        return self._actors.ask_some("ids", self._version, {shard: ()})[0]

    def _query(
        self, method: str, xq: np.ndarray, limit: float, params: Any, allowed: Any, recall: float | None
    ) -> Iterator[Any]:
        """Each part of the answer, as a tuple with an array from each shard."""
        effort = effort_of_call(recall, Effort(self.recall, self.n_probes))
        with self._lock:
            filters = self._filters.of_search(params, allowed, self._version.number, self._ids_of)
            sent = ray.put(xq) if xq.nbytes > _INLINE_BYTES and self._actors.handles else xq
            answers = self._actors.ask(method, self._version, sent, limit, effort, each=filters)
        return zip(*answers, strict=True)

    def search(
        self,
        x: Any,
        k: int,
        D: Any = None,
        I: Any = None,
        *,
        params: Any = None,
        allowed: Any = None,
        recall: float | None = None,
    ) -> tuple[Any, Any]:
        """The `k` best vectors for each query, as `D` and `I`. Filters and `recall` are as in a single index."""
        scores, ids = self._best("search", x, k, params, allowed, recall)
        return as_output(x, D=(scores, D), I=(ids, I))

    def _search_exactly(self, x: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The true neighbours, for `audit`."""
        return self._best("search_exactly", x, k, None, None, None)

    def _best(
        self, method: str, x: Any, k: int, params: Any, allowed: Any, recall: float | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The scores and ids of the best `k` among all the shards' answers."""
        xq, k = as_rows(x, self.d), whole_number(k, "k", 1, MAX_K)
        scores, positions, ids = map(np.hstack, self._query(method, xq, k, params, allowed, recall))
        best = np.lexsort((positions, -flipped(Metric(self.metric_type), scores)))[:, :k]
        return np.take_along_axis(scores, best, 1), np.take_along_axis(ids, best, 1)

    def range_search(
        self, x: Any, thresh: float, *, params: Any = None, allowed: Any = None, recall: float | None = None
    ) -> tuple[Any, Any, Any]:
        """The vectors that score strictly better than `thresh`, as FAISS's `lims`, `D` and `I`."""
        xq = as_rows(x, self.d)
        parts = self._query("range_search", xq, as_radius(thresh), params, allowed, recall)
        queries, scores, positions, ids = map(np.concatenate, parts)
        order = np.lexsort((positions, queries))
        lims = queries[order].searchsorted(np.arange(len(xq) + 1)).astype(np.uint64)
        return like(x, lims), like(x, scores[order]), like(x, ids[order])

    def reconstruct_batch(self, key: Any, x: Any = None) -> Any:
        """The stored vectors with the ids `key`: float32 (n, d). Of a repeated id, the last added."""
        ids = as_ids(key, "key")
        with self._lock:
            answers = self._actors.ask("reconstruct", self._version, ids)
        last, found = (np.max([places for places, _ in answers], axis=0), np.empty((len(ids), self.d), np.float32))
        if len(ids) and last.min() < 0:
            raise RuntimeError(f"key {ids[last.argmin()]} not found among the {self.ntotal:,} vectors")
        for places, some in answers:
            found[places == last] = some[(places == last)[places >= 0]]
        return as_output(key, x=(found, x))[0]

    def reconstruct(self, key: Any, x: Any = None) -> Any:
        """The stored vector with the id `key`: float32 (d,)."""
        if len(ids := as_ids(key, "key")) != 1:
            raise ValueError(f"key must be one id, got {len(ids)}; use reconstruct_batch")
        return as_reconstructed(key, self.reconstruct_batch(ids)[0], x)

    def remove_ids(self, x: Any) -> int:
        """Remove the vectors that an array of ids or a `faiss.IDSelector` picks, and return how many."""
        with self._changing() as (version, draft):
            filters = self._filters.of_selector(x, version.number, self._ids_of)
            picked = self._actors.ask("select", version, each=filters)
            if len(removed := np.sort(np.concatenate(picked))):
                self._actors.ask("remove", version, draft, ray.put(removed), each=filters)
                counts = [count - len(gone) for count, gone in zip(version.counts, picked, strict=True)]
                self._version = Version(draft, counts, version.labelled)
        return len(removed)

    def reset(self) -> None:
        """Remove every vector, those of lost shards too."""
        with self._changing() as (version, draft):
            self._version = Version(draft, [0] * len(version.counts))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Replace, atomically, the index in `folder`: a path or a URL that every node must see.

        Until the next change, a shard that is lost reads itself back from there.
        """
        with self._lock:
            version, empty = self._version, clone_index(self._empty)
            with saving(located(folder), version.counts, version.labelled) as save:
                save.write_empty(empty)
                self._actors.ask("save", version, save, Effort(empty.recall, empty.n_probes))
            self._version = version._replace(save=save)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """Have new shards read what `save` wrote. A missing or damaged file is an `IndexFileError`."""
        save = Save.read(located(folder))
        index = cls(save.read_empty(), len(save.counts))
        index._version = Version(next(index._numbers), save.counts, save.labelled, save)
        try:
            index._actors.ask("load", index._version)
        except BaseException:
            index.close()
            raise
        return index

    def close(self) -> None:
        """End the actors, and with them whatever is not saved."""
        self._actors.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a ShardedIndex cannot be pickled or copied: use save and load")

    def __repr__(self) -> str:
        return f"<ShardedIndex d={self.d} ntotal={self.ntotal} shards={len(self.shard_sizes)}>"
