"""Groups of arrays that kernels take by reference.

A named tuple of twenty arrays costs microseconds to pass from Python, and is copied at every call between
kernels. A record writes its fields once into a row of 64-bit words (a number or an `IntEnum` as itself, a
nested record as its address, an array as its address and shape), and a kernel reads them from there:

    kernel(store.address)            # Python, which keeps `store` alive during the call
    store = view(Store, address)     # the kernel; then `store.data[row]`, `store.d`
"""

import dataclasses
import struct
from array import array as packed
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, dataclass_transform

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import models, register_model, typeof_impl
from numba.np.arrayobj import populate_array
from numba.np.numpy_support import as_dtype

from adapter.compiler.jit import intrinsic, keep_loops_as_written

# The array types that a record's fields and a kernel's parameters are declared with. All are C-contiguous.
Bools = Annotated[np.ndarray, types.boolean[::1]]
Bytes = Annotated[np.ndarray, types.uint8[::1]]
ByteRows = Annotated[np.ndarray, types.uint8[:, ::1]]
Int8s = Annotated[np.ndarray, types.int8[::1]]
Int8Rows = Annotated[np.ndarray, types.int8[:, ::1]]
Ints = Annotated[np.ndarray, types.int32[::1]]
IntRows = Annotated[np.ndarray, types.int32[:, ::1]]
Longs = Annotated[np.ndarray, types.int64[::1]]
LongRows = Annotated[np.ndarray, types.int64[:, ::1]]
Floats = Annotated[np.ndarray, types.float32[::1]]
FloatRows = Annotated[np.ndarray, types.float32[:, ::1]]
DoubleRows = Annotated[np.ndarray, types.float64[:, ::1]]
# Only for kernels: a record's arrays have at most two dimensions.
LongCubes = Annotated[np.ndarray, types.int64[:, :, ::1]]
FloatCubes = Annotated[np.ndarray, types.float32[:, :, ::1]]

_WORD = ir.IntType(64)


class Reference(types.Type):
    """Numba's type for the address of a record. `fields` maps each name to its first word and its type."""

    def __init__(self, name: str, fields: dict[str, tuple[int, Any]]) -> None:
        self.fields = fields
        super().__init__(f"Reference({name})")


def _numba_type(hint: Any) -> Any:
    if isinstance(hint, _RecordType):
        return hint.reference
    if isinstance(hint, type):
        return types.int64 if issubclass(hint, int) else types.float64
    return hint.__metadata__[0]


@dataclass_transform()  # frozen for Python, but kernels may set its numbers
class _RecordType(type):
    """Makes each subclass of `Record` a frozen dataclass and lays out its words."""

    reference: Reference

    def __init__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> None:
        dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        fields: dict[str, tuple[int, Any]] = {}
        word = 0
        for field in dataclasses.fields(cls):
            fields[field.name] = (word, kind := _numba_type(field.type))
            word += 1 + getattr(kind, "ndim", 0)
        cls.reference = Reference(name, fields)
        cls.dtypes = {name: as_dtype(kind.dtype) for name, (_, kind) in fields.items() if hasattr(kind, "ndim")}


class Record(metaclass=_RecordType):
    """Base of the records. Kernels may assign to a number; Python keeps seeing the value it gave."""

    reference: ClassVar[Reference]
    address: ClassVar[int]  # set on each instance, but not a field
    dtypes: ClassVar[dict[str, np.dtype]]

    def __post_init__(self) -> None:
        words = packed("q", self._words())
        self.__dict__.update(_memory=words, address=words.buffer_info()[0])

    def _words(self) -> Iterator[int]:
        for name, (_, kind) in self.reference.fields.items():
            value = getattr(self, name)
            if name in self.dtypes:
                if value.dtype != self.dtypes[name] or value.ndim != kind.ndim or not value.flags.c_contiguous:
                    raise TypeError(f"{name} must be {kind}, got {value.dtype} of shape {value.shape}")
                yield value.ctypes.data
                yield from value.shape
            elif kind is types.float64:
                yield from struct.unpack("q", struct.pack("d", value))
            else:
                yield int(value) if kind is types.int64 else value.address

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, name) for name in self.reference.fields)

    @property
    def nbytes(self) -> int:
        """The size of the arrays, those of nested records included."""
        return sum(getattr(getattr(self, name), "nbytes", 0) for name in self.reference.fields)


@typeof_impl.register(_RecordType)
def _type_of_class(cls: Any, _: Any) -> Any:
    return types.TypeRef(cls.reference)


@register_model(Reference)
class _ReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Reference) -> None:
        super().__init__(manager, kind, _WORD)


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = Reference

    def generic_resolve(self, reference: Reference, name: str) -> Any:  # type: ignore[override]
        return reference.fields[name][1] if name in reference.fields else None


def _slot(builder: Any, address: Any, word: int, kind: Any) -> Any:
    return builder.gep(builder.inttoptr(address, kind.as_pointer()), [_WORD(word)], inbounds=True)


@lower_getattr_generic(Reference)
def _read(context: Any, builder: Any, reference: Reference, address: Any, name: str) -> Any:
    keep_loops_as_written(builder)
    word, kind = reference.fields[name]

    def constant(word: int, kind: Any = _WORD) -> Any:
        value = builder.load(_slot(builder, address, word, kind))
        value.set_metadata("invariant.load", builder.module.add_metadata([]))  # so that loops hoist it
        return value

    if isinstance(kind, Reference):
        return constant(word)
    if not isinstance(kind, types.Array):
        return builder.load(_slot(builder, address, word, context.get_value_type(kind)))
    array = context.make_array(kind)(context, builder)
    shape = [constant(word + 1 + axis) for axis in range(kind.ndim)]
    itemsize = _WORD(kind.dtype.bitwidth // 8)
    strides = [itemsize] if kind.ndim == 1 else [builder.mul(shape[1], itemsize), itemsize]
    shape, strides = (cgutils.pack_array(builder, sizes) for sizes in (shape, strides))
    populate_array(array, constant(word, array.data.type), shape, strides, itemsize, meminfo=None)
    return array._getvalue()


@lower_setattr_generic(Reference)
def _write(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    word, kind = signature.args[0].fields[name]
    value = context.cast(builder, args[1], signature.args[1], kind)
    builder.store(value, _slot(builder, args[0], word, value.type))


@intrinsic
def view(_: Any, cls: Any, address: Any) -> Any:
    """The record of class `cls` at `address`."""
    return cls.instance_type(cls, types.int64), lambda context, builder, signature, args: args[1]
