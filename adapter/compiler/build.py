"""Compile every kernel in advance, for each class of processor. None is run, so AVX2 can compile for AVX-512.

Numba has one target for a process, so each class gets a process: `python -m adapter.compiler.build [FOLDER]`.
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from adapter.compiler.cache import FOLDERS
from adapter.compiler.jit import KERNELS, compile_all
from adapter.compiler.targets import CLASSES, PREFERRED, Target
from adapter.threads import get_num_threads

_ROOT = str(Path(__file__).parents[2])


def _compile_for(folder: Path | None, target: Target) -> list[str]:
    # Numba's other settings, such as bounds checking, are for the process that has them.
    inherited = {name: value for name, value in os.environ.items() if name[:6] != "NUMBA_" or name == "NUMBA_CACHE_DIR"}
    environment = inherited | {
        "NUMBA_CPU_NAME": target.processor,
        "NUMBA_CPU_FEATURES": target.features,
        "PYTHONPATH": os.pathsep.join(filter(None, [_ROOT, os.environ.get("PYTHONPATH")])),
    }
    command = [sys.executable, "-P", "-m", __name__, *([str(folder)] if folder else [])]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"compiling for {target.processor} ended with status {done.returncode}:\n{done.stderr}")
    return done.stdout.splitlines()


def build(folder: Path | None = None) -> list[str]:
    """Store the kernels for every class and for this machine, and return the folders that hold them.

    They go to `folder` if it is given. Otherwise only those that are missing are compiled, into the usual folders.
    """
    with ThreadPoolExecutor(get_num_threads()) as pool:
        held = pool.map(partial(_compile_for, folder), dict.fromkeys([*CLASSES, PREFERRED]))
        return sorted(set().union(*held))


def _main(*folder: str) -> None:
    FOLDERS[:] = [*map(Path, folder)] or FOLDERS
    compile_all()
    for each in KERNELS:
        if not (found := next(each.files.stored(each.declared), None)):
            sys.exit(1)  # the cache has said why
        print(found[0])


if __name__ == "__main__":
    _main(*sys.argv[1:])
