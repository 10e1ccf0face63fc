"""Turn texts and images into vectors. Needs the `models` extra.

The encoders are imported on first use, so that `adapter.encoders.images` can be used without waiting for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from adapter.models import load_model

if TYPE_CHECKING:
    from adapter.encoders.base import Encoder
    from adapter.encoders.clip import ClipEncoder
    from adapter.encoders.text import TextEncoder

__all__ = ["ClipEncoder", "Encoder", "TextEncoder", "load_encoder"]
_MODULES = {"ClipEncoder": "clip", "Encoder": "base", "TextEncoder": "text"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def load_encoder(model: Any, **options: Any) -> "Encoder":
    """The encoder that suits `model`, a name or a loaded model. `options` go to its constructor."""
    from adapter.encoders.clip import ClipEncoder, is_clip
    from adapter.encoders.text import TextEncoder

    name, model = load_model(model)
    return (ClipEncoder if is_clip(model) else TextEncoder)(model, name=name, **options)
