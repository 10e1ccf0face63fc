"""Benchmarks. Run each as `python -m benchmarks.NAME`.

Importing this package gives NumPy and FAISS the same, fastest BLAS kernels. FAISS's wheel bundles an old
OpenBLAS that takes recent processors for ancient ones, which makes its flat search and its k-means several
times slower. So NumPy's OpenBLAS detects the processor, and FAISS's is told the answer.
"""

import os

NEWER_THAN_FAISS = {"Cooperlake": "SkylakeX", "SapphireRapids": "SkylakeX"}  # same float32 kernels


def _share_blas_kernels() -> None:
    os.environ.pop("OPENBLAS_CORETYPE", None)
    os.environ.pop("OPENBLAS_L2_SIZE", None)
    import numpy  # noqa: F401  (loads its OpenBLAS, which reads the environment once)
    from threadpoolctl import threadpool_info

    for library in threadpool_info():
        if library["prefix"] == "libscipy_openblas":
            kernels = library["architecture"]
            os.environ["OPENBLAS_CORETYPE"] = NEWER_THAN_FAISS.get(kernels, kernels)


_share_blas_kernels()
