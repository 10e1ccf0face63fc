"""The package in a new interpreter."""

import os
import shutil

import pytest

from tests.index.support import ROOT, run_python

BESIDE = """
import numpy as np
x = np.random.default_rng(0).standard_normal((2500, 16), np.float32)
adapter.set_num_threads(2), faiss.omp_set_num_threads(2), torch.set_num_threads(2)
ours, flat = adapter.IndexHyperplaneLSH(16, adapter.METRIC_L2), faiss.IndexFlatL2(16)
for index in ours, flat, ours:
    index.add(x)
    found = index.search(x[:200], 1)[1].ravel()
    print((found == range(200)).all(), (torch.ones(200, 200) @ torch.ones(200)).max().item())
"""

UNPRIVILEGED = """
import ctypes, os, pathlib
if os.geteuid() == 0:  # give up the capabilities with which root writes anywhere
    assert ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()) == 0
import adapter
index = adapter.IndexHyperplaneLSH(2)
index.add([[1, 0], [0, 1]])
print(index.search([0, 2], 1)[1].item(), pathlib.Path(adapter.__file__).parents[1])
"""


@pytest.mark.parametrize("order", ["adapter, faiss, torch", "torch, faiss, adapter"])
def test_it_shares_a_process_with_faiss_and_torch(order):
    pytest.importorskip("torch")
    assert run_python(f"import {order}{BESIDE}") == "True 200.0\n" * 3


def test_importing_it_imports_no_optional_library():
    assert run_python("import adapter, sys; print({'faiss', 'matplotlib', 'torch'} & set(sys.modules))") == "set()\n"


def test_a_read_only_install_and_home_work_without_the_compile_cache(tmp_path):
    shutil.copytree(ROOT / "adapter", tmp_path / "adapter", ignore=shutil.ignore_patterns("__pycache__"))
    paths = [tmp_path, *tmp_path.rglob("*")]
    for path in paths:
        path.chmod(0o555)
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    try:
        printed = run_python(UNPRIVILEGED, cwd=tmp_path, env=environment | {"HOME": str(tmp_path)})
    finally:
        for path in paths:
            path.chmod(0o755)
    assert printed == f"1 {tmp_path}\n"
    assert {tmp_path, *tmp_path.rglob("*")} == set(paths)
