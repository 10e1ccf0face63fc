"""Kernels that find the rows of wanted ids, where NumPy's calls would take many times as long as the search.

`ids` holds each row's id, `order` the rows sorted by id, and `ordered` their ids. Indices are cast to unsigned types,
which spares Numba's test for negative ones.
"""

import numpy as np

from adapter.compiler.jit import kernel
from adapter.compiler.record import Bools, Bytes, Ints, Longs


@kernel
def look_up_sorted(ordered: Longs, order: Ints, wanted: Longs) -> np.ndarray:
    """The rows of the ascending `wanted`, each once, by binary search."""
    starts, count, end = np.searchsorted(ordered, wanted), 0, 0
    ends = np.empty_like(starts)
    for at in range(len(wanted)):
        starts[at] = end = max(starts[at], end)
        while end < len(ordered) and ordered[end] == wanted[at]:
            end += 1
        ends[at], count = end, count + end - starts[at]
    rows = np.empty(count, np.int32)
    for at in range(len(wanted)):
        for place in range(starts[at], ends[at]):
            rows[len(rows) - count], count = order[place], count - 1
    return rows


@kernel
def match_dense(ids: Longs, wanted: Longs, low: int, marks: Bytes, rows: Ints) -> int:
    """List the rows of `wanted`, and return how many. `marks` has a zero for each value of `ids`, from `low` on."""
    for at in range(len(wanted)):
        place = np.uint64(wanted[at]) - np.uint64(low)
        if place < np.uint64(len(marks)):
            marks[place] = 1
    count = 0
    for row in range(len(ids)):
        rows[np.uint64(count)] = row
        count += marks[np.uint64(ids[row] - low)]
    return count


@kernel
def match_in_order(ids: Longs, wanted: Longs, rows: Ints) -> bool:
    """Whether `wanted` is a subsequence of `ids`. If so, `rows` starts with its places."""
    row, spare = 0, len(ids) - len(wanted)
    if spare < 0:
        return False
    for at in range(len(wanted)):
        while ids[np.uint64(row)] != wanted[at]:
            row += 1
            if row - at > spare:
                return False
        rows[at], row = row, row + 1
    return True


@kernel
def match_sorted(ordered: Longs, order: Ints, wanted: Longs, flags: Bools) -> bool:
    """Flag the rows of `wanted` by merging. Return False, with only some flagged, if `wanted` does not ascend."""
    place, last = 0, wanted[0]
    for at in range(len(wanted)):
        if wanted[at] < last:
            return False
        last = wanted[at]
        while place < len(ordered) and ordered[np.uint64(place)] <= last:
            flags[np.uint32(order[np.uint64(place)])] = ordered[np.uint64(place)] == last
            place += 1
    return True


@kernel
def list_flagged(flags: Bools, rows: Ints) -> int:
    """List the rows that are flagged, and return how many."""
    count = 0
    for row in range(len(flags)):
        rows[np.uint64(count)] = row
        count += flags[row]
    return count


@kernel
def keep_live(rows: Ints, live: Bytes) -> int:
    """Move the live `rows` to the front, and return how many. Rows past the bitmap `live` are live."""
    count = 0
    for at in range(len(rows)):
        rows[np.uint64(count)] = row = rows[at]
        count += row >> 3 >= len(live) or live[np.uint64(row >> 3)] >> (row & 7) & 1 != 0
    return count


@kernel
def distinct_below(values: Longs, end: int, out: Ints) -> int:
    """List the distinct values from 0 to `end - 1`. Return how many, or -1 if they are not in order."""
    count, last = 0, -1
    for value in values:
        if 0 <= value < last:
            return -1
        if last < value < end:
            out[count], count, last = value, count + 1, value
    return count


@kernel
def look_up_bits(bitmap: Bytes, ids: Longs, out: Bools) -> None:
    """As `faiss.IDSelectorBitmap`, which reads only the bytes of the ids that it is asked about."""
    for at in range(len(ids)):
        out[at] = 0 <= ids[at] >> 3 < len(bitmap) and bitmap[ids[at] >> 3] >> (ids[at] & 7) & 1
