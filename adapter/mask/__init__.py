"""Choose the dimensions of an embedding to drop, from the weights of the model's last projection."""

from adapter.mask.dimension_mask import DimensionMask

__all__ = ["DimensionMask"]
