"""The kernels of `ranges.py`: they list the hits of a range search, and put them in order."""

import numpy as np

from adapter.compiler.isa import append
from adapter.compiler.jit import kernel
from adapter.compiler.record import FloatRows, Floats, Ints, Longs
from adapter.compiler.simd import F32, I32, LANES, lane_numbers, load_some


@kernel
def list_above(scores: FloatRows, floor: float, rows: Ints, counts: Longs, D: Floats, I: Ints) -> int:
    """List the scores above `floor` and their `rows`, and count each query's. `D` and `I` need 16 spare places."""
    total, level = 0, np.float32(floor)
    for query in range(len(scores)):
        before = total
        for at in range(0, len(rows), LANES):
            some = load_some(F32, scores, (query, at), len(rows) - at)
            above = (some > level) & (lane_numbers() < len(rows) - at)
            append(D, total, above, some)
            total = append(I, total, above, load_some(I32, rows, at, len(rows) - at))
        counts[query] = total - before
    return total


@kernel
def place_hits(
    queries: Longs,
    counts: Longs,
    scores: Floats,
    rows: Ints,
    ends: Longs,
    D: Floats,
    I: Longs,
) -> None:
    """Append each query's hits to its run of `D` and `I`, which reaches `ends[query]` so far."""
    hit = np.uint64(0)
    for at in range(len(queries)):
        start = ends[queries[at]]
        for place in range(start, start + counts[at]):
            D[np.uint64(place)], I[np.uint64(place)] = scores[hit], rows[hit]
            hit += np.uint64(1)
        ends[queries[at]] += counts[at]
