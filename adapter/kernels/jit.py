"""How kernels are compiled: lazily, without the GIL, and cached on disk where that is possible."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.extending import register_jitable

# Numba's cache notices neither an edit to a callee in another file nor a change of bounds checking,
# so both go into the name under which a kernel is cached.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_STAMP = f"{zlib.crc32(_SOURCES):08x}{'c' if numba.config.BOUNDSCHECK else ''}"  # type: ignore[attr-defined]


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls."""
    function.__qualname__ += f"_{_STAMP}"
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


intrinsic: Any = numba.extending.intrinsic  # whose own type hides that callers leave out the first argument

# Functions that only kernels call. They allocate nothing, so they count no references.
step = register_jitable(error_model="numpy", _nrt=False)
inline = register_jitable(error_model="numpy", _nrt=False, forceinline=True)
