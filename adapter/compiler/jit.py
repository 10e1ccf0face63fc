"""How kernels are compiled: for the types that they declare, without the GIL, and in advance where possible."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.core.errors import TypingError
from numba.core.registry import CPUDispatcher
from numba.core.typeconv import Conversion
from numba.extending import as_numba_type, register_jitable

from adapter.compiler.cache import KernelCache

_Dispatcher: Any = CPUDispatcher  # untyped, because Numba's annotations leave out its private parts


class UndeclaredTypesWarning(RuntimeWarning):
    """A kernel was called with other types than it declares, so it is compiled again. That is a bug in the caller."""


def _declared_type(function: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    hint = parameter.annotation
    try:
        return hint.__metadata__[0] if hasattr(hint, "__metadata__") else as_numba_type(hint)
    except TypingError:
        raise TypeError(
            f"the kernel {function.__name__} must declare `{parameter.name}` as int, float, bool, a tuple of those, "
            f"or an array type from adapter.compiler.record, not as {hint}"
        ) from None


class Kernel(_Dispatcher):
    """A function with one signature, which its annotations give. So it can be compiled without being called."""

    def __init__(self, function: Callable[..., Any]) -> None:
        options = {"nopython": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
        super().__init__(function, targetoptions=options)
        parameters = inspect.signature(function).parameters.values()
        self.declared = tuple(_declared_type(function, each) for each in parameters)
        self.files = self._cache = KernelCache(function)
        self._aliases: set[tuple[Any, ...]] = set()  # other types that lead to the same code

    def _fits(self, given: Any, declared: Any) -> bool:
        """A read-only array passes for a writable one, as it does in a record."""
        given = given.copy(readonly=False) if isinstance(given, numba.types.Array) else given
        return self.typingctx.can_convert(given, declared) in (Conversion.exact, Conversion.promote, Conversion.safe)

    def _compile_for_args(self, *args: Any) -> Any:
        """Numba calls this when Python first passes arguments of these types, and then calls the result."""
        given: tuple[Any, ...] = tuple(map(self.typeof_pyval, args))
        if not all(map(self._fits, given, self.declared)):
            warnings.warn(f"{self.__name__} declares {self.declared}, but got {given}", UndeclaredTypesWarning, 2)
            return super()._compile_for_args(*args)
        entry_point = self.compile(self.declared)
        if self.stats.cache_misses:  # one wait now, and none in a later call
            compile_all()
        with global_compiler_lock:
            if given not in self._aliases and given not in self.overloads:  # two entries would be ambiguous
                self._aliases.add(given)
                self._insert([kind._code for kind in given], entry_point, False)
        return entry_point


KERNELS: list[Kernel] = []


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls. It must not write to an array that may be read-only."""
    KERNELS.append(compiled := Kernel(function))
    return compiled


def compile_all() -> None:
    """Load every kernel, and compile those that are not stored."""
    for each in KERNELS:
        each.compile(each.declared)


def keep_loops_as_written(builder: Any) -> None:
    """Stop LLVM unrolling or vectorising the function being built.

    Its loops are short, or use whole vectors already, so either would only add branches and compile time.
    """
    builder.function.attributes.add("optsize")
    builder.function.attributes.add("noimplicitfloat")


intrinsic: Any = numba.extending.intrinsic  # untyped, because callers leave out the first argument


@intrinsic
def loops_as_written(_: Any) -> Any:
    """`keep_loops_as_written` for the caller. Reading a record or loading a vector has that effect too."""
    return numba.void(), lambda context, builder, *_: keep_loops_as_written(builder)


# Decorators for the functions that kernels call. A `step` is compiled once, and an `inline` into each caller.
# Neither may allocate, because they count no references.
step = register_jitable(error_model="numpy", _nrt=False)
inline = register_jitable(error_model="numpy", _nrt=False, forceinline=True)
