"""Narrow the candidates down to the answer: by their refine codes, and then by their vectors.

At each stage a row goes on if its bound reaches the *limit*, the `k`th best score known so far. Rows with the
highest bounds go first, because they raise the limit most.
"""

import numpy as np

from adapter.arrays import zeroed
from adapter.compiler.isa import append
from adapter.compiler.jit import inline, step
from adapter.compiler.record import Bytes, Floats, Ints, Longs, Record
from adapter.compiler.simd import F32, I32, LANES, load, prefetch, save
from adapter.lsh.codes import NIBBLE_ERROR, fetch, fetch_four
from adapter.lsh.projection.query import Query, as_estimate
from adapter.lsh.projection.refine_codes import CODE_BIAS, CODE_SCALE, CODE_SQUARE, code_products, footer
from adapter.vectors.exact import four_from, offer_scores, rows_ahead, score_rows
from adapter.vectors.select import FIRST, SPARE, clear, cutoff, key_score, take
from adapter.vectors.store import Store

LONGEST_ANSWER = 2048  # a larger `k` is searched exactly
CAPACITY = 8192  # when this many candidates, or finalists, are waiting, they are dealt with
_TELLING = 4  # times `k` rows must be refined at once to tell how many pass: the very best all do
_AHEAD = 32  # codes fetched ahead of the one being read


class Shortlist(Record):
    candidates: Ints  # rows that their sketches could not rule out
    candidate_bounds: Floats
    finalists: Ints  # rows that their refine codes could not rule out
    finalist_bounds: Floats
    batch: Ints
    scores: Floats
    seen: Bytes  # a bit for each row that has been refined,
    seen_rows: Ints  # and the first of those rows, so that clearing the bits does not take time for every row
    floors: Longs  # a ranking by the least that each row's refine code allows it to score
    winners: Longs  # a ranking by exact score
    k: int = 0
    code_margin: float = 0.0  # the standard errors that a refine code is allowed
    limit: float = 0.0
    n_candidates: int = 0
    n_finalists: int = 0
    n_seen: int = 0
    n_rescored: int = 0
    pass_rate: float = 0.0  # the share of the waiting candidates that are expected to become finalists


