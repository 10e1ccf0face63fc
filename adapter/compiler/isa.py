"""The few operations that need a processor's own instructions. Every path gives the same bits.

The path follows Numba's target, so `NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES` force a lesser one.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from adapter.compiler.jit import intrinsic
from adapter.compiler.simd import F32, I32, INT32, INT64, LANES, U8, call, pointer, shuffle
from adapter.compiler.targets import ARM, HOST

FEATURES = HOST.enabled  # one that is asked about here must also be in a class of `targets.py`, or no wheel uses it
AVX512 = {"avx512f", "avx512bw"} <= FEATURES
NEON = ARM
_X86 = "ssse3" in FEATURES
PATH = "avx512" if AVX512 else "avx2" if "avx2" in FEATURES else "ssse3" if _X86 else "neon" if NEON else "portable"
_REGISTER = {"avx512": 64, "avx2": 32}.get(PATH, 16)  # bytes
# Whether one instruction multiplies four bytes and adds them up.
HAS_DOT = "avx512vnni" in FEATURES if AVX512 else "avxvnni" in FEATURES if PATH == "avx2" else "dotprod" in FEATURES


def _vector(width: int, lanes: int) -> Any:
    return ir.VectorType(ir.IntType(width), lanes)


def _in_pieces(builder: Any, emit: Callable[..., Any], *vectors: Any) -> Any:
    """Apply `emit` to each register of 64-byte vectors, and join the results."""
    pieces = []
    for part in range(64 // _REGISTER):
        sizes = [v.type.count * _REGISTER // 64 for v in vectors]
        lanes = [range(part * size, (part + 1) * size) for size in sizes]
        pieces.append(emit(*(shuffle(builder, v, v, these) for v, these in zip(vectors, lanes, strict=True))))
    while len(pieces) > 1:
        both = range(2 * pieces[0].type.count)
        pieces = [shuffle(builder, a, b, both) for a, b in zip(pieces[::2], pieces[1::2], strict=True)]
    return pieces[0]


def _pick_bytes(builder: Any, table: Any, index: Any) -> Any:
    if _X86:
        name = {16: "ssse3.pshuf.b.128", 32: "avx2.pshuf.b", 64: "avx512.pshuf.b.512"}[table.type.count]
        return call(builder, f"llvm.x86.{name}", table.type, table, index)
    if NEON:
        return call(builder, "llvm.aarch64.neon.tbl1.v16i8", table.type, table, index)
    result = table
    for lane in map(INT32, range(16)):
        entry = builder.extract_element(table, builder.extract_element(index, lane))
        result = builder.insert_element(result, entry, lane)
    return result


@intrinsic
def look_up(_: Any, tables: Any, nibbles: Any) -> Any:
    """Each byte of `nibbles` (0 to 15) picks from the 16 bytes of `tables` in the same quarter."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _in_pieces(builder, partial(_pick_bytes, builder), *args)

    return U8(U8, U8), emit


def _add_products(builder: Any, sums: Any, *factors: Any) -> Any:
    """Add to one register of `sums` the products of the unsigned and the signed bytes that alternate in `factors`."""
    lanes, pairs = sums.type.count, list(zip(factors[::2], factors[1::2], strict=True))
    if _X86 and not HAS_DOT:
        multiply, widen = {
            16: ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512"),
            8: ("avx2.pmadd.ub.sw", "avx2.pmadd.wd"),
            4: ("ssse3.pmadd.ub.sw.128", "sse2.pmadd.wd"),
        }[lanes]
        short = reduce(builder.add, (call(builder, f"llvm.x86.{multiply}", _vector(16, 2 * lanes), *p) for p in pairs))
        return builder.add(sums, call(builder, f"llvm.x86.{widen}", sums.type, short, short.type([1] * 2 * lanes)))
    for a, b in pairs:
        if _X86:
            a, b = builder.bitcast(a, sums.type), builder.bitcast(b, sums.type)
            sums = call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * lanes}", sums.type, sums, a, b)
        elif HAS_DOT:
            sums = call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, a, b)
        else:
            products = builder.mul(builder.sext(a, _vector(16, 16)), builder.sext(b, _vector(16, 16)))
            for byte in range(4):
                every_fourth = shuffle(builder, products, products, range(byte, 16, 4))
                sums = builder.add(sums, builder.sext(every_fourth, sums.type))
    return sums


