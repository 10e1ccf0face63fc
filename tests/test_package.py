"""The package in a new interpreter."""

import pytest

from tests.index.support import run_python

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


@pytest.mark.parametrize("order", ["adapter, faiss, torch", "torch, faiss, adapter"])
def test_it_shares_a_process_with_faiss_and_torch(order):
    pytest.importorskip("torch")
    assert run_python(f"import {order}{BESIDE}") == "True 200.0\n" * 3


def test_importing_it_imports_no_optional_library():
    assert run_python("import adapter, sys; print({'faiss', 'matplotlib', 'torch'} & set(sys.modules))") == "set()\n"
