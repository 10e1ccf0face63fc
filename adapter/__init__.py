"""Fast embedding search at the recall you ask for, by changing one line of FAISS code."""

from adapter.auditing import AuditReport, audit
from adapter.collection import Collection
from adapter.index.hyperplane import IndexHyperplaneLSH
from adapter.index.masked import IndexMaskedLSH
from adapter.integrations import from_faiss, patch_faiss, replace_faiss, to_faiss
from adapter.integrations.index_io import clone_index, read_index, write_index
from adapter.mask import DimensionMask
from adapter.storage.index_files import IndexFileError
from adapter.threads import get_num_threads, set_num_threads
from adapter.vectors.metrics import METRIC_INNER_PRODUCT, METRIC_L2

__version__ = "0.1.0"
__all__ = [
    "METRIC_INNER_PRODUCT",
    "METRIC_L2",
    "AuditReport",
    "Collection",
    "DimensionMask",
    "IndexFileError",
    "IndexHyperplaneLSH",
    "IndexMaskedLSH",
    "audit",
    "clone_index",
    "from_faiss",
    "get_num_threads",
    "patch_faiss",
    "read_index",
    "replace_faiss",
    "set_num_threads",
    "to_faiss",
    "write_index",
]
