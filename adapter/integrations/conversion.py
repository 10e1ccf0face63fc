"""Copy the contents of a FAISS index into one of ours, and back."""

import copy
from typing import Any

import numpy as np

from adapter.index.base import Index
from adapter.index.foreign import faiss_contents, is_faiss_index, only_normalizes, transforms
from adapter.index.hyperplane import IndexHyperplaneLSH
from adapter.index.masked import IndexMaskedLSH
from adapter.integrations.hooks import patches
from adapter.mask import DimensionMask
from adapter.vectors.metrics import METRIC_L2

_UNIT = 0.02  # how far from 1 the squared length of a stored unit vector can be


def _converted(index: Any, ids: np.ndarray | None, mask: DimensionMask | None, options: dict[str, Any]) -> Any:
    import faiss

    from adapter.integrations.wrappers import CLASSES, IndexPreTransform

    index = faiss.downcast_index(index)
    if isinstance(index, faiss.IndexIDMap):
        inner = _converted(index.index, faiss.vector_to_array(index.id_map), mask, options)
        return CLASSES[type(index).__name__].around(inner, {}) if patches else inner
    if isinstance(index, faiss.IndexPreTransform):
        if only_normalizes(index):
            return _converted(index.index, ids, mask, {"normalize": True, **options})
        wrapper = IndexPreTransform(_converted(index.index, ids, mask, options))
        for step in reversed(transforms(index)):
            wrapper.prepend_transform(step)
        return wrapper.around(wrapper.index, wrapper.description())  # with transforms of its own
    x, own_ids = faiss_contents(index)
    if ids is None and isinstance(index, faiss.IndexIVF):
        options = {"stable_ids": True, **options}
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
    With `mask` the result is an `IndexMaskedLSH`. `options` are the constructor's. Under `patch_faiss`, an
    `IndexIDMap` stays one, around our index. Otherwise our index holds the ids itself.
    """
    if not is_faiss_index(index := getattr(index, "_plain", index)):  # one that `replace_faiss` gave stays ours
        raise TypeError(f"index must be a FAISS index, got {type(index).__module__}.{type(index).__name__}")
    return _converted(index, None, mask, options)


def to_faiss(index: Any) -> Any:
    """A FAISS flat index with the vectors, ids and metric of `index`, which takes the same queries."""
    import faiss

    if hasattr(index, "around_faiss"):
        index = copy.copy(index)  # no other thread changes the copy between two readings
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
