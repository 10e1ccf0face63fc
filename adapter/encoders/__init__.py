"""Turn texts and images into vectors. Needs the `models` extra."""

from typing import Any

from adapter.encoders.base import Encoder
from adapter.encoders.clip import ClipEncoder, is_clip
from adapter.encoders.text import TextEncoder
from adapter.models import load_model

__all__ = ["ClipEncoder", "Encoder", "TextEncoder", "load_encoder"]


def load_encoder(model: Any, **options: Any) -> Encoder:
    """The encoder that suits `model`, a name or a loaded model. `options` go to its constructor."""
    name, model = load_model(model)
    return (ClipEncoder if is_clip(model) else TextEncoder)(model, name=name, **options)
