"""A 512-bit vector type for Numba, with operators. LLVM splits it for processors with narrower registers.

The width is the same everywhere, so every processor adds floats in the same order.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_jitable, register_model, type_callable

from adapter.compiler.jit import inline, intrinsic, keep_loops_as_written

LANES = 16
LINE = 64  # bytes in a vector, and in a cache line
INT32, INT64 = ir.IntType(32), ir.IntType(64)


class Vector(types.Type):
    """`lanes` values of one number type. Booleans are the results of comparisons."""

    def __init__(self, element: Any, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        self.is_float = isinstance(element, types.Float)
        self.signed = getattr(element, "signed", False)
        self.ir = ir.VectorType(ir.FloatType() if self.is_float else ir.IntType(getattr(element, "bitwidth", 1)), lanes)
        self.suffix = f"v{lanes}{'f' if self.is_float else 'i'}{getattr(element, 'bitwidth', 1)}"
        super().__init__(f"{element}x{lanes}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, kind.ir)


F32, I32, I64 = Vector(types.float32, 16), Vector(types.int32, 16), Vector(types.int64, 8)
U16, U8 = Vector(types.uint16, 32), Vector(types.uint8, 64)
U16X16, I8X16, U8X16 = Vector(types.uint16, 16), Vector(types.int8, 16), Vector(types.uint8, 16)
F32X4, F32X8 = Vector(types.float32, 4), Vector(types.float32, 8)


def call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    """Call an LLVM intrinsic."""
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def shuffle(builder: Any, a: Any, b: Any, lanes: Any) -> Any:
    """The given lanes of `a` followed by `b`."""
    lanes = list(lanes)
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(INT32, len(lanes)), lanes))


def _vectors(context: Any, builder: Any, kind: Vector, kinds: Any, values: Any) -> list[Any]:
    """`values` as vectors of type `kind`: a scalar goes into every lane."""

    def spread(value: Any, given: Any) -> Any:
        scalar = context.cast(builder, value, given, kind.element)
        first = builder.insert_element(kind.ir(ir.Undefined), scalar, INT32(0))
        return shuffle(builder, first, first, [0] * kind.lanes)

    return [v if isinstance(t, Vector) else spread(v, t) for t, v in zip(kinds, values, strict=True)]


def _first_vector(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Vector)), None)


def _define(function: Any, emit: Callable[..., Any], compares: bool = False) -> None:
    """Give a binary operator or builtin its lane-wise meaning, `emit(builder, kind, a, b)`."""

    @type_callable(function)
    def typing(_: Any) -> Any:
        def result(a: Any, b: Any) -> Any:
            kind = _first_vector(a, b)
            return Vector(types.boolean, kind.lanes) if kind and compares else kind

        return result

    def lowering(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = _first_vector(*signature.args)
        return emit(builder, kind, *_vectors(context, builder, kind, signature.args, args))

    for pair in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        lower_builtin(function, *pair)(lowering)


def _instruction(name: str) -> Callable[..., Any]:
    return lambda builder, kind, a, b: getattr(builder, "f" * kind.is_float + name)(a, b)


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, kind, a, b: (
        builder.fcmp_ordered if kind.is_float else builder.icmp_signed if kind.signed else builder.icmp_unsigned
    )(symbol, a, b)


def _extreme(symbol: str) -> Callable[..., Any]:
    return lambda builder, kind, a, b: builder.select(_comparison(symbol)(builder, kind, a, b), a, b)


for _name, _op in {"add": "add", "sub": "sub", "mul": "mul", "lshift": "shl", "rshift": "lshr"}.items():
    _define(getattr(operator, _name), _instruction(_op))
    _define(getattr(operator, f"i{_name}"), _instruction(_op))
_define(operator.truediv, _instruction("div"))
_define(operator.and_, _instruction("and_"))
_define(operator.or_, _instruction("or_"))
for _name, _op in {"lt": "<", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _define(getattr(operator, _name), _comparison(_op), compares=True)


def maximum(a: Any, b: Any) -> Any:
    """The greater in each lane; `b` where either is NaN. For kernels only."""


def minimum(a: Any, b: Any) -> Any:
    """The lesser in each lane; `b` where either is NaN. For kernels only."""


_define(maximum, _extreme(">"))
_define(minimum, _extreme("<"))


def pointer(context: Any, builder: Any, kinds: Any, args: Any, target: Any, size: Any = None) -> Any:
    """A pointer to `target` at `array[index]`. Numba's bounds checking covers `size` bytes from there."""
    keep_loops_as_written(builder)
    array = context.make_array(kinds[0])(context, builder, args[0])
    indexes = cgutils.unpack_tuple(builder, args[1]) if kinds[0].ndim == 2 else [args[1]]
    index_kinds = kinds[1] if kinds[0].ndim == 2 else [kinds[1]]
    *row, offset = (context.cast(builder, i, t, types.int64) for i, t in zip(indexes, index_kinds, strict=True))
    if row:
        offset = builder.add(builder.mul(row[0], builder.extract_value(array.shape, 1)), offset)
    if size is not None and numba.config.BOUNDSCHECK:  # type: ignore[attr-defined]
        first = builder.mul(offset, array.itemsize)
        for byte in first, builder.add(first, builder.sub(size, INT64(1))):
            cgutils.do_boundscheck(context, builder, byte, builder.mul(array.nitems, array.itemsize))
    return builder.bitcast(builder.gep(array.data, [offset]), target.as_pointer())


