"""`IndexMaskedLSH`: a dimension mask in front of the index."""

from typing import Any

import numpy as np

from adapter.index.base import Index
from adapter.limits import MAX_D
from adapter.mask import DimensionMask
from adapter.validation import one_of, whole_number
from adapter.vectors.metrics import METRIC_INNER_PRODUCT, METRIC_L2


class IndexMaskedLSH(Index):
    """An index of whole vectors whose tables and sketches see only the dimensions that `mask` keeps.

    Args:
        mask: A `DimensionMask`.
        metric: `METRIC_INNER_PRODUCT`, or `METRIC_L2` for squared distances.
        rescore: True keeps the whole vectors and returns their scores. False stores `mask.apply(x)` alone;
            scores and `recall` then refer to that, and `reconstruct` gives zeros for dropped dimensions.
        options: As for `IndexHyperplaneLSH`.
    """

    __slots__ = ("_mask", "_rescore")

    def __init__(
        self, mask: DimensionMask, metric: int = METRIC_INNER_PRODUCT, *, rescore: bool = True, **options: Any
    ) -> None:
        if not isinstance(mask, DimensionMask):
            raise TypeError(
                f"mask must be a DimensionMask, got {type(mask).__name__}; IndexHyperplaneLSH takes a width"
            )
        self._mask, self._rescore = mask, one_of(rescore, "rescore", (False, True))
        super().__init__(whole_number(mask.d_in, "the mask's d_in", 1, MAX_D), metric, **options)
        if mask.folded and not rescore and self.metric_type == METRIC_L2:
            raise ValueError("a folded mask preserves inner products, not distances: with METRIC_L2 use rescore=True")

    def _initialise(self, **arguments: Any) -> None:
        IndexMaskedLSH.__init__(self, **arguments)

    @property
    def mask(self) -> DimensionMask:
        return self._mask

    @property
    def rescore(self) -> bool:
        """Whether whole vectors are stored and scored."""
        return self._rescore

    def _dimensions(self) -> tuple[int, np.ndarray]:
        mask = self._mask
        return (mask.d_in, mask.kept) if self._rescore else (mask.d_out, np.arange(mask.d_out))

    def _arguments(self) -> dict[str, Any]:
        return {"mask": self._mask, "rescore": self._rescore, **self._options()}

    def _to_stored(self, x: np.ndarray, query: bool) -> np.ndarray:
        return x if self._rescore else self._mask.apply_query(x) if query else self._mask.apply(x)

    def _from_stored(self, x: np.ndarray) -> np.ndarray:
        if self._rescore:
            return x
        whole = np.zeros((len(x), self.d), np.float32)
        whole[:, self._mask.kept] = x
        return whole

    def _stored_like(self) -> object:
        return None if self._rescore else self._mask
