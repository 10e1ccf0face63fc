"""Copy the contents of a FAISS index into one of ours, and back."""

from typing import Any

import numpy as np

from adapter.index.base import Index
from adapter.index.hyperplane import IndexHyperplaneLSH
from adapter.index.masked import IndexMaskedLSH
from adapter.index.settings import METRIC_L2
from adapter.mask import DimensionMask

_FLAT = ("IndexFlat", "IndexFlatIP", "IndexFlatL2")
_LOSSLESS = (*_FLAT, "IndexHNSWFlat", "IndexIVFFlat", "IndexRefineFlat")
_UNIT = 0.02  # how far from 1 the squared length of a stored unit vector can be


def _contents(index: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """The vectors of a FAISS index, and their ids unless those are their positions."""
    import faiss
    from faiss.contrib.inspect_tools import get_invlist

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
        lists = (get_invlist(index.invlists, cell) for cell in range(index.nlist))
        ids, codes = map(np.concatenate, zip(*lists, strict=True))
        order = np.argsort(ids, kind="stable")
        return codes.view(np.float32)[order], ids[order]
    return index.reconstruct_n(0, index.ntotal), None


def _converted(index: Any, ids: np.ndarray | None, mask: DimensionMask | None, options: dict[str, Any]) -> Any:
    import faiss

    from adapter.integrations.wrappers import IndexPreTransform, transforms

    index = faiss.downcast_index(index)
    if isinstance(index, faiss.IndexIDMap):
        return _converted(index.index, faiss.vector_to_array(index.id_map), mask, options)
    if isinstance(index, faiss.IndexPreTransform):
        chain = transforms(index)
        if [getattr(step, "norm", None) for step in chain] == [2]:
            return _converted(index.index, ids, mask, {"normalize": True, **options})
        wrapper = IndexPreTransform(_converted(index.index, ids, mask, options))
        for step in reversed(chain):
            wrapper.prepend_transform(step)
        return wrapper.around(wrapper.index, wrapper.description())  # with transforms of its own
    x, own_ids = _contents(index)
    if mask is None:
        ours: Index = IndexHyperplaneLSH(index.d, index.metric_type, **options)
    else:
        ours = IndexMaskedLSH(mask, index.metric_type, **options)
        if mask.d_in != index.d:
            raise ValueError(f"the mask takes vectors of width {mask.d_in}, and the index has d={index.d}")
    if own_ids is not None:
        ids = own_ids if ids is None else ids[own_ids]
    if ids is None:
        ours.add(x)
    else:
        ours.add_with_ids(x, ids)
    return ours


def from_faiss(index: Any, mask: DimensionMask | None = None, **options: Any) -> Any:
    """An index with the vectors, ids and metric of a FAISS index, which stays as it is.

    `index` must hold its vectors uncompressed, alone or behind an `IndexIDMap` or `IndexPreTransform`.
    With `mask` the result is an `IndexMaskedLSH`. `options` are the constructor's.
    """
    import faiss

    if not isinstance(index, faiss.Index) or not hasattr(index, "this"):
        raise TypeError(f"index must be a FAISS index, got {type(index).__module__}.{type(index).__name__}")
    return _converted(index, None, mask, options)


def to_faiss(index: Any) -> Any:
    """A FAISS flat index with the vectors, ids and metric of `index`, which takes the same queries."""
    import faiss

    if hasattr(index, "around_faiss"):
        return index.around_faiss(to_faiss(index.index))
    if not isinstance(index, Index):
        raise TypeError(f"index must be an lsh-adapter index, got {type(index).__name__}")
    x, ids = index._contents()
    flat: Any = (faiss.IndexFlatL2 if index.metric_type == METRIC_L2 else faiss.IndexFlatIP)(x.shape[1])
    if ids is None:
        flat.add(x)
    else:
        (flat := faiss.IndexIDMap2(flat)).add_with_ids(x, ids)
    if isinstance(index, IndexMaskedLSH) and not index.rescore:
        squares = np.einsum("ij,ij->i", x, x)
        unit = index.normalize or bool((np.abs(squares[squares > 0] - 1) < _UNIT).all())
        if not unit and index.metric_type == METRIC_L2:
            raise ValueError(
                "FAISS cannot scale a masked query back to its length, so with rescore=False and METRIC_L2 "
                "it would find other neighbours, unless the vectors have unit length"
            )
        return index.mask.to_faiss(flat, normalize=unit)
    return faiss.IndexPreTransform(faiss.NormalizationTransform(index.d), flat) if index.normalize else flat
