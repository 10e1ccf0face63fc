"""Speed up an exact scan for many queries: rule most rows out in bytes, and score only the others.

Rows and queries are centred and rounded. The rounding errors' norms are known, so the Cauchy-Schwarz inequality gives
each pair a bound that its score cannot pass. The result is that of the plain scan, to the bit.

With `x' = x - centre`, a score is `q' . x' + weight(q) * bias(x)`, up to a constant and a factor for each query:

    inner product    q' = q - weight * axis    weight = q . axis    bias = x' . axis       axis = centre / |centre|
    L2               q' = q - centre           weight = 1           bias = -|x'|^2 / 2
"""

from typing import Any

import numpy as np

from adapter.arrays import zeroed
from adapter.compiler.isa import AVX512, append, dot_bytes
from adapter.compiler.jit import inline, kernel, step
from adapter.compiler.record import ByteRows, FloatRows, Floats, Int8Rows, IntRows, Ints, LongRows, Record, view
from adapter.compiler.simd import (
    F32,
    I8X16,
    I32,
    LANES,
    LINE,
    U8,
    convert,
    fma,
    four_bytes,
    lane_numbers,
    largest,
    load,
    load_some,
    magnitude,
    maximum,
    prefetch,
    product,
    read,
    save,
    splat,
    total,
    where,
)
from adapter.vectors.exact import next_live, offer_scores, report, resume, score_rows
from adapter.vectors.metrics import is_distance
from adapter.vectors.select import FIRST, SPARE, clear, key_score
from adapter.vectors.store import Store, decode, vectors

WORTH_PASSING = 1 / 10  # of the pairs. If more pass, scoring them costs more than the screen saves.
_CENTRE_ROWS = 64  # that are averaged. Any centre gives the same results.
_BLOCK = 64  # rows that are screened before those that pass are sorted by query
_WAITING = 16  # rows that wait for a query until they are scored together
_ZERO = 64  # is added to a query's values, which have seven bits and no sign
_SMALLEST, _LARGEST = 1e-15, 1e15  # beyond these sizes, products could vanish or overflow, so a bound is made wider
_PANELS = 2 if AVX512 else 1  # of 16 queries, that meet four rows at once. More sums would not fit the registers.
# The terms of a row or a query. A query's `_LAST` is the score to beat, which is in a bound's units once `_START` is
# added. A row's `_SUM` is that of its bytes, as an int32.
_SCALE, _ERROR, _NORM, _BIAS, _START, _LAST, _SUM = range(_N_TERMS := 7)


class _Screen(Record):
    """Vectors are padded with zeros to a multiple of 16 values."""

    centre: Floats
    axis: Floats
    vector: Floats  # the one being rounded
    panels: ByteRows  # each holds 16 queries, four bytes of each in turn
    query_terms: FloatRows  # (terms, queries)
    rounded: Int8Rows  # four rows
    rows: Ints  # those of one block,
    row_terms: FloatRows  # and their terms
    pairs: Ints  # that have passed in this block: `_BLOCK` times the query, plus the row's place
    waiting: IntRows  # for each query, the rows that have passed and are not yet scored,
    n_waiting: Ints  # and how many they are
    scores: Floats
    rankings: LongRows


