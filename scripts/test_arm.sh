#!/usr/bin/env bash
# Compile the ARM kernels under emulation as a wheel would hold them, and compare their neighbours with this machine's.
# On Debian: apt install mmdebstrap qemu-user-static. Run it from a checkout, with the project's Python on the PATH.
# usage: scripts/test_arm.sh [FOLDER] [PROCESSOR]; neoverse-n1 has the dot-product instructions, and cortex-a72 has not.
set -euo pipefail
folder=$(realpath "${1:-data/arm}")
processor=${2:-neoverse-n1}
features=$([[ $processor == cortex-a72 ]] || echo +dotprod)

if [[ ! -d $folder/packages ]]; then
    mkdir -p "$folder"
    mmdebstrap --variant=extract --architectures=arm64 --include=python3,libstdc++6 bookworm "$folder/root"
    python -m pip install --target "$folder/packages" --only-binary :all: --python-version 3.11 \
        --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 numba pytest threadpoolctl xxhash
fi

emulated() {
    PYTHONPATH=$folder/packages NUMBA_CACHE_DIR=$folder \
        qemu-aarch64-static -cpu "$processor" -L "$folder/root" "$folder/root/usr/bin/python3.11" "$@"
}

results=$(mktemp -d)
trap 'rm -r "$results"' EXIT
python -m tests.compiler.searches "$results"
NUMBA_CPU_NAME=generic NUMBA_CPU_FEATURES=$features emulated -m adapter.compiler.build >/dev/null

# From here on nothing is forced, so the processor's features must be detected.
emulated -c "from adapter.compiler.isa import FEATURES; assert ('dotprod' in FEATURES) == bool('$features')"
emulated -m pytest -q tests/compiler/test_isa.py
NUMBA_DISABLE_JIT=1 emulated -m tests.compiler.searches "$results"
python - "$results"/*.npz <<'END'
import sys
import numpy as np
from tests.compiler.searches import assert_same_neighbours
a, b = map(np.load, sys.argv[1:])
assert_same_neighbours(a, b, fused=True)
assert_same_neighbours(b, a, fused=True)
print("ARM gives the same neighbours and scores")
END
