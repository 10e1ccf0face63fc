"""How kernels are compiled: lazily, without the GIL, and cached on disk where that is possible."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.extending import register_jitable

from adapter.compiler.stamp import stamp

_CHECKED = "c" if numba.config.BOUNDSCHECK else ""  # type: ignore[attr-defined]


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls."""
    # Numba caches a kernel under its name, and would notice neither of these changes by itself.
    function.__qualname__ += f"_{stamp(function.__module__)}{_CHECKED}"
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)  # type: ignore[call-overload]
    with suppress(RuntimeError):  # nowhere to write: compile in every process
        compiled.enable_caching()
    return compiled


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
