"""`Collection`: what users call."""

import json
import os
import sqlite3
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from adapter.collection import tables
from adapter.collection.cache import IndexCache
from adapter.collection.conditions import Condition, Source
from adapter.collection.database import begin_reading
from adapter.collection.settings import open_database
from adapter.collection.values import as_list, as_metadata, as_string_ids, as_text
from adapter.collection.where import parse
from adapter.files import local_path
from adapter.limits import MAX_DOCUMENT, MAX_K
from adapter.mask import DimensionMask
from adapter.validation import as_array, as_rows, whole_number


class Record(NamedTuple):
    """What was stored under an id."""

    id: str
    vector: np.ndarray
    document: str | None
    metadata: dict[str, Any]


class Hit(NamedTuple):
    """A record that a search found. Its score is the index's: an inner product, or a squared distance."""

    id: str
    score: float
    document: str | None
    metadata: dict[str, Any]
    vector: np.ndarray | None  # with `vectors=True`


class Collection:
    """Vectors with string ids, documents and metadata, in a folder that threads and processes can share.

    A call that returns is durable, a batch is all or nothing, and a search sees every change that was acknowledged
    before it began.

    Args:
        path: A folder on a local disk.
        d: The width of the vectors. With `d` or `mask`, a collection that does not exist is created.
        metric: `METRIC_INNER_PRODUCT`, the default, or `METRIC_L2` for squared distances.
        mask: A `DimensionMask`, as for `IndexMaskedLSH`.
        options: Those of the index, such as `normalize=True`. All must agree with an existing collection's, but for
            `recall` and `n_probes`, which then hold for this object alone.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        d: int | None = None,
        metric: int | None = None,
        *,
        mask: DimensionMask | None = None,
        **options: Any,
    ) -> None:
        named = {"d": d, "metric": metric, "mask": mask}
        self._given: dict[str, Any] = {name: value for name, value in named.items() if value is not None} | options
        self._path = local_path(path).resolve()  # the working folder may change, or a link
        self._database, self._empty = open_database(self._path, self._given)
        self._cache, self._has_written = IndexCache(self._path, self._empty), False

    @property
    def path(self) -> Path:
        """The folder."""
        return self._path

    @property
    def d(self) -> int:
        """The width of the vectors."""
        return self._empty.d

    @property
    def metric_type(self) -> int:
        """`METRIC_INNER_PRODUCT` or `METRIC_L2`."""
        return self._empty.metric_type

    @property
    def normalize(self) -> bool:
        """Whether vectors and queries are scaled to unit length for searching."""
        return self._empty.normalize

    def upsert(self, ids: Any, vectors: Any, documents: Any = None, metadata: Any = None) -> None:
        """Store a record under each id, in place of all that it held. Of a repeated id, the last is kept.

        Args:
            ids: n strings.
            vectors: Anything that converts to float32 of shape (n, d).
            documents: n strings, or None for any of them.
            metadata: n dictionaries of JSON values, or None for any of them.
        """
        x = as_array(vectors, "vectors")
        x = as_rows(x.reshape(0, self.d) if x.shape == (0,) else x, self.d, "vectors")
        self._empty.train(x)  # refuses whatever the index would, before it is stored
        x, ids = x.astype(tables.VECTOR, copy=False), as_string_ids(ids, n := len(x))
        documents = [None] * n if documents is None else as_list(documents, "documents", n)
        metadata = [None] * n if metadata is None else as_list(metadata, "metadata", n)
        records = {
            id: tables.NewRecord(
                id,
                x[place],
                None if document is None else as_text(document, f"documents[{place}]", MAX_DOCUMENT),
                *as_metadata(values, f"metadata[{place}]"),
            )
            for place, (id, document, values) in enumerate(zip(ids, documents, metadata, strict=True))
        }
        with self._database.writing() as db:
            tables.change(db, tables.rows_of(db, list(records)), list(records.values()))
        self._has_written = True

    def search(
        self,
        x: Any,
        k: int,
        *,
        where: dict[str, Any] | None = None,
        ids: Any = None,
        recall: float | None = None,
        vectors: bool = False,
    ) -> list[list[Hit]]:
        """For each query, its `k` best records, best first. There are fewer only if fewer can be found.

        Args:
            x: Queries of shape (n, d), or one vector.
            k: The number of hits.
            where: A filter on the metadata, which applies before the search.
            ids: Search only the records with these ids.
            recall: Takes the place of the collection's, for this call.
            vectors: Give each hit its stored vector.
        """
        xq, k, picked = as_rows(x, self.d), whole_number(k, "k", 1, MAX_K), _Picked.of(ids, where)
        with self._database.reading() as db:
            index, change, listings = self._cache.begin(db)
            allowed = picked.rows(Source(db, change, lambda: index.ids, listings))
            k = min(k, max(index.ntotal if allowed is None else len(allowed), 1))
            scores, rows = index.search(xq, k, allowed=allowed, recall=recall)
            wanted = list({*rows.ravel().tolist()} - {-1})
            records = {record[0]: record for record in tables.records_of(db, wanted)}
            stored = tables.vectors_of(db, wanted) if vectors else {}
        self._cache.save_if_due()

        def hit(row: int, score: float) -> Hit:
            _, id, document, metadata = records[row]
            return Hit(id, score, document, json.loads(metadata), stored.get(row))

        return [
            [hit(row, score) for row, score in zip(its_rows, its_scores, strict=True) if row >= 0]
            for its_rows, its_scores in zip(rows.tolist(), scores.tolist(), strict=True)
        ]

    def get(self, ids: Any = None, *, where: dict[str, Any] | None = None) -> list[Record]:
        """The records that have one of `ids` and match `where`: in the order of `ids`, or else that of storing.

        Unknown ids are left out. With neither argument, it gives every record.
        """
        picked = _Picked.of(ids, where)
        with self._database.reading() as db:
            wanted = picked.stored_rows(begin_reading(db)).tolist()
            vectors = tables.vectors_of(db, wanted)
            found = {
                id: Record(id, vectors[row], document, json.loads(metadata))
                for row, id, document, metadata in tables.records_of(db, wanted)
            }
        return [found[id] for id in (found if picked.ids is None else picked.ids) if id in found]

    def delete(self, ids: Any = None, *, where: dict[str, Any] | None = None) -> int:
        """Delete the records that have one of `ids` and match `where`, and return how many."""
        if (picked := _Picked.of(ids, where)) == (None, None):
            raise ValueError("delete needs ids or a filter with a condition in it; clear() deletes every record")
        return self._delete(picked)

    def clear(self) -> int:
        """Delete every record, and return how many."""
        return self._delete(_Picked(None, None))

    def _delete(self, picked: "_Picked") -> int:
        with self._database.writing() as db:
            tables.change(db, rows := picked.stored_rows(db))
        self._has_written = True
        return len(rows)

    def __len__(self) -> int:
        with self._database.reading() as db:
            return tables.latest_change(begin_reading(db)).n_rows

    def __contains__(self, id: str) -> bool:
        ids = as_string_ids([id])
        with self._database.reading() as db:
            return len(tables.rows_of(begin_reading(db), ids)) > 0

    def close(self) -> None:
        """Free the memory and the files. After many changes, first save the index, so that the next opening is quick.

        No record depends on this call.
        """
        has_written, self._has_written = self._has_written, False
        try:
            if has_written:
                with self._database.reading() as db:
                    if self._cache.needs_saving(begin_reading(db)):
                        db.rollback()
                        self._cache.begin(db)
                self._cache.save_if_due()
        finally:
            self._database.close()
            self._cache = IndexCache(self._path, self._empty)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._has_written &= kind is None  # an error, or Ctrl-C, should not wait for a build
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle, or a copy, opens the same folder. It never creates one."""
        options = {name: value for name, value in self._given.items() if name not in ("d", "mask")}
        return partial(Collection, self._path, **options), ()

    def __repr__(self) -> str:
        return f"<Collection {str(self._path)!r} d={self.d}>"


class _Picked(NamedTuple):
    """The checked `ids` and `where` of a call."""

    ids: list[str] | None
    condition: Condition | None

    @classmethod
    def of(cls, ids: Any, where: Any) -> Self:
        return cls(None if ids is None else as_string_ids(ids), parse(where))

    def rows(self, source: Source) -> np.ndarray | None:
        """The rows that both pick, or None if neither was given."""
        rows = None if self.ids is None else tables.rows_of(source.db, self.ids)
        return rows if self.condition is None else self.condition.rows(source, rows)

    def stored_rows(self, db: sqlite3.Connection) -> np.ndarray:
        """Those rows, or else all, from the database alone: each once, ascending."""
        source = Source(db, tables.latest_change(db), cache(partial(tables.all_rows, db)), None)
        rows = self.rows(source)
        return np.unique(source.all_rows() if rows is None else rows)