def _size(kind: Vector) -> Any:
    return INT64(kind.lanes * kind.element.bitwidth // 8)


@intrinsic
def load(_: Any, cls: Any, array: Any, index: Any) -> Any:
    """The memory at `array[index]`, whatever its dtype, as a vector of type `cls`."""
    kind = cls.instance_type

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(pointer(context, builder, (array, index), args[1:], kind.ir, _size(kind)), align=1)

    return kind(cls, array, index), emit


@intrinsic
def load_first(_: Any, cls: Any, array: Any, index: Any, count: Any) -> Any:
    """As `load`, but only `count` lanes, at least one, are read. The others are zero."""
    kind = cls.instance_type

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        size = builder.mul(args[3], INT64(kind.element.bitwidth // 8))
        source = pointer(context, builder, (array, index), args[1:], kind.ir, size)
        (limit,) = _vectors(context, builder, I32, [types.int64], args[3:])
        wanted = builder.icmp_signed("<", I32.ir(list(range(LANES))), limit)
        return call(builder, f"llvm.masked.load.{kind.suffix}.p0", kind.ir, source, INT32(1), wanted, kind.ir(None))

    return kind(cls, array, index, types.int64), emit


@inline
def load_some(cls: Any, array: np.ndarray, index: Any, count: int) -> Any:
    """`load`, or `load_first` if fewer than 16 lanes are left."""
    return load(cls, array, index) if count >= LANES else load_first(cls, array, index, count)


@intrinsic
def save(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write a vector, or a scalar of any type, to the memory at `array[index]`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        size = _size(value) if isinstance(value, Vector) else INT64(value.bitwidth // 8)
        builder.store(args[2], pointer(context, builder, (array, index), args, args[2].type, size), align=1)

    return types.void(array, index, value), emit


@intrinsic
def read(_: Any, cls: Any, array: Any, index: Any) -> Any:
    """The memory at `array[index]` as one scalar of type `cls`."""
    kind = cls.instance_type

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        target, size = context.get_value_type(kind), INT64(kind.bitwidth // 8)
        return builder.load(pointer(context, builder, (array, index), args[1:], target, size), align=1)

    return kind(cls, array, index), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading the cache line at `array[index]`. Any index is safe."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        line = pointer(context, builder, (array, index), args, ir.IntType(8))
        call(builder, "llvm.prefetch.p0", ir.VoidType(), line, INT32(0), INT32(3), INT32(1))

    return types.void(array, index), emit


@intrinsic
def splat(_: Any, cls: Any, value: Any) -> Any:
    """`value` in every lane."""
    kind = cls.instance_type
    return kind(cls, value), lambda context, builder, _, args: _vectors(context, builder, kind, [value], args[1:])[0]


@intrinsic
def lane_numbers(_: Any) -> Any:
    """0 to 15."""
    return I32(), lambda *_: I32.ir(list(range(LANES)))


@intrinsic
def reinterpret(_: Any, cls: Any, value: Any) -> Any:
    """The same bits as another vector or scalar type."""
    kind = cls.instance_type
    return kind(cls, value), lambda context, builder, _, args: builder.bitcast(args[1], context.get_value_type(kind))


@inline
def rough_log(x: float) -> float:
    """To within 0.06, from the bits of a float32: quicker than the library's, and the same on every processor."""
    return (reinterpret(np.int32, np.float32(x)) - 0x3F800000) * (0.6931472 / (1 << 23))


@intrinsic
def convert(_: Any, cls: Any, value: Any) -> Any:
    """The same numbers as another vector type. Floats round to the nearest integer; NaN gives any."""
    kind = cls.instance_type

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x = args[1]
        if value.is_float:
            # Adding 1.5 * 2**23 leaves the rounded integer in the low bits.
            x = builder.bitcast(builder.fadd(x, value.ir([12582912.0] * LANES)), I32.ir)
            x = builder.sub(x, I32.ir([0x4B400000] * LANES))
        elif kind.is_float:
            return (builder.sitofp if value.signed else builder.uitofp)(x, kind.ir)
        if x.type.element.width > kind.ir.element.width:
            return builder.trunc(x, kind.ir)
        return (builder.sext if value.signed else builder.zext)(x, kind.ir)

    return kind(cls, value), emit


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, rounded once wherever the processor can."""
    kind = _first_vector(a, b, c)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = _vectors(context, builder, kind, signature.args, args)
        return call(builder, f"llvm.fmuladd.{kind.suffix}", kind.ir, *operands)

    return kind(a, b, c), emit


@intrinsic
def magnitude(_: Any, a: Any) -> Any:
    """The absolute values of floats."""
    return a(a), lambda context, builder, _, args: call(builder, f"llvm.fabs.{a.suffix}", a.ir, *args)


@intrinsic
def square_root(_: Any, a: Any) -> Any:
    """The square roots of floats, correctly rounded on every processor."""
    return a(a), lambda context, builder, _, args: call(builder, f"llvm.sqrt.{a.suffix}", a.ir, *args)


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    """`a` in the lanes where `mask` holds, else `b`."""
    kind = _first_vector(a, b)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(args[0], *_vectors(context, builder, kind, (a, b), args[1:]))

    return kind(mask, a, b), emit


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    """A comparison's lanes as the bits of an integer, lane 0 lowest."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.lanes)), INT64)

    return types.int64(mask), emit


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """The position of the lowest set bit."""
    return types.int64(types.int64), lambda context, builder, _, args: builder.cttz(args[0], cgutils.true_bit)


@intrinsic
def interleave(_: Any, a: Any, b: Any) -> Any:
    """`a[0], b[0], a[1], b[1], ...` as two vectors."""
    pair = types.UniTuple(a, 2)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        order = [lane + side for lane in range(a.lanes) for side in (0, a.lanes)]
        halves = [shuffle(builder, args[0], args[1], part) for part in (order[: a.lanes], order[a.lanes :])]
        return context.make_tuple(builder, pair, halves)

    return pair(a, b), emit


@intrinsic
def shift_in(_: Any, before: Any, a: Any) -> Any:
    """The last lane of `before`, then all but the last of `a`."""
    lanes = range(a.lanes - 1, 2 * a.lanes - 1)
    return a(before, a), lambda context, builder, _, args: shuffle(builder, args[0], args[1], lanes)


def _reduce_each(builder: Any, vectors: list[Any], combine: Callable[..., Any]) -> Any:
    """Reduce each vector to one lane of the result, by halving: lane `i` meets lane `i + width / 2`."""
    width = vectors[0].type.count
    while width > 1:
        width //= 2
        pairs = list(zip(vectors[::2], vectors[1::2], strict=True)) if len(vectors) > 1 else [vectors * 2]
        lanes = range(vectors[0].type.count * min(2, len(vectors)))
        halves = [[lane for lane in lanes if lane // width % 2 == side] for side in (0, 1)]
        vectors = [combine(*(shuffle(builder, a, b, half) for half in halves)) for a, b in pairs]
    return vectors[0]


def _reduction(combine: Callable[..., Any]) -> Any:
    @intrinsic
    def reduce(_: Any, a: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.extract_element(
                _reduce_each(builder, [*args], lambda x, y: combine(builder, a, x, y)), INT32(0)
            )

        return a.element(a), emit

    return reduce


total, largest, smallest = map(_reduction, (_instruction("add"), _extreme(">"), _extreme("<")))


@intrinsic
def totals(_: Any, vectors: Any) -> Any:
    """The sum of each of a tuple of vectors, as one vector. Each has the same bits as `total` gives."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        add = builder.fadd if vectors.dtype.is_float else builder.add
        return _reduce_each(builder, cgutils.unpack_tuple(builder, args[0]), add)

    return Vector(vectors.dtype.element, vectors.count)(vectors), emit


@inline
def product(a: np.ndarray, b: np.ndarray) -> float:
    """The inner product of two float32 arrays of one length."""
    sums = splat(F32, 0)
    for at in range(0, len(a), LANES):
        sums = fma(load_some(F32, a, at, len(a) - at), load_some(F32, b, at, len(a) - at), sums)
    return np.float64(total(sums))


@inline
def four_bytes(values: np.ndarray, at: int) -> Any:
    """`values[at : at + 4]` in every lane."""
    return reinterpret(U8, splat(I32, read(np.int32, values, at)))


@register_jitable
def line_aligned(memory: np.ndarray) -> np.ndarray:
    """`memory` from the first cache line that starts in it. Unlike an `inline`, this keeps it alive."""
    return memory[-np.int64(memory.ctypes.data) % LINE // memory.itemsize :]
