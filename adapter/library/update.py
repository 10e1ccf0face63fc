"""Write a library, or bring one up to date with its source.

Rows that stay are never stored again, so rounded vectors are rounded once. When the layout changes, the new index is
built from the old one's vectors if those are whole and exact, and otherwise everything is encoded again.
"""

import os
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm.auto import tqdm

from adapter.evaluation.embeddings import read_vectors
from adapter.integrations.index_io import write_index
from adapter.library.choices import Choices, Options
from adapter.library.journal import Journal, open_journal
from adapter.library.saved import Kind, Library, Notes
from adapter.library.sources import Photos, Texts

# A fold is fitted again, which needs whole vectors, whenever the library has doubled. On CLIP's image vectors, that
# gains nothing before the library has the first number of rows, or once the fold has seen the second.
FOLD_USEFUL, FOLD_COMPLETE = 100, 2000
FEW_PHOTOS = 100  # so few are quick to encode again, should dropping them be a mistake

Source = Texts | Photos


class Report(NamedTuple):
    """What a run did."""

    kind: Kind
    total: int
    encoded: int = 0
    dropped: int = 0
    skipped: int = 0  # files in the folder that are not readable images


def update(source: Path, out: Path, options: Options, tell: Callable[[str], None]) -> Report:
    """Make `out` an index of `source`. `tell` hears why work is done that the user may not expect."""
    kind: Kind = "images" if source.is_dir() else "vectors" if source.suffix.lower() == ".npy" else "documents"
    if options.document_prompt and kind != "documents":
        raise ValueError("--document-prompt needs SOURCE to be a file of texts")
    with open_journal(out) as journal:
        old = _library_to_update(out, kind, options.force)
        if kind == "vectors":
            return _write_vectors(source, out, options, old)
        return _Update(source, kind, out, options, old, tell).run(journal)


def _library_to_update(out: Path, kind: Kind, force: bool) -> Library | None:
    """The library at `out`, or None if what is there is to be replaced."""
    if not (out.exists() and out.stat().st_size):
        return None
    try:
        old = Library(out, mmap=False)
    except (ValueError, RuntimeError):  # swapped arguments must not cost the user a file
        raise ValueError(f"{out} exists and is not an index: remove it, or choose another name") from None
    if old.saved_source and old.kind == kind:
        old.encoding.refuse_newer()
        return old
    if old.saved_source and old.kind != "vectors" and not force:
        raise ValueError(f"{out} holds the {old.kind} of {old.source}: choose another name, or replace it with --force")
    return None


def _write_vectors(source: Path, out: Path, options: Options, old: Library | None) -> Report:
    """A .npy file needs no encoding, so its index is always built anew."""
    vectors = read_vectors(source)
    choices = Choices(options, old if old and old.index.d == vectors.shape[1] else None, "vectors")
    if choices.encoding.model and (d := choices.load_encoder().d) != vectors.shape[1]:
        raise ValueError(f"{source} has {vectors.shape[1]} dimensions, and {choices.encoding.model} emits {d}")
    index = choices.layout.build(vectors)
    notes = Notes(drop=choices.drop, folded_on=len(vectors) if choices.layout.folds else None)
    index.metadata = _metadata(source, out, choices, notes)
    write_index(index, out)
    return Report("vectors", index.ntotal)


def _metadata(source: Path, out: Path, choices: Choices, notes: Notes) -> dict[str, Any]:
    with suppress(ValueError):  # on Windows, no relative path leads to another drive
        notes = replace(notes, relative_source=os.path.relpath(source.resolve(), out.resolve().parent))
    encoding = asdict(choices.encoding) if choices.encoding.model else {}
    return {"source": str(source.resolve()), **encoding, "library": vars(notes)}


class _Plan(NamedTuple):
    """Where each vector of the updated library comes from."""

    kept: dict[int, int]  # for each row that stays in the index, ascending, its position in the source
    added: list[int]  # the other positions
    copied: dict[str | None, int]  # for a key, a row from which its vector can be copied exactly
    to_encode: list[int]  # a position for each key that has no vector yet
    reason: str | None  # why the library's vectors cannot be used


