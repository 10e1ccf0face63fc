"""What one shard holds at one moment: a snapshot of an index, and where its rows stand among all the shards' rows.

The snapshot's ids are those that users see: the ones they gave, or else the positions.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from adapter.index.ids import Labels
from adapter.index.snapshot import Snapshot

NO_POSITIONS = np.zeros(0, np.int64)


class Contents(NamedTuple):
    snapshot: Snapshot
    positions: np.ndarray  # for each row, the live rows of all shards that were added before it

    def of_rows(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The positions and the ids of live rows; -1 stays -1."""
        positions = Labels(self.positions).of_rows(rows) if self.snapshot.ntotal else rows
        return positions, self.snapshot.ids_of(rows)


def matched(snapshot: Snapshot, positions: np.ndarray, live: np.ndarray) -> Contents:
    """Pair a snapshot with the positions of its rows. If it has just dropped its removed rows, theirs go too."""
    return Contents(snapshot, positions if snapshot.n_rows == len(positions) else positions[live])


def staged(contents: Contents, batches: Iterable[tuple[np.ndarray, ...]], expected: int) -> Contents:
    """`contents` with batches of (vectors, positions, ids) stored but not searchable, of `expected` rows to come."""
    snapshot, positions = contents.snapshot.reserved(expected), Labels(contents.positions)
    for x, places, ids in batches:
        snapshot, positions = snapshot.appended(x, ids), positions.appended(places)
    return Contents(snapshot, positions.ids)


def hashed(contents: Contents) -> Contents:
    """`contents` with tables that cover the rows staged."""
    snapshot, positions = contents
    return matched(snapshot.maintained(), positions, snapshot.live_flags())


def without(contents: Contents, rows: np.ndarray, removed: np.ndarray, labelled: bool) -> Contents:
    """`contents` after its `rows` go. `removed` holds the positions that go from all shards, ascending."""
    snapshot, positions = contents
    (live := snapshot.live_flags())[rows] = False
    snapshot, positions = matched(snapshot.without(rows), positions - removed.searchsorted(positions), live)
    renumbered = snapshot.ntotal and not labelled
    return Contents(snapshot.with_ids(positions) if renumbered else snapshot, positions)