def _new_screen(store: Store, only: np.ndarray, n_queries: int, k: int) -> _Screen:
    width, lanes = -(-store.d // LANES) * LANES, -(-n_queries // (2 * LANES)) * 2 * LANES
    screen = zeroed(
        _Screen,
        **dict.fromkeys(["centre", "axis", "vector"], width),
        panels=(lanes // LANES, LANES * width),
        query_terms=(_N_TERMS, lanes),
        rounded=(4, width),
        rows=_BLOCK,
        row_terms=(_BLOCK, _N_TERMS),
        pairs=lanes * _BLOCK + LANES,
        waiting=(n_queries, _WAITING),
        n_waiting=n_queries,
        scores=_WAITING + LANES,
        rankings=(n_queries, k + SPARE),
    )
    places = np.linspace(0, (len(only) or len(store.data)) - 1, _CENTRE_ROWS).astype(np.int32)
    centre = vectors(store, only[places] if len(only) else places).mean(axis=0, dtype=np.float64)
    screen.centre[: store.d], screen.axis[: store.d] = centre, centre / (np.linalg.norm(centre) or 1)
    screen.query_terms[_LAST] = np.inf  # in the lanes that have no query
    return screen


@step
def _round(x: np.ndarray, centre: np.ndarray, along: float, limit: int, out: np.ndarray, terms: np.ndarray) -> int:
    """Round `x - along * centre`, which replaces `x`, to whole numbers up to `limit`. Return their sum."""
    peaks = splat(F32, _SMALLEST)
    for at in range(0, len(x), LANES):
        some = fma(load(F32, centre, at), -along, load(F32, x, at))
        save(x, at, some)
        peaks = maximum(magnitude(some), peaks)
    gain, squares, errors, sums = np.float32(limit) / largest(peaks), splat(F32, 0), splat(F32, 0), splat(I32, 0)
    for at in range(0, len(x), LANES):
        exact = load(F32, x, at) * gain
        whole = convert(I32, exact)
        save(out, at, convert(I8X16, whole))
        error = exact - convert(F32, whole)
        squares, errors, sums = fma(exact, exact, squares), fma(error, error, errors), sums + whole
    terms[_SCALE], terms[_NORM] = 1 / gain, (np.sqrt(total(squares)) + 1e-6) / gain
    terms[_ERROR] = (1.01 * np.sqrt(total(errors)) + 0.01) / gain if terms[_NORM] < _LARGEST else np.inf
    return total(sums)


@inline
def _float_error(store: Store) -> float:
    """More than all the rounding in a float32 score or bound, as a share of the product of the two norms."""
    return (store.d / LANES + 8) * 2.0**-21


@inline
def _half_square(store: Store, norm: float) -> float:
    """Rounded down by more than the errors in a distance."""
    return np.float64(norm) ** 2 * (0.5 - _float_error(store))


@step
def _round_query(screen: _Screen, store: Store, xq: np.ndarray, query: int) -> None:
    """A query's `_ERROR` is to be multiplied by a row's norm, and its `_NORM` by a row's error."""
    q, rounded, terms = screen.vector, screen.rounded[0], screen.row_terms[0]
    for column in range(0, len(q), LANES):
        save(q, column, load_some(F32, xq, (query, column), store.d - column))
    if is_distance(store.metric):
        _round(q, screen.centre, 1.0, _ZERO - 1, rounded, terms)
        terms[_BIAS], terms[_START] = 1, _half_square(store, terms[_NORM])
    else:
        weight, offset = product(q, screen.axis), product(q, screen.centre)
        slack = _float_error(store) * (np.sqrt(product(q, q)) + _SMALLEST)
        _round(q, screen.axis, weight, _ZERO - 1, rounded, terms)
        terms[_BIAS], terms[_START] = weight, -offset - slack * (product(screen.centre, screen.axis) + _SMALLEST)
        terms[_ERROR] += slack
    terms[_ERROR] += _float_error(store) * terms[_NORM]
    terms[_NORM] += terms[_ERROR]
    for column in range(len(q)):
        screen.panels[query >> 4, (column >> 2) * LINE + (query & 15) * 4 + (column & 3)] = rounded[column] + _ZERO
    for term in range(_LAST):
        screen.query_terms[term, query] = terms[term]


@step
def _round_row(screen: _Screen, store: Store, place: int) -> None:
    x, terms = screen.vector, screen.row_terms[place]
    decode(store, screen.rows[place], x)
    save(terms, _SUM, np.int32(_round(x, screen.centre, 1.0, 127, screen.rounded[place & 3], terms)))
    terms[_BIAS] = -_half_square(store, terms[_NORM]) if is_distance(store.metric) else product(x, screen.axis)


@inline
def _add_products(sums: Any, queries: Any, x: Any) -> Any:
    a, b = dot_bytes(sums[0], queries, x[0]), dot_bytes(sums[1], queries, x[1])
    return a, b, dot_bytes(sums[2], queries, x[2]), dot_bytes(sums[3], queries, x[3])


@inline
def _list_passing(screen: _Screen, sums: Any, panel: int, place: int, n: int) -> int:
    """Add the pairs of one row and a panel's queries that may win to `pairs[:n]`, and return its new length."""
    terms, row, first = screen.query_terms, screen.row_terms[place], LANES * panel
    products = convert(F32, sums - _ZERO * read(np.int32, row, _SUM)) * row[_SCALE]
    bound = fma(load(F32, terms, (_ERROR, first)), row[_NORM], load(F32, terms, (_NORM, first)) * row[_ERROR])
    bound = fma(products, load(F32, terms, (_SCALE, first)), fma(load(F32, terms, (_BIAS, first)), row[_BIAS], bound))
    pairs = where(bound < load(F32, terms, (_LAST, first)), -1, (lane_numbers() + first) * _BLOCK + place)
    return append(screen.pairs, n, pairs >= 0, pairs)  # in two steps, so that a bound of NaN passes


@inline
def _list_four(screen: _Screen, sums: Any, panel: int, place: int, n: int) -> int:
    n = _list_passing(screen, sums[1], panel, place + 1, _list_passing(screen, sums[0], panel, place, n))
    return _list_passing(screen, sums[3], panel, place + 3, _list_passing(screen, sums[2], panel, place + 2, n))


@step
def _screen_four(screen: _Screen, place: int, n: int) -> int:
    """`_list_passing` for every query and the four rounded rows, which are those from `place` on."""
    panels, rounded, zero = screen.panels, screen.rounded, splat(I32, 0)
    for panel in range(0, len(panels), _PANELS):
        first = second = (zero, zero, zero, zero)
        for column in range(0, rounded.shape[1], 4):
            x = four_bytes(rounded[0], column), four_bytes(rounded[1], column)
            y = four_bytes(rounded[2], column), four_bytes(rounded[3], column)
            first = _add_products(first, load(U8, panels, (panel, LANES * column)), x + y)
            if _PANELS == 2:
                second = _add_products(second, load(U8, panels, (panel + 1, LANES * column)), x + y)
        n = _list_four(screen, first, panel, place, n)
        if _PANELS == 2:
            n = _list_four(screen, second, panel + 1, place, n)
    return n


@step
def _screen_block(screen: _Screen, store: Store, count: int) -> int:
    """List the pairs that pass for the first `count` of `screen.rows`, and return how many."""
    n = 0
    for place in range(count):
        for column in range(0, store.data.shape[1], LINE):
            prefetch(store.data, (screen.rows[min(place + 4, count - 1)], column))
        _round_row(screen, store, place)
        if place & 3 == 3 or place == count - 1:
            n = _screen_four(screen, place & -4, n)
    return n


@step
def _score_waiting(screen: _Screen, store: Store, xq: np.ndarray, query: int, k: int) -> None:
    """Also bring the query's score to beat up to date."""
    rows, ranking = screen.waiting[query, : screen.n_waiting[query]], screen.rankings[query]
    score_rows(store, xq[query], rows, screen.scores)
    offer_scores(ranking, k, screen.scores, rows)
    last = np.float64(key_score(ranking[FIRST + k - 1])) * (0.5 if is_distance(store.metric) else 1)
    screen.query_terms[_LAST, query], screen.n_waiting[query] = last + screen.query_terms[_START, query], 0


@kernel
def _screen_span(
    addresses: tuple[int, int], only: Ints, start: int, stop: int, xq: FloatRows, D: FloatRows, I: LongRows
) -> int:
    store, screen, k = view(Store, addresses[0]), view(_Screen, addresses[1]), I.shape[1]
    for query in range(len(xq)):
        _round_query(screen, store, xq, query)
        clear(screen.rankings[query], k)
        resume(store, screen.rankings[query], D[query], I[query])
        _score_waiting(screen, store, xq, query, k)
    at, excess = start, 0.0  # the pairs that have passed lately, beyond the share that is worth it
    while at < stop and excess < _BLOCK * len(xq):
        count, at = next_live(store, only, at, stop, screen.rows)
        n_pairs = _screen_block(screen, store, count)
        for pair in screen.pairs[:n_pairs]:
            query, place = divmod(pair, _BLOCK)
            if query < len(xq) and place < count:
                screen.waiting[query, screen.n_waiting[query]] = screen.rows[place]
                screen.n_waiting[query] += 1
                if screen.n_waiting[query] == _WAITING:
                    _score_waiting(screen, store, xq, query, k)
        excess = max(excess + n_pairs - WORTH_PASSING * count * len(xq), 0)
    for query in range(len(xq)):
        _score_waiting(screen, store, xq, query, k)
        report(store, screen.rankings[query], D[query], I[query])
    return min(at, stop)


def screen_span(
    store: Store, only: np.ndarray, start: int, stop: int, xq: np.ndarray, D: np.ndarray, I: np.ndarray
) -> int:
    """Go on from `exact.scan_span`, whose results up to `start` are in `D` and `I`. Return where this gets to.

    That is before `stop` if too many pairs pass.
    """
    screen = _new_screen(store, only, *I.shape)
    return _screen_span((store.address, screen.address), only, start, stop, xq, D, I)
