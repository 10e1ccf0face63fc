"""The classes of processor that kernels are compiled for in advance, and the one that this machine is in."""

import platform
from typing import NamedTuple

import numba
from numba.core.codegen import get_host_cpu_features
from numba.core.registry import cpu_target
from numpy._core._multiarray_umath import __cpu_features__

_config = vars(numba.config)
_FORCED = _config["CPU_NAME"] is not None or _config["CPU_FEATURES"] is not None


class Target(NamedTuple):
    """What LLVM compiles for, as `NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES` would give it."""

    processor: str
    features: str

    @property
    def enabled(self) -> set[str]:
        return {feature[1:] for feature in self.features.split(",") if feature.startswith("+")}


# A class lists all that its processor's name implies, and then whatever else `isa.py` asks about. The best is first.
_V3 = "+avx,+avx2,+bmi,+bmi2,+crc32,+cx16,+f16c,+fma,+lzcnt,+movbe,+popcnt,+sahf,+sse3,+sse4.1,+sse4.2,+ssse3,+xsave"
_V4 = f"{_V3},+avx512bw,+avx512cd,+avx512dq,+avx512f,+avx512vl"
X86_CLASSES = [
    Target("x86-64-v4", f"{_V4},+avx512vnni"),
    Target("x86-64-v4", _V4),
    Target("x86-64-v3", f"{_V3},+avxvnni"),
    Target("x86-64-v3", _V3),
]
ARM_CLASSES = [Target("generic", "+dotprod"), Target("generic", "")]  # NEON is implied

_MACHINE = platform.machine().lower()
ARM = _MACHINE in ("aarch64", "arm64")
CLASSES = ARM_CLASSES if ARM else X86_CLASSES if _MACHINE in ("x86_64", "amd64") else []

# LLVM does not report ARM's dot product everywhere. NumPy asks the operating system.
_UNREPORTED = {"dotprod"} if __cpu_features__.get("ASIMDDP") and not _FORCED else set()
if _UNREPORTED:  # Numba reads this once, when any library first needs its compiler
    _config["CPU_FEATURES"] = f"{get_host_cpu_features()},+dotprod".lstrip(",")

HOST = Target(*cpu_target.target_context.codegen().magic_tuple()[1:])  # what this process compiles for


def class_of(features: set[str], classes: list[Target]) -> Target | None:
    """The best of `classes` whose code runs on a processor with these features."""
    return next((target for target in classes if target.enabled <= features), None)


# What this process prefers to load. A target that is forced through Numba's variables is in no class.
PREFERRED = HOST if _FORCED else class_of(HOST.enabled | _UNREPORTED, CLASSES) or HOST
