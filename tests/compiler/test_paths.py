"""Force each lesser x86 path in a new process. `scripts/test_arm.sh` does the same for ARM."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from adapter.compiler.isa import FEATURES, PATH
from tests.compiler import searches
from tests.index.support import ROOT

# Each path's processor, and its features.
PATHS = {
    "avx2": ("haswell", {"ssse3", "avx", "avx2", "fma", "f16c"}),
    "ssse3": ("core2", {"ssse3"}),
    "portable": ("x86-64", {"sse2"}),
}


@pytest.mark.skipif(bool(numba.config.BOUNDSCHECK), reason="every path reads the same memory")
@pytest.mark.parametrize("path", PATHS)
def test_a_lesser_path_gives_the_same_neighbours(path, tmp_path):
    processor, features = PATHS[path]
    if path == PATH or not features <= FEATURES:
        pytest.skip(f"this processor's own path is {PATH}")
    ours = searches.run(tmp_path)
    forced = {"NUMBA_CPU_NAME": processor, "NUMBA_CPU_FEATURES": ",".join(f"+{f}" for f in sorted(features))}
    for arguments in ["pytest", "-q", "tests/compiler/test_isa.py"], ["tests.compiler.searches", tmp_path]:
        subprocess.run([sys.executable, "-m", *arguments], cwd=ROOT, env=os.environ | forced, check=True)
    searches.assert_same_neighbours(np.load(tmp_path / f"{path}.npz"), ours, "fma" in features)
