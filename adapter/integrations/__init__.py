"""The bridge to FAISS, which is imported only when a call needs it."""

from adapter.integrations.conversion import from_faiss, to_faiss
from adapter.integrations.patching import patch_faiss
from adapter.integrations.replacement import replace_faiss

__all__ = ["from_faiss", "patch_faiss", "replace_faiss", "to_faiss"]
