"""FAISS's methods, written once for every index class."""

import copy
from typing import Any, Self

import numpy as np

from adapter.index.filtering import filter_for
from adapter.index.foreign import faiss_contents, is_faiss_index
from adapter.index.ids import Labels
from adapter.index.selectors import selected_rows
from adapter.index.settings import Settings, effort_of_call
from adapter.index.state import (
    State,
    appended_rows,
    fresh_state,
    loaded_state,
    maintained,
    shared_state,
    without_rows,
    without_tables,
)
from adapter.limits import MAX_K, MAX_NTOTAL
from adapter.lsh.kinds import KINDS
from adapter.lsh.protocol import NO_FILTER, Effort
from adapter.parts import require
from adapter.storage.index_files import pickled
from adapter.storage.schema import SavedIndex
from adapter.validation import (
    as_ids,
    as_new_ids,
    as_output,
    as_radius,
    as_reconstructed,
    as_rows,
    check_id_kind,
    check_total,
    check_values,
    like,
    whole_number,
)
from adapter.vectors.exact import normalise, scorable
from adapter.vectors.metrics import flipped
from adapter.vectors.ranges import gathered
from adapter.vectors.store import Store, empty_store, live_rows, vectors

_SCORE, _ID = np.dtype(np.float32), np.dtype(np.int64)


