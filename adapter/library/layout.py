"""The settings of a library's index: its mask, metric and storage."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from adapter.index.hyperplane import IndexHyperplaneLSH
from adapter.index.masked import IndexMaskedLSH
from adapter.mask import DimensionMask
from adapter.models import NoProjectionError, named_projection
from adapter.vectors.metrics import METRIC_INNER_PRODUCT, METRIC_L2

if TYPE_CHECKING:
    from adapter.encoders import Encoder

MetricName = Literal["cosine", "ip", "l2"]
StorageName = Literal["float32", "float16", "int8"]


def default_drop(d: int) -> int:
    """100 of 512 dimensions, and the same share of any other width."""
    return d * 100 // 512


def metric_options(name: MetricName) -> dict[str, Any]:
    """The arguments that give an index this metric."""
    return {"metric": METRIC_L2 if name == "l2" else METRIC_INNER_PRODUCT, "normalize": name == "cosine"}


def metric_name(index: Any) -> MetricName:
    """The inverse of `metric_options`."""
    return "l2" if index.metric_type == METRIC_L2 else "cosine" if index.normalize else "ip"


def mask_of_model(encoder: "Encoder", drop: int | None, required: bool) -> DimensionMask | None:
    """The mask that drops `drop` dimensions, or the default number. Unless `required`, a model may have none."""
    if drop != 0:
        with suppress(*([] if required else [NoProjectionError])):
            W = named_projection(encoder.model, name=encoder.name)[1]
            return DimensionMask.from_weights(W, drop or default_drop(encoder.d), model=encoder.name)
    return None


@dataclass(frozen=True)
class Layout:
    """Two layouts are equal if they store vectors alike. `mask` is as the user chose it, before we fold it."""

    mask: DimensionMask | None = None
    rescore: bool = True
    metric: MetricName = "cosine"
    storage: StorageName = "float32"
    recall: float = field(default=0.99, compare=False)

    @classmethod
    def of(cls, index: Any, unfold: bool) -> Self:
        mask = getattr(index, "mask", None)
        if mask and unfold:
            mask = DimensionMask(mask.d_in, mask.dropped, model=mask.model, fingerprint=mask.fingerprint)
        return cls(mask, getattr(index, "rescore", True), metric_name(index), index.storage, index.recall)

    @property
    def folds(self) -> bool:
        """Whether the mask is folded on the vectors that the index is built with."""
        return bool(self.mask and not (self.rescore or self.mask.folded or self.metric == "l2"))

    def can_supply(self, other: "Layout") -> bool:
        """Whether vectors stored like this have lost nothing that `other` would keep."""
        return self.rescore and self.storage == "float32" and (self.metric != "cosine" or other.metric == "cosine")

    def check(self) -> None:
        """Refuse settings that cannot work together."""
        if not self.rescore and not self.mask:
            raise ValueError("--no-rescore stores masked vectors alone, so it needs a mask")
        self._empty_index(self.mask, 1)

    def build(self, vectors: np.ndarray) -> Any:
        """An index of `vectors`."""
        index = self._empty_index(self.mask.fold(vectors) if self.mask and self.folds else self.mask, vectors.shape[1])
        index.add(vectors)
        return index

    def _empty_index(self, mask: DimensionMask | None, d: int) -> Any:
        options = {"recall": self.recall, "storage": self.storage, **metric_options(self.metric)}
        return IndexMaskedLSH(mask, rescore=self.rescore, **options) if mask else IndexHyperplaneLSH(d, **options)