def new_shortlist(most_rows: int, most_at_once: int) -> Shortlist:
    """Scratch for `most_rows` in the index, of which `most_at_once` may arrive when the list is nearly full."""
    waiting = ["candidates", "candidate_bounds", "finalists", "finalist_bounds", "batch", "scores", "seen_rows"]
    shapes = dict.fromkeys(waiting, 2 * CAPACITY + most_at_once + 4 * LANES)
    rankings = dict.fromkeys(["floors", "winners"], LONGEST_ANSWER + 4 * SPARE)
    return zeroed(Shortlist, seen=most_rows // 8 + 1, **shapes, **rankings)


@step
def forget_seen(shortlist: Shortlist) -> None:
    if shortlist.n_seen + LANES <= len(shortlist.seen_rows):
        for row in shortlist.seen_rows[: shortlist.n_seen]:
            shortlist.seen[np.uint32(row >> 3)] = 0
    else:
        for at in range(len(shortlist.seen)):
            shortlist.seen[at] = 0
    shortlist.n_seen = 0


@step
def start_shortlist(shortlist: Shortlist, k: int, code_margin: float, limit: float) -> None:
    shortlist.k, shortlist.code_margin, shortlist.limit = k, code_margin, limit
    shortlist.pass_rate = 0.0
    clear(shortlist.floors, k)
    clear(shortlist.winners, k)
    shortlist.n_candidates = shortlist.n_finalists = shortlist.n_rescored = 0


@step
def mark_seen(shortlist: Shortlist, count: int) -> int:
    """Mark the rows `batch[:count]` as refined. Move those that were not yet to the front, and return how many."""
    rows = shortlist.batch
    seen, seen_rows, n_seen, n_new = shortlist.seen, shortlist.seen_rows, shortlist.n_seen, np.uint32(0)
    for row in rows[:count]:
        byte, bit = np.uint32(row >> 3), np.uint8(1 << (row & 7))
        rows[n_new], n_new = row, np.uint32(n_new + (seen[byte] & bit == 0))
        seen[byte] |= bit
    for at in range(0, n_new if n_seen + n_new + LANES <= len(seen_rows) else 0, LANES):
        save(seen_rows, n_seen + at, load(I32, rows, at))
    shortlist.n_seen = n_seen + n_new
    return np.int64(n_new)


@step
def rescore(shortlist: Shortlist, store: Store, query: Query, q: np.ndarray, rows: np.ndarray) -> None:
    """Score `rows` exactly, into `shortlist.scores`, and offer them as winners."""
    for row in rows[: rows_ahead(store.codec)]:
        fetch(store.data, row)
    score_rows(store, q, rows, shortlist.scores)
    offer_scores(shortlist.winners, shortlist.k, shortlist.scores, rows)
    last = as_estimate(query, key_score(shortlist.winners[FIRST + shortlist.k - 1]))
    shortlist.limit, shortlist.n_rescored = max(shortlist.limit, last), shortlist.n_rescored + len(rows)


@step
def settle(shortlist: Shortlist, store: Store, query: Query, q: np.ndarray) -> None:
    """Rescore the waiting finalists that may still win."""
    bounds, rows, fewest = shortlist.finalist_bounds, shortlist.batch, shortlist.k
    while shortlist.n_finalists:
        floor = np.float32(shortlist.limit)
        level = cutoff(bounds, shortlist.n_finalists, floor, fewest, fewest + fewest // 3)
        taken = take(bounds, shortlist.n_finalists, level, rows)
        for at in range(taken):
            bounds[rows[at]] = -np.inf
            rows[at] = shortlist.finalists[rows[at]]
        rescore(shortlist, store, query, q, rows[:taken])
        if not level > floor:
            shortlist.n_finalists = 0
        fewest *= 2


@inline
def code_allowance(shortlist: Shortlist, query: Query) -> float:
    """How far a refine code's estimate may be out, for each unit of its scale."""
    return np.float32(shortlist.code_margin * NIBBLE_ERROR * query.whole_norm)


@step
def _check_codes(shortlist: Shortlist, codes: np.ndarray, query: Query, rows: np.ndarray) -> None:
    """Make finalists of the `rows` whose codes may reach the limit."""
    f32, error_gain, count, halves = np.float32, code_allowance(shortlist, query), len(rows), query.halves
    product_gain, weight, gain, slack = f32(query.whole_scale), f32(query.weight), f32(query.gain), f32(query.slack)
    limit, n, scores = f32(shortlist.limit), np.uint32(shortlist.n_finalists), shortlist.scores
    byte_sum, lead = query.whole_sum, min(_AHEAD, -(-count // 4) * 4)
    for at in range(-lead, count, 4):
        if at + lead < count:
            fetch_four(codes, four_from(rows, at + lead, count))
        if at >= 0:
            save(scores, at, code_products(codes, four_from(rows, at, count), halves, byte_sum))
    for at in range(count):
        row = rows[at]
        scale = footer(codes, row, CODE_SCALE)
        score = product_gain * scale * scores[at] + weight * footer(codes, row, CODE_BIAS)
        score, margin = score + gain * footer(codes, row, CODE_SQUARE), error_gain * scale + slack
        shortlist.finalists[n], shortlist.finalist_bounds[n] = row, score + margin
        scores[at], n = score - margin, np.uint32(n + (score + margin >= limit))
    if len(rows) > _TELLING * shortlist.k:  # those that still wait are worse, and pass far more rarely unless all do
        shortlist.pass_rate = ((n - shortlist.n_finalists) / len(rows)) ** 3
    offer_scores(shortlist.floors, shortlist.k, shortlist.scores, rows)
    shortlist.n_finalists, shortlist.limit = (
        n,
        max(shortlist.limit, key_score(shortlist.floors[FIRST + shortlist.k - 1])),
    )


@step
def refine_best(shortlist: Shortlist, store: Store, codes: np.ndarray, query: Query, q: np.ndarray, about: int) -> None:
    """Take the best waiting candidates to their codes or, where there are none, to their vectors."""
    bounds, rows, floor = shortlist.candidate_bounds, shortlist.batch, np.float32(shortlist.limit)
    level = cutoff(bounds, shortlist.n_candidates, floor, about, 2 * about)
    taken = take(bounds, shortlist.n_candidates, level, rows)
    for at in range(taken):
        place = np.uint32(rows[at])
        rows[at], bounds[place] = shortlist.candidates[place], -np.inf
        prefetch(shortlist.seen, rows[at] >> 3)
    fresh = mark_seen(shortlist, taken)
    if len(codes):
        _check_codes(shortlist, codes, query, rows[:fresh])
    else:
        rescore(shortlist, store, query, q, rows[:fresh])
    if shortlist.n_finalists >= CAPACITY:
        settle(shortlist, store, query, q)
    limit, left = np.float32(shortlist.limit), 0
    for at in range(0, shortlist.n_candidates if level > floor else 0, LANES):
        some, their_rows = load(F32, bounds, at), load(I32, shortlist.candidates, at)
        append(bounds, left, some >= limit, some)
        left = append(shortlist.candidates, left, some >= limit, their_rows)
    shortlist.n_candidates = left
