import numpy as np
import pytest

from benchmarks.datasets import VectorSet


@pytest.fixture(scope="session")
def tiny():
    """1,500 clustered unit vectors and 50 queries."""
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((20, 12))
    latent = centres[rng.integers(20, size=1_550)] + 0.7 * rng.standard_normal((1_550, 12))
    rows = (latent @ rng.standard_normal((12, 64)) + 0.3 * rng.standard_normal((1_550, 64))).astype(np.float32)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    return VectorSet("tiny", rows[:-50], rows[-50:])


@pytest.fixture
def tiny_file(tiny, tmp_path):
    np.save(tmp_path / "tiny.npy", np.vstack([tiny.base, tiny.queries]))
    return tmp_path / "tiny.npy"
