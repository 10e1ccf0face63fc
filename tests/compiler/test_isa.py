"""Each instruction against NumPy. `test_paths.py` runs these on the other paths too."""

import numba
import numpy as np
import pytest

from adapter.compiler.isa import add_quarters, append, dot_bytes, dot_nibbles, look_up, widen_halves
from adapter.compiler.simd import F32, I32, U8, U16, U16X16, load, save


@numba.njit
def looked_up(tables, nibbles, out):
    save(out, 0, look_up(load(U8, tables, 0), load(U8, nibbles, 0)))


@numba.njit
def add_products(sums, small, signed):
    save(sums, 0, dot_bytes(load(I32, sums, 0), load(U8, small, 0), load(U8, signed, 0)))


@numba.njit
def add_nibble_products(sums, nibbles, signed):
    low, high = load(U8, nibbles, 0), load(U8, nibbles, 64)
    save(sums, 0, dot_nibbles(load(I32, sums, 0), low, load(U8, signed, 0), high, load(U8, signed, 64)))


@numba.njit
def quarter_sums(even, odd, out):
    save(out, 0, add_quarters(load(U16, even, 0), load(U16, odd, 0)))


@numba.njit
def widened(halves, out):
    for at in range(0, len(halves), 16):
        save(out, at, widen_halves(load(U16X16, halves, at)))


@numba.njit
def append_positive(values, out, at):
    some = load(F32, values, 0)
    return append(out, at, some > 0, some)


def test_each_quarter_looks_up_in_its_own_table():
    rng = np.random.default_rng(0)
    tables, nibbles = rng.integers(256, size=64, dtype=np.uint8), rng.integers(16, size=64, dtype=np.uint8)
    looked_up(tables, nibbles, out := np.empty(64, np.uint8))
    np.testing.assert_array_equal(out, tables[np.arange(64) // 16 * 16 + nibbles])


@pytest.mark.parametrize("extreme", [None, -128, 127])
def test_byte_products_do_not_saturate(extreme):
    rng = np.random.default_rng(0)
    small, signed = rng.integers(128, size=64, dtype=np.uint8), rng.integers(-128, 128, 64, np.int8)
    if extreme:
        small[:], signed[:] = 127, extreme
    add_products(sums := np.arange(16, dtype=np.int32), small, signed)
    np.testing.assert_array_equal(sums, np.arange(16) + (small.astype(int) * signed).reshape(16, 4).sum(1))


@pytest.mark.parametrize("extreme", [None, -128, 127])
def test_products_of_nibbles_do_not_overflow(extreme):
    rng = np.random.default_rng(0)
    nibbles, signed = rng.integers(16, size=128, dtype=np.uint8), rng.integers(-128, 128, 128, np.int8)
    if extreme:
        nibbles[:], signed[:] = 15, extreme
    add_nibble_products(sums := np.arange(16, dtype=np.int32), nibbles, signed)
    np.testing.assert_array_equal(sums, np.arange(16) + (nibbles.astype(int) * signed).reshape(2, 16, 4).sum((0, 2)))


def test_quarters_add_up_and_interleave():
    even, odd = np.random.default_rng(0).integers(2**14, size=(2, 32), dtype=np.uint16)
    quarter_sums(even, odd, out := np.empty(16, np.int32))
    np.testing.assert_array_equal(out.reshape(8, 2).T, [x.reshape(4, 8).sum(0) for x in (even, odd)])


def test_every_finite_half_widens_exactly():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    halves = halves[np.isfinite(halves)]
    widened(halves.view(np.uint16), out := np.empty(len(halves), np.float32))
    assert out.tobytes() == halves.astype(np.float32).tobytes()


def test_append_keeps_the_chosen_lanes_in_order():
    for chosen in [0, 0xFFFF, *np.random.default_rng(0).integers(2**16, size=500)]:
        values = np.where(chosen >> np.arange(16) & 1, np.arange(1, 17), -1).astype(np.float32)
        end = append_positive(values, out := np.zeros(19, np.float32), 3)
        assert out[:end].tolist() == [0, 0, 0, *values[values > 0]]
