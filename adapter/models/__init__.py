"""Load models from open_clip, transformers and sentence-transformers, and find their last projections."""

from adapter.models.loading import load_model, model_name
from adapter.models.projections import (
    NoProjectionError,
    Tower,
    check_mask,
    named_projection,
    prune,
    weights_fingerprint,
)

__all__ = [
    "NoProjectionError",
    "Tower",
    "check_mask",
    "load_model",
    "model_name",
    "named_projection",
    "prune",
    "weights_fingerprint",
]
