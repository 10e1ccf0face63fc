"""Sort by small whole numbers, in time that is in proportion to how many there are."""

import numpy as np

from adapter.compiler.jit import kernel
from adapter.compiler.record import Ints, Longs


@kernel
def _list_by_label(labels: Ints, ends: Longs, out: Ints) -> None:
    for at in range(len(labels)):
        out[ends[labels[at]]] = at
        ends[labels[at]] += 1


def counting_sort(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The stable order of int32 labels, as int32, and the edges of each label's run in it."""
    edges, order = np.append(0, np.cumsum(np.bincount(labels))), np.empty(len(labels), np.int32)
    _list_by_label(labels, edges.copy(), order)
    return order, edges
