"""Take the hits of a range out of answers of one length, and tell which queries need a longer answer."""

import numpy as np

from adapter.compiler.jit import kernel
from adapter.compiler.record import FloatRows, Floats, Ints, LongRows, Longs
from adapter.lsh.search.answering import GIVEN_UP

DONE = -1  # in place of the length of answer that a query needs
_FULL = 0.75  # an answer with more than this share of hits may have left some out


@kernel
def keep_hits(
    queries: Longs,
    D: FloatRows,
    I: LongRows,
    sign: float,
    floor: float,
    needed: Floats,
    counts: Longs,
    scores: Floats,
    rows: Ints,
) -> int:
    """List the hits of the answers that have room to spare, and mark their queries in `needed`. Return how many."""
    total, level = 0, np.float32(floor)
    for at in range(len(queries)):
        count = 0
        while count < D.shape[1] and I[at, -1] != GIVEN_UP and I[at, count] >= 0 and sign * D[at, count] > level:
            scores[total + count], rows[total + count], count = sign * D[at, count], I[at, count], count + 1
        if I[at, -1] == GIVEN_UP:
            needed[queries[at]] = np.inf
        elif count <= _FULL * D.shape[1]:
            needed[queries[at]] = DONE
        counts[at] = count if needed[queries[at]] == DONE else 0
        total += counts[at]
    return total
