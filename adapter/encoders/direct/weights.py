"""Find a model's files on this machine, and apply the layers that its weights file holds."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache
from huggingface_hub.errors import HFValidationError
from safetensors.torch import load_file
from torch.nn import functional

from adapter.encoders.base import Encoder
from adapter.models import weights_fingerprint


def local_file(model: str, filename: str) -> Path | None:
    """A file in a model's folder, or in the part of its repository that has been downloaded."""
    if Path(model).is_dir():
        return path if (path := Path(model, filename)).is_file() else None
    try:
        cached = try_to_load_from_cache(model, filename)
    except HFValidationError:
        return None
    return Path(cached) if isinstance(cached, str) else None


def local_json(model: str, filename: str) -> Any:
    """The content of a model's JSON file, or an empty dictionary if it is not on this machine."""
    return json.loads(path.read_bytes()) if (path := local_file(model, filename)) else {}


def is_plain(config: Mapping[str, Any], understood: set[str], **defaults: Any) -> bool:
    """Whether each setting is either understood or at its default."""
    return all(key in understood or (key in defaults and value == defaults[key]) for key, value in config.items())


class Weights(torch.nn.Module):
    """The tensors of a safetensors file. They are mapped, so only those that are used are read from the disk."""

    def __init__(self, path: Path, norm_eps: float) -> None:
        super().__init__()
        self._tensors, self._norm_eps = load_file(path), norm_eps

    def state_dict(self) -> dict[str, torch.Tensor]:
        return self._tensors

    def __getitem__(self, name: str) -> torch.Tensor:
        self._tensors[name] = self._tensors[name].float()
        return self._tensors[name]

    def linear(self, prefix: str, x: torch.Tensor) -> torch.Tensor:
        return functional.linear(x, self[f"{prefix}weight"], self[f"{prefix}bias"])

    def norm(self, prefix: str, x: torch.Tensor) -> torch.Tensor:
        return functional.layer_norm(x, x.shape[-1:], self[f"{prefix}weight"], self[f"{prefix}bias"], self._norm_eps)


def attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *, heads: int, **masking: Any) -> torch.Tensor:
    """Multi-head attention. The arguments and the result are (batch, tokens, width)."""
    by_head = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in (q, k, v))
    return functional.scaled_dot_product_attention(*by_head, **masking).transpose(1, 2).flatten(2)


class DirectEncoder(Encoder):
    """An encoder whose model is its `Weights`. It runs on the CPU, since starting a GPU takes longer than a query."""

    token_table: str  # the name of the token embeddings

    def __init__(self, name: str, weights: Weights) -> None:
        super().__init__(name, weights, "cpu", progress=False)

    @property
    def fingerprint(self) -> str:
        return weights_fingerprint(self.model[self.token_table].numpy())
