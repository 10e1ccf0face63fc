"""Keep the best few of many scores, with few branches.

A *key* is an int64 that holds a score above a row number. Greater is better, and of equal scores the lower
row wins. A *ranking* is an array of keys, best first from `FIRST` on, with sentinels before and after.
"""

from typing import Any

import numpy as np

from adapter.compiler.isa import append, tally
from adapter.compiler.jit import inline, step
from adapter.compiler.simd import (
    F32,
    I32,
    I64,
    LANES,
    lane_numbers,
    largest,
    load,
    maximum,
    minimum,
    reinterpret,
    rough_log,
    save,
    shift_in,
    smallest,
    splat,
    total,
    where,
)

FIRST = 8
SPARE = 2 * FIRST  # a ranking of `k` needs `k + SPARE` places
LOWEST = np.float32(np.finfo(np.float32).min)
_ABOVE_TYPICAL = 9  # values that reach the mean of 16 lanes' maxima: 16 times exp(-Euler's constant)
_GUESSES = 4  # after so many, the values are not spread as was supposed
NO_KEY = -0x7F800000 << 32  # row -1 with the score LOWEST


@inline
def make_key(score: float, row: int) -> int:
    word = np.int64(reinterpret(np.int32, np.float32(np.float32(score) + np.float32(0))))  # -0 becomes 0
    return (word ^ (word >> 31 & 0x7FFFFFFF)) << 32 | (0xFFFFFFFF - np.int64(row))


@inline
def key_score(key: int) -> float:
    word = key >> 32
    return reinterpret(np.float32, np.int32(word ^ (word >> 31 & 0x7FFFFFFF)))


@inline
def key_row(key: int) -> Any:
    return np.int32(~key)


@inline
def clear(ranking: np.ndarray, k: int) -> None:
    """Start an empty ranking of `k`."""
    save(ranking, 0, splat(I64, np.iinfo(np.int64).max))
    for at in range(FIRST, FIRST + k, 8):
        save(ranking, at, splat(I64, NO_KEY))


@inline
def offer(ranking: np.ndarray, k: int, key: int) -> None:
    """Insert `key` if it is among the best `k`.

    Each place takes the median of its own key, the key before it and the new one, which shifts the worse keys down.
    """
    if key <= ranking[FIRST + k - 1]:
        return
    at = FIRST + (k - 1) // 8 * 8
    keys = load(I64, ranking, at)
    while at:
        before = load(I64, ranking, at - 8)
        save(ranking, at, maximum(keys, minimum(shift_in(before, keys), key)))
        if k > 128 and ranking[at - 1] > key:  # on a short ranking the branch costs more than it saves
            break
        at, keys = at - 8, before


@inline
def count_from(values: np.ndarray, n: int, floor: float) -> int:
    """How many of `values[:n]` reach `floor`. The 16 places after them must not."""
    reached = splat(I32, 0)
    for at in range(0, n, LANES):
        reached = tally(reached, load(F32, values, at) >= floor)
    return np.int64(total(reached))


@step
def cutoff(values: np.ndarray, n: int, floor: float, fewest: int, most: int) -> float:
    """A level, `floor` or higher, that from `fewest` to `most` values reach.

    More reach it if they tie, and fewer if fewer reach `floor`. Overwrites the 16 places after `values[:n]`.
    """
    f32 = np.float32
    save(values, n, splat(F32, -np.inf))
    if n <= most:
        return f32(floor)
    lows, highs, counts = splat(F32, -LOWEST), splat(F32, LOWEST), splat(I32, 0)
    for at in range(0, n, LANES):
        some = load(F32, values, at)
        lows, highs = minimum(where(some >= floor, some, -LOWEST), lows), maximum(some, highs)
        counts = tally(counts, some >= floor)
    if total(counts) <= most:
        return f32(floor)
    # Guess as if the number of values above a level fell exponentially. On that guess, about 16 times as many reach
    # the mean of the lanes' maxima as reach the greatest. Bisection takes over where a guess is no use.
    low, high = smallest(lows), min(largest(highs), -LOWEST)
    typical, goal = total(maximum(highs, low) * (1 / LANES)), f32(rough_log(fewest + most) - np.log(2))
    rate = (high - typical) * f32(1 / np.log(LANES))
    guess, guesses, last_guess, last_log = typical + rate * (f32(np.log(_ABOVE_TYPICAL)) - goal), 0, high, f32(0)
    while True:
        if guesses >= _GUESSES or not low < guess < high:
            guess = low * f32(0.5) + high * f32(0.5)
            if not low < guess < high:
                return high if count_from(values, n, high) >= fewest else low
        reached, guesses = count_from(values, n, guess), guesses + 1
        if fewest <= reached <= most:
            return guess
        low, high = (low, guess) if reached < fewest else (guess, high)
        log = f32(rough_log(f32(reached) + f32(0.5)))
        if guesses > 1 and log != last_log:  # the rate between the last two guesses
            rate = (last_guess - guess) / (log - last_log)
        guess, last_guess, last_log = guess + rate * (log - goal), guess, log


@step
def take(values: np.ndarray, n: int, level: float, places: np.ndarray) -> int:
    """List the places of the values that reach `level`, in order, and return how many. Call `cutoff` first."""
    taken = 0
    for at in range(0, n, LANES):
        taken = append(places, taken, load(F32, values, at) >= level, lane_numbers() + at)
    return taken
