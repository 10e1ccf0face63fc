"""`IndexHyperplaneLSH`: the index, with no mask."""

from typing import Any

from adapter.index.base import Index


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
        stable_ids: `add` gives ids from `ntotal` on, which removal does not shift, as in FAISS's IVF indexes.
    """

    __slots__ = ()

    def _arguments(self) -> dict[str, Any]:
        return {"d": self.d, **self._options()}
