"""Read the vectors and ids out of FAISS's own indexes, to convert or to merge them."""

import sys
from typing import Any

import numpy as np

_FLAT = ("IndexFlat", "IndexFlatIP", "IndexFlatL2")
_LOSSLESS = (*_FLAT, "IndexHNSWFlat", "IndexIVFFlat", "IndexRefineFlat")


def is_faiss_index(index: Any) -> bool:
    """Whether `index` is one of FAISS's, without importing FAISS. Our wrappers have no C++ object."""
    return isinstance(index, getattr(sys.modules.get("faiss"), "Index", ())) and hasattr(index, "this")


def transforms(index: Any) -> list[Any]:
    """The steps of an `IndexPreTransform`, which it owns."""
    import faiss

    return [faiss.downcast_VectorTransform(index.chain.at(at)) for at in range(index.chain.size())]


def only_normalizes(index: Any) -> bool:
    """Whether an `IndexPreTransform` does what `normalize=True` does."""
    return [getattr(step, "norm", None) for step in transforms(index)] == [2]


def _ivf_contents(index: Any) -> tuple[np.ndarray, np.ndarray]:
    """The vectors and ids, in the order of the ids. Lists are read one by one, so that there is only one copy."""
    from faiss.contrib.inspect_tools import get_invlist

    ids = np.concatenate([get_invlist(index.invlists, cell)[0] for cell in range(index.nlist)])
    order = np.argsort(ids, kind="stable")
    x, places, start = np.empty((len(ids), index.d), np.float32), np.argsort(order), 0
    for cell in range(index.nlist):
        codes = get_invlist(index.invlists, cell)[1]
        x[places[start : start + len(codes)]] = codes.view(np.float32)
        start += len(codes)
    return x, ids[order]


def faiss_contents(index: Any, normalized: bool = False) -> tuple[np.ndarray, np.ndarray | None]:
    """The vectors of a FAISS index, which may be a view, and their ids unless those are their positions.

    With `normalized`, vectors that the index has scaled to unit length will do.
    """
    import faiss

    index = faiss.downcast_index(index)
    if isinstance(index, faiss.IndexIDMap):
        (x, places), ids = faiss_contents(index.index, normalized), faiss.vector_to_array(index.id_map)
        return x, ids if places is None else ids[places]
    if normalized and isinstance(index, faiss.IndexPreTransform) and only_normalizes(index):
        return faiss_contents(index.index, normalized)
    if (kind := type(index).__name__) not in _LOSSLESS:
        raise TypeError(
            f"cannot take the original vectors from a faiss.{kind}, only from {', '.join(_LOSSLESS)}: "
            "add them to a new index"
        )
    if not index.ntotal:
        return np.empty((0, index.d), np.float32), None
    if kind in _FLAT:
        return faiss.rev_swig_ptr(index.get_xb(), index.ntotal * index.d).reshape(-1, index.d), None
    if kind == "IndexIVFFlat":
        return _ivf_contents(index)
    return np.asarray(index.reconstruct_n(0, index.ntotal)), None