class Index(Settings):
    """What `IndexHyperplaneLSH` and `IndexMaskedLSH` share.

    Vectors are anything that converts to a float32 array of shape (n, d), or one vector. Torch tensors give
    tensors back. Searches may run in many threads, beside changes.
    """

    __slots__ = ()

    def _initialise(self, **arguments: Any) -> None:
        """Run the constructor of this package's class, whatever that of a subclass takes."""
        Settings.__init__(self, **arguments)

    def _arguments(self) -> dict[str, Any]:
        """The constructor's arguments for an empty index like this one."""
        raise NotImplementedError

    def _to_stored(self, x: np.ndarray, query: bool) -> np.ndarray:
        """Whole vectors as they are stored or searched for."""
        return x

    def _from_stored(self, x: np.ndarray) -> np.ndarray:
        return x

    def _stored_like(self) -> object:
        """Equal for indexes whose stored vectors mean the same."""
        return None

    def _vectors(self, x: Any, query: bool) -> np.ndarray:
        x = as_rows(x, self._d)
        if self._normalize:
            normalise(x, x := np.empty_like(x))
        return self._to_stored(x, query)

    def _checked_vectors(self, x: Any, query: bool) -> np.ndarray:
        if not scorable(x := self._vectors(x, query)):
            check_values(x)
        return x

    def train(self, x: Any) -> None:
        """Check `x`, and nothing more: the index fits itself to the vectors that are added."""
        self._checked_vectors(x, False)

    def add(self, x: Any) -> None:
        """Store the vectors `x`. Their ids are their positions or, with `stable_ids`, count on from `ntotal`."""
        self._add(self._checked_vectors(x, False), None)

    def add_with_ids(self, x: Any, ids: Any) -> None:
        """Store the vectors `x` under `ids`: (n,) int64, any but -1."""
        x = self._checked_vectors(x, False)
        self._add(x, as_new_ids(ids, len(x)))

    def _add(self, x: np.ndarray, ids: np.ndarray | None) -> None:
        with self._lock:
            self._state = self._with(x, ids)

    def _state_to_change(self) -> State:
        if self._id_map and self._id_map() is not None:
            raise RuntimeError("this index is inside an IndexIDMap, which holds its ids: add and remove through that")
        return self._state

    def _with(self, x: np.ndarray, ids: np.ndarray | None) -> State:
        state = self._state_to_change()
        if ids is None and self._stable_ids:
            ids = state.ntotal + np.arange(len(x))
        if state.ntotal:
            check_id_kind(isinstance(state.row_ids, Labels), ids is not None)
        check_total(state.ntotal + len(x))
        return maintained(appended_rows(state, x, ids)) if len(x) else state

    def _search_rows(
        self, state: State, x: Any, k: int, effort: Effort, params: Any, allowed: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        xq = self._vectors(x, True)
        shape = len(xq), k if type(k) is int and 0 < k <= MAX_K else whole_number(k, "k", 1, MAX_K)
        D, I = np.empty(shape, _SCORE), np.empty(shape, _ID)
        only = NO_FILTER if params is None and allowed is None else filter_for(state, params, allowed)
        if not state.tables.search(state.store, xq, D, I, effort, only):
            check_values(xq)
        return D, I

    def _range_search_rows(
        self, state: State, x: Any, thresh: float, effort: Effort, params: Any, allowed: Any
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        store, xq = state.store, self._checked_vectors(x, True)
        only, floor = filter_for(state, params, allowed), flipped(store.metric, as_radius(thresh))
        return gathered(state.tables.range_search(store, xq, floor, effort, only), len(xq), store.metric)

    def _reconstruct_rows(self, store: Store, rows: np.ndarray) -> np.ndarray:
        return self._from_stored(vectors(store, rows))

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
        """The `k` best vectors for each query: float32 scores `D` and int64 ids `I`, (n, k), best first.

        Scores are exact. Id -1 pads past the vectors there are. `params.sel`, a `faiss.IDSelector`, and
        `allowed`, an array of ids, each restrict the search. A given `D` or `I` is filled in place.
        A given `recall` takes the place of the index's `recall` and `n_probes`, for this call alone.
        """
        state, effort = self._state, effort_of_call(recall, self._effort)
        scores, rows = self._search_rows(state, x, k, effort, params, allowed)
        if D is None and I is None and type(x) is np.ndarray:
            return scores, state.row_ids.of_rows(rows)
        return as_output(x, D=(scores, D), I=(state.row_ids.of_rows(rows), I))

    def _search_exactly(self, x: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The true neighbours, for `audit`. Unlike `recall=1`, this is exact in textbook mode too."""
        state = without_tables(self._state)
        scores, rows = self._search_rows(state, x, k, self._effort, None, None)
        return scores, state.row_ids.of_rows(rows)

    def assign(self, x: Any, k: int = 1, labels: Any = None) -> Any:
        """The ids that `search` gives."""
        return self.search(x, k, I=labels)[1]

    def search_and_reconstruct(
        self,
        x: Any,
        k: int,
        D: Any = None,
        I: Any = None,
        R: Any = None,
        *,
        params: Any = None,
        allowed: Any = None,
        recall: float | None = None,
    ) -> tuple[Any, Any, Any]:
        """As `search`, with the vectors too: float32 (n, k, d), NaN where the id is -1."""
        state, effort = self._state, effort_of_call(recall, self._effort)
        scores, rows = self._search_rows(state, x, k, effort, params, allowed)
        found = self._reconstruct_rows(state.store, rows[rows >= 0])
        if len(found) < rows.size:
            found, real = np.full((rows.size, self._d), np.nan, np.float32), found
            found[rows.ravel() >= 0] = real
        return as_output(
            x, D=(scores, D), I=(state.row_ids.of_rows(rows), I), R=(found.reshape(*rows.shape, self._d), R)
        )

    def range_search(
        self, x: Any, thresh: float, *, params: Any = None, allowed: Any = None, recall: float | None = None
    ) -> tuple[Any, Any, Any]:
        """`(lims, D, I)` of scores strictly better than `thresh`. Query `i` has `lims[i]:lims[i + 1]`."""
        state, effort = self._state, effort_of_call(recall, self._effort)
        lims, D, I = self._range_search_rows(state, x, thresh, effort, params, allowed)
        return like(x, lims), like(x, D), like(x, state.row_ids.of_rows(I))

    def candidates(self, x: Any) -> list[np.ndarray]:
        """For each query, the sorted ids in the buckets that it probes for ten neighbours."""
        state, xq = self._state, self._checked_vectors(x, True)
        rows = (state.tables.candidates(state.store, q, self._effort) for q in xq)
        return [np.sort(state.row_ids.of_rows(some.astype(np.int64))) for some in rows]

    @property
    def planes(self) -> np.ndarray:
        """A copy of the textbook mode's planes, (n_tables, n_bits, kept dimensions)."""
        if (planes := self._state.tables.planes) is None:
            raise AttributeError('only an index with planes="gaussian" has one plane for each table and bit')
        return planes.copy()

    def reconstruct_batch(self, key: Any, x: Any = None) -> Any:
        """The stored vectors with the ids `key`: float32 (n, d). Of a repeated id, the last added."""
        state, ids = self._state, as_ids(key, "key")
        rows = state.row_ids.last_rows(state.store, ids)
        if len(rows) and rows.min() < 0:
            raise RuntimeError(f"key {ids[rows.argmin()]} not found among the {state.ntotal:,} vectors")
        return as_output(key, x=(self._reconstruct_rows(state.store, rows), x))[0]

    def reconstruct(self, key: Any, x: Any = None) -> Any:
        """The stored vector with the id `key`: float32 (d,)."""
        store, row_ids, _, _ = self._state
        usual = x is None and isinstance(key, (int, np.int64)) and -(2**63) <= key < 2**63
        if usual and (row := row_ids.last_row(store, int(key))) >= 0:
            return as_reconstructed(0, self._from_stored(vectors(store, np.array([row])))[0], None)
        if len(ids := as_ids(key, "key")) != 1:
            raise ValueError(f"key must be one id, got {len(ids)}; use reconstruct_batch")
        return as_reconstructed(key, self.reconstruct_batch(ids)[0], x)

    def reconstruct_n(self, n0: int = 0, ni: int = -1, x: Any = None) -> Any:
        """The `ni` stored vectors with ids from `n0` on; by default as many as there are from there."""
        n0, ni = whole_number(n0, "n0", -(2**63), 2**63 - 1), whole_number(ni, "ni", -1, MAX_NTOTAL)
        ni = self.ntotal - n0 if ni == -1 else ni
        if not 0 <= ni <= self.ntotal:
            raise RuntimeError(f"cannot reconstruct {ni} vectors from key {n0} among {self.ntotal:,}")
        return as_reconstructed(n0, self.reconstruct_batch(n0 + np.arange(ni)), x)

    def remove_ids(self, x: Any) -> int:
        """Remove the vectors that an array of ids or a `faiss.IDSelector` picks, and return how many.

        After `add`, later ids shift down to close the gaps. After `add_with_ids`, ids stay.
        """
        with self._lock:
            if len(rows := selected_rows(self._state_to_change(), x)):
                self._state = without_rows(self._state, rows)
        return len(rows)

    def reset(self) -> None:
        """Remove every vector."""
        with self._lock:
            self._state = self._empty_state()

    def _empty_state(self) -> State:
        store, _, options, _ = self._state
        return fresh_state(empty_store(store.d, store.codec, store.metric), None, options)

    def _contents(self) -> tuple[np.ndarray, np.ndarray | None]:
        """The stored vectors in order, and their ids if they were added with any."""
        state = self._state
        rows, ids = live_rows(state.store), state.given_ids
        return vectors(state.store, rows), None if ids is None else ids[rows]

    @property
    def ids(self) -> np.ndarray:
        """A copy of the id of each stored vector, in the order of adding: (ntotal,) int64."""
        store, row_ids, *_ = self._state
        return row_ids.of_rows(live_rows(store).astype(np.int64))

    @property
    def id_map(self) -> Any:
        """`ids` as `faiss.IndexIDMap` holds them, for `faiss.vector_to_array`."""
        if self.ntotal and not isinstance(self._state.row_ids, Labels):
            raise AttributeError("this index has no id_map: its ids are positions")
        try:
            import faiss
        except ImportError:
            raise AttributeError("id_map needs FAISS: use index.ids") from None
        faiss.copy_array_to_vector(self.ids, ids := faiss.Int64Vector())
        return ids

    def _mergeable(self, other: Any) -> Any:
        """`other` or, of an `IndexIDMap` around one of our indexes, what answers in its ids."""
        other = getattr(other, "_by_id", other)
        ours = isinstance(other, Index)
        if other._lock is self._lock if ours else not is_faiss_index(other):
            raise RuntimeError(f"can only merge from another index, of lsh-adapter or of FAISS, got {other!r}")
        for name in ("d", "metric_type", "normalize") if ours else ("d", "metric_type"):
            if getattr(self, name) != getattr(other, name):
                raise RuntimeError(
                    f"cannot merge: {name} is {getattr(self, name)} here and {getattr(other, name)} there"
                )
        if ours and self._stored_like() != other._stored_like():
            raise RuntimeError("cannot merge: with rescore=False, both indexes need the same mask")
        return other

    def _foreign_contents(self, other: Any) -> tuple[np.ndarray, np.ndarray | None]:
        try:
            return faiss_contents(other, self._normalize)
        except TypeError as error:
            raise RuntimeError(f"cannot merge: {error}") from None

    def check_compatible_for_merge(self, other: Any) -> None:
        """Raise a `RuntimeError` that says why, if `other` is not an index whose vectors suit this one."""
        if not isinstance(other := self._mergeable(other), Index):
            self._foreign_contents(other)

    def _merged(self, x: np.ndarray, ids: np.ndarray | None, add_id: int) -> State:
        if ids is None and add_id:
            raise RuntimeError("add_id needs vectors added with add_with_ids: these are numbered by position")
        return self._with(x, None if ids is None else _shifted(ids, add_id))

    def merge_from(self, other: Any, add_id: int = 0) -> None:
        """Move all the vectors of `other`, our index or FAISS's, here. `add_id` is added to ids that were given."""
        other, add_id = self._mergeable(other), whole_number(add_id, "add_id", -(2**63), 2**63 - 1)
        if not isinstance(other, Index):
            x, ids = self._foreign_contents(other)
            if len(x := self._checked_vectors(x, False)):
                with self._lock:
                    self._state = self._merged(x, ids, add_id)
                other.reset()
            return
        first, second = sorted((self._lock, other._lock), key=id)  # one order, so opposite merges cannot deadlock
        with first, second:
            if other.ntotal:
                self._state, other._state = self._merged(*other._contents(), add_id), other._empty_state()

    def _saved(self, state: State) -> SavedIndex:
        store, _, options, tables = state
        return SavedIndex(
            settings=self._arguments(),
            store=store,
            ids=state.given_ids,
            tables_version=KINDS[options.planes].version,
            tables=tables.saved(store),
            verbose=bool(self.verbose),
            metadata={**self.metadata},
            wrappers=[],
        )

    @classmethod
    def _from_arguments(cls, arguments: dict[str, Any]) -> Self:
        """An empty index of this class. A user's subclass may take other arguments, so its constructor is skipped."""
        index = cls.__new__(cls)
        index._initialise(**arguments)
        return index

    @classmethod
    def from_saved(cls, saved: SavedIndex) -> Self:
        """The index that a file holds, for `read_index` and pickles. Parts that disagree are a `ValueError`."""
        index = cls._from_arguments(saved.settings)
        empty, _, options, _ = index._state
        require((saved.store.d, saved.store.codec) == (empty.d, empty.codec), "settings")
        index._state, index.metadata, index.verbose = loaded_state(saved, options), saved.metadata, saved.verbose
        return index

    def _attributes(self) -> dict[str, Any]:
        """The user's own values, those of a subclass included."""
        return {"metadata": self.metadata, "verbose": self.verbose, **getattr(self, "__dict__", {})}

    def __reduce__(self) -> tuple[Any, ...]:
        return pickled(type(self), self._saved(self._state)._replace(metadata={}), self._attributes())

    def __copy__(self, memo: object = None) -> Self:
        clone = self._from_arguments(self._arguments())
        clone._state = shared_state(self._state)
        for name, value in copy.deepcopy(self._attributes()).items():
            setattr(clone, name, value)
        return clone

    __deepcopy__ = __copy__

    def __repr__(self) -> str:
        return f"<{type(self).__name__} d={self.d} ntotal={self.ntotal} recall={self.recall}>"


def _shifted(ids: np.ndarray, add_id: int) -> np.ndarray:
    if not -(2**63) <= int(ids.min()) + add_id <= int(ids.max()) + add_id < 2**63:
        raise ValueError(f"add_id={add_id} takes an id out of the range of int64")
    return as_new_ids(ids + add_id, len(ids))
