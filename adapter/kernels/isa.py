"""The few operations that need a processor's own instructions. Every path gives the same bits.

The path follows Numba's target, so `NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES` force a lesser one.
"""

import platform
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core.codegen import get_host_cpu_features

from adapter.kernels.jit import inline, intrinsic
from adapter.kernels.simd import F32, I32, INT32, INT64, LANES, U8, Vector, bits, call, lowest_bit, save, shuffle

_FORCED = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
FEATURES = {f[1:] for f in (get_host_cpu_features() if _FORCED is None else _FORCED).split(",") if f[:1] == "+"}
AVX512 = {"avx512f", "avx512bw"} <= FEATURES
NEON = platform.machine().lower() in ("aarch64", "arm64")
# The widest x86 byte instructions: their prefix in LLVM, their suffix and their width in bytes.
_X86 = (
    ("avx512", ".512", 64) if AVX512 else ("avx2", "", 32) if "avx2" in FEATURES else ("ssse3", ".128", 16)
) if "ssse3" in FEATURES else None  # fmt: skip
PATH = _X86[0] if _X86 else "neon" if NEON else "portable"


def _vector(width: int, lanes: int) -> Any:
    return ir.VectorType(ir.IntType(width), lanes)


def _in_pieces(builder: Any, width: int, emit: Callable[..., Any], *vectors: Any) -> Any:
    """Apply `emit` to each `width` bytes of 64-byte vectors, and join the results."""
    pieces = []
    for part in range(64 // width):
        sizes = [v.type.count * width // 64 for v in vectors]
        lanes = [range(part * size, (part + 1) * size) for size in sizes]
        pieces.append(emit(*(shuffle(builder, v, v, these) for v, these in zip(vectors, lanes, strict=True))))
    while len(pieces) > 1:
        both = range(2 * pieces[0].type.count)
        pieces = [shuffle(builder, a, b, both) for a, b in zip(pieces[::2], pieces[1::2], strict=True)]
    return pieces[0]


@intrinsic
def look_up(_: Any, tables: Any, nibbles: Any) -> Any:
    """Each byte of `nibbles` (0 to 15) picks from the 16 bytes of `tables` in the same quarter."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def piece(table: Any, index: Any) -> Any:
            if _X86:
                return call(builder, f"llvm.x86.{_X86[0]}.pshuf.b{_X86[1]}", table.type, table, index)
            if NEON:
                return call(builder, "llvm.aarch64.neon.tbl1.v16i8", table.type, table, index)
            result = table
            for lane in map(INT32, range(16)):
                entry = builder.extract_element(table, builder.extract_element(index, lane))
                result = builder.insert_element(result, entry, lane)
            return result

        return _in_pieces(builder, _X86[2] if _X86 else 16, piece, *args)

    return U8(U8, U8), emit


@intrinsic
def dot_bytes(_: Any, sums: Any, small: Any, signed: Any) -> Any:
    """Add to each lane of `sums` the products of four bytes of `small` (0 to 127) and four signed bytes.

    Seven bits keep x86's 16-bit pair sums from saturating, and let ARM read both sides as signed.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def piece(acc: Any, a: Any, b: Any) -> Any:
            lanes = acc.type.count
            if (AVX512 and "avx512vnni" in FEATURES) or (lanes == 8 and "avxvnni" in FEATURES):
                a, b = builder.bitcast(a, acc.type), builder.bitcast(b, acc.type)
                return call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * lanes}", acc.type, acc, a, b)
            if _X86:
                multiply, widen = {
                    16: ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512"),
                    8: ("avx2.pmadd.ub.sw", "avx2.pmadd.wd"),
                    4: ("ssse3.pmadd.ub.sw.128", "sse2.pmadd.wd"),
                }[lanes]
                pairs = call(builder, f"llvm.x86.{multiply}", _vector(16, 2 * lanes), a, b)
                ones = pairs.type([1] * 2 * lanes)
                return builder.add(acc, call(builder, f"llvm.x86.{widen}", acc.type, pairs, ones))
            if NEON and "dotprod" in FEATURES:
                return call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", acc.type, acc, a, b)
            products = builder.mul(builder.sext(a, _vector(16, 16)), builder.sext(b, _vector(16, 16)))
            for byte in range(4):
                every_fourth = shuffle(builder, products, products, range(byte, 16, 4))
                acc = builder.add(acc, builder.sext(every_fourth, acc.type))
            return acc

        return _in_pieces(builder, _X86[2] if _X86 else 16, piece, *args)

    return I32(I32, U8, U8), emit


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
def _compress(_: Any, mask: Any, values: Vector) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"llvm.x86.avx512.mask.compress.{values.suffix}"
        return call(builder, name, values.ir, args[1], args[1], args[0])

    return values(mask, values), emit


@intrinsic
def count(_: Any, mask: Any) -> Any:
    """The number of lanes where `mask` holds."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(builder.zext(builder.bitcast(args[0], ir.IntType(LANES)), INT64))

    return types.int64(mask), emit


def _append_compressed(out: Any, at: int, mask: Any, values: Any) -> int:
    save(out, at, _compress(mask, values))
    return at + count(mask)


def _append_one_by_one(out: Any, at: int, mask: Any, values: Any) -> int:
    remaining, end = bits(mask), at
    if remaining:
        save(out, at, values)
        while remaining:
            out[end] = out[at + lowest_bit(remaining)]
            end += 1
            remaining &= remaining - 1
    return end


# Write the lanes of `values` where `mask` holds to `out[at:]`, and return the new end. Needs 16 spare places.
append = inline(_append_compressed if AVX512 else _append_one_by_one)