def _emit_dot(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return _in_pieces(builder, partial(_add_products, builder), *args)


@intrinsic
def dot_bytes(_: Any, sums: Any, small: Any, signed: Any) -> Any:
    """Add to each lane of `sums` the products of four bytes of `small` (0 to 127) and four signed bytes.

    Seven bits keep x86's 16-bit pair sums from saturating, and let ARM read both sides as signed.
    """
    return I32(I32, U8, U8), _emit_dot


@intrinsic
def dot_nibbles(_: Any, sums: Any, low: Any, for_low: Any, high: Any, for_high: Any) -> Any:
    """Two `dot_bytes` of values from 0 to 15. Without an instruction for those, both are widened at once."""
    return I32(I32, U8, U8, U8, U8), _emit_dot


@intrinsic
def add_quarters(_: Any, even: Any, odd: Any) -> Any:
    """Sum the four quarters of each of two vectors of 16-bit counts, and interleave the sums as int32."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def add_halves(a: Any, b: Any, first: list[int], gap: int) -> Any:
            return builder.add(*(shuffle(builder, a, b, [i + shift for i in first]) for shift in (0, gap)))

        both = add_halves(args[0], args[1], [*range(16), *range(32, 48)], 16)
        both = add_halves(both, both, [*range(8), *range(16, 24)], 8)
        return builder.zext(shuffle(builder, both, both, [i // 2 + i % 2 * 8 for i in range(16)]), I32.ir)

    return I32(even, odd), emit


@intrinsic
def widen_halves(_: Any, halves: Any) -> Any:
    """The bits of finite float16 values as float32."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if NEON or "f16c" in FEATURES:
            return builder.fpext(builder.bitcast(args[0], ir.VectorType(ir.HalfType(), LANES)), F32.ir)
        # Move sign, exponent and fraction to their places, then correct the exponent's bias.
        moved = builder.shl(builder.sext(args[0], I32.ir), I32.ir([13] * LANES))
        moved = builder.and_(moved, I32.ir([-0x70000001] * LANES))
        return builder.fmul(builder.bitcast(moved, F32.ir), F32.ir([2.0**112] * LANES))

    return F32(halves), emit


@intrinsic
def tally(_: Any, counts: Any, mask: Any) -> Any:
    """`counts`, plus one in the lanes where `mask` holds."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if AVX512:  # one masked addition
            return builder.select(args[1], builder.add(args[0], I32.ir([1] * LANES)), args[0])
        return builder.sub(args[0], builder.sext(args[1], I32.ir))

    return I32(I32, mask), emit


def _compressed(context: Any, builder: Any, values: Any, chosen: Any) -> Any:
    """The lanes of one register whose bits are set in `chosen`, moved to the front."""
    lanes = values.type.count
    if lanes == LANES:
        mask = builder.bitcast(builder.trunc(chosen, ir.IntType(LANES)), _vector(1, LANES))
        return call(builder, "llvm.x86.avx512.mask.compress.v16i32", values.type, values, values, mask)
    orders = np.argsort(~np.arange(1 << lanes)[:, None] >> np.arange(lanes) & 1, kind="stable")
    orders = orders if lanes == 8 else 4 * orders[..., None] + np.arange(4)  # AVX2 moves lanes, the others bytes
    kind = _vector(8, orders[0].size)
    table = context.insert_const_bytes(builder.module, orders.astype(np.uint8).tobytes(), f"orders{lanes}")
    order = builder.load(builder.gep(builder.bitcast(table, kind.as_pointer()), [chosen]), align=1)
    if lanes == 8:
        return call(builder, "llvm.x86.avx2.permd", values.type, values, builder.zext(order, values.type))
    return builder.bitcast(_pick_bytes(builder, builder.bitcast(values, kind), order), values.type)


@intrinsic
def append(_: Any, out: Any, at: Any, mask: Any, values: Any) -> Any:
    """Write the lanes of `values` where `mask` holds to `out[at:]`, and return the new end. Needs 16 spare places."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        end, words, lanes = args[1], builder.bitcast(args[3], I32.ir), _REGISTER // 4
        flags = builder.zext(builder.bitcast(args[2], ir.IntType(LANES)), INT64)
        for first in range(0, LANES, lanes):
            chosen = builder.and_(builder.lshr(flags, INT64(first)), INT64((1 << lanes) - 1))
            some = _compressed(context, builder, shuffle(builder, words, words, range(first, first + lanes)), chosen)
            target = pointer(context, builder, (out, types.int64), (args[0], end), some.type, INT64(_REGISTER))
            builder.store(some, target, align=1)
            end = builder.add(end, builder.ctpop(chosen))
        return end

    return types.int64(out, types.int64, mask, values), emit