class _Update:
    """One run on a folder of photos or a file of texts."""

    def __init__(
        self, path: Path, kind: Kind, out: Path, options: Options, old: Library | None, tell: Callable[[str], None]
    ) -> None:
        self.path, self.kind, self.out, self.old, self.tell = path, kind, out, old, tell
        self.source: Source
        if kind == "images":
            self.source = Photos(path.resolve(), old, out, retry=options.rebuild)
        else:
            if old and Path(str(old.saved_source)).suffix.lower() == path.suffix.lower():
                column, encoding = options.column or old.notes.column, options.encoding or old.notes.encoding
                options = replace(options, column=column, encoding=encoding)
            self.source = Texts(path, options.column, options.encoding)
        self.options = options
        self._refuse_empty(len(self.source.names))
        self.old_keys = self.source.keys_of(old) if old else []
        if old and not options.force:
            self._refuse_losing_most(old)
        self.choices = Choices(options, old, kind)

    def _refuse_empty(self, count: int) -> None:
        if not count:
            raise ValueError(f"{self.path} holds no images" + (f", so {self.out} is unchanged" if self.old else ""))

    def _refuse_losing_most(self, old: Library) -> None:
        """A source that lacks most of the library is more likely a mistake than a wish."""
        is_same_source = old.source == self.path.resolve()
        may_have_moved = not (old.source and old.source.exists())  # then names must do, where keys were not recorded
        keys, names = set(self.source.keys), set(self.source.names)
        gone = sum(
            key not in keys and not (name in names and (is_same_source or (key is None and may_have_moved)))
            for name, key in zip(old.names, self.old_keys, strict=True)
        )
        is_suspect = not is_same_source or (self.kind == "images" and gone > FEW_PHOTOS)
        if is_suspect and 2 * gone > len(old.names):
            origin = "" if is_same_source else f", which came from {old.source}"
            raise ValueError(
                f"{self.path} lacks {gone:,} of the {len(old.names):,} {self.kind} in {self.out}{origin}: "
                "check that it is the right source and that its drive is connected, or drop them with --force"
            )

    def _count_dropped(self) -> int:
        """The rows whose content is gone or, in a library that recorded no content, whose name is."""
        if self.old and None in self.old_keys:
            return len(set(self.old.names) - set(self.source.names))
        return (Counter(self.old_keys) - Counter(self.source.keys)).total()

    def run(self, journal: Journal) -> Report:
        plan = self._plan()
        if plan.to_encode:
            self.choices.load_encoder()
            plan = self._plan()  # the model's weights may have changed under its name
        if plan.reason:
            self.tell(f"Encoding everything again, because {plan.reason}.")
        encoded, available = 0, set(plan.copied)
        if plan.to_encode:
            encoded = self._encode(plan.to_encode, journal)
            available |= journal.saved_keys()
        added = [i for i in plan.added if self.source.keys[i] in available]
        self._refuse_empty(total := len(plan.kept) + len(added))
        if self.old and (unread := len(plan.added) - len(added)) > max(total, FEW_PHOTOS) and not self.options.force:
            raise ValueError(
                f"{unread:,} images in {self.path} could not be read, so {self.out} is unchanged: "
                "check that their drive is connected, or leave them out with --force"
            )
        notes = self._save(plan, added, self._vectors(plan, added, journal))
        return Report(self.kind, total, encoded, self._count_dropped(), max(0, len(notes.files) - total))

    def _plan(self) -> _Plan:
        old, keys, layout = self.old, self.source.keys, self.choices.layout
        reason = self._reason_to_encode_again(old) if old else None
        rows: defaultdict[str | None, deque[int]] = defaultdict(deque)
        copied, kept = {}, {}
        if old and not reason and not self.options.rebuild:
            if old.layout.can_supply(layout):
                copied = {key: row for row, key in enumerate(self.old_keys)}
            if old.layout == layout:
                for row, key in enumerate(self.old_keys):
                    rows[key].append(row)
                kept = {rows[key].popleft(): position for position, key in enumerate(keys) if rows.get(key)}
        added = sorted(set(range(len(keys))) - set(kept.values()))
        to_encode = sorted({keys[i]: i for i in reversed(added) if keys[i] not in copied}.values())
        return _Plan(dict(sorted(kept.items())), added, copied, to_encode, reason)

    def _reason_to_encode_again(self, old: Library) -> str | None:
        encoding, layout, folded_on = self.choices.encoding, self.choices.layout, old.notes.folded_on
        if not old.is_intact:
            return "the index has gained or lost vectors since its documents were saved"
        if None in self.old_keys or old.encoding.encoder_version != encoding.encoder_version:
            return "an earlier version of lsh-adapter wrote the index"
        if not old.encoding.has_vectors_of(encoding):
            return "the document prompt has changed" if old.encoding.has_model_of(encoding) else "the model has changed"
        if old.layout != layout and not old.layout.can_supply(layout):
            return "the new settings need whole vectors, and the index holds rounded, masked or normalised ones"
        if folded_on and folded_on < FOLD_COMPLETE and len(self.source.keys) > max(FOLD_USEFUL, 2 * folded_on):
            return f"the mask was folded on only {folded_on:,} vectors, and is folded again for the larger library"
        return None

    def _encode(self, positions: list[int], journal: Journal) -> int:
        """Put the vectors that the journal lacks into it, and return their number."""
        journal.start(self.choices.encoding)
        done, count = journal.saved_keys(), 0
        missing = [i for i in positions if self.source.keys[i] not in done]
        if resumed := len(positions) - len(missing):
            self.tell(f"Continuing an interrupted run, which encoded {resumed:,} of {len(positions):,} {self.kind}.")
        with tqdm(desc="Encoding", total=len(missing), unit=f" {self.kind}", disable=None, delay=0.5) as bar:
            for batch in self.source.encode(self.choices.load_encoder(), missing):
                journal.add(batch)
                count += len(batch)
                bar.update(len(batch))
        return count

    def _vectors(self, plan: _Plan, positions: list[int], journal: Journal) -> np.ndarray:
        def vector(key: str) -> np.ndarray:
            row = plan.copied.get(key)
            return self.old.index.reconstruct(row) if self.old and row is not None else journal.vector(key)

        keys = [self.source.keys[i] for i in positions]
        return np.fromiter(map(vector, keys), (np.float32, len(vector(keys[0]))), len(keys)) if keys else np.empty(0)

    def _save(self, plan: _Plan, added: list[int], vectors: np.ndarray) -> Notes:
        """Write the index, unless it would be the same, and return its notes."""
        old, layout = self.old, self.choices.layout
        if old and plan.kept:
            index, folded_on = old.index, old.notes.folded_on
            is_changed = bool(added) or len(plan.kept) < index.ntotal or index.recall != layout.recall
            index.remove_ids(np.setdiff1d(np.arange(index.ntotal), list(plan.kept)))
            if added:
                index.add(vectors)
            if index.recall != layout.recall:
                index.recall = layout.recall
        else:
            index, folded_on, is_changed = layout.build(vectors), len(vectors) if layout.folds else None, True

        order = [*plan.kept.values(), *added]
        notes = Notes(
            positions=None if order == sorted(order) else np.argsort(np.argsort(order)).tolist(),
            files=self.source.files_to_record({self.source.names[i] for i in order}),
            column=self.options.column,
            encoding=self.options.encoding,
            drop=self.choices.drop,
            folded_on=folded_on,
        )
        documents = [self.source.document(self.source.names[i]) for i in order]
        saved = old.metadata if old else {}
        index.metadata = saved | _metadata(self.path, self.out, self.choices, notes) | {"documents": documents}
        if is_changed or index.metadata != saved:
            write_index(index, self.out)
        return notes
