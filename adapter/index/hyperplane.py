"""`IndexHyperplaneLSH`: the index, with no mask."""

from typing import Any

import numpy as np

from adapter.index.base import Index
from adapter.index.settings import METRIC_INNER_PRODUCT
from adapter.validation import MAX_D, whole_number


class IndexHyperplaneLSH(Index):
    """A multi-table hyperplane LSH index that stands in for `faiss.IndexFlatIP` or `IndexFlatL2`.

    Args:
        d: The width of the vectors.
        metric: `METRIC_INNER_PRODUCT`, or `METRIC_L2` for squared distances.
        recall: The mean share of the true neighbours to find. 1 is exact.
        normalize: Scale vectors and queries to unit length, so that inner products are cosines.
        n_tables: By default 2, or 25 with Gaussian planes.
        n_bits: The greatest depth of a table or, with Gaussian planes, the planes in each.
        n_probes: A fixed number of buckets to probe for each table, in place of `recall`.
        planes: "fitted" to the data, or "gaussian" for textbook LSH, to which `recall` does not apply.
        seed: Decides the planes.
        storage: "float32", "float16" or "int8". Scores and `recall` refer to the vectors as stored.
    """

    __slots__ = ()

    def __init__(
        self,
        d: int,
        metric: int = METRIC_INNER_PRODUCT,
        *,
        recall: float = 0.99,
        normalize: bool = False,
        n_tables: int | None = None,
        n_bits: int | None = None,
        n_probes: int | None = None,
        planes: str = "fitted",
        seed: int = 0,
        storage: str = "float32",
    ) -> None:
        d = whole_number(d, "d", 1, MAX_D)
        super().__init__(
            d,
            d,
            np.arange(d),
            metric,
            recall=recall,
            normalize=normalize,
            n_tables=n_tables,
            n_bits=n_bits,
            n_probes=n_probes,
            planes=planes,
            seed=seed,
            storage=storage,
        )

    def _arguments(self) -> dict[str, Any]:
        return {"d": self.d, **self._options()}
