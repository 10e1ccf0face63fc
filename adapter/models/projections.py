"""Find, check and prune the last projection of each of a model's towers."""

import copy
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Protocol, get_args

import numpy as np
import xxhash

from adapter.models.loading import is_name, load_model
from adapter.validation import as_array, one_of

Tower = Literal["image", "text"]

# Parameter names. One that ends in `weight` belongs to a Linear, and is stored as (outputs, inputs).
WRAPPERS = r"(module\.|_orig_mod\.|0\.(auto_)?model\.)*"
PROJECTIONS = {
    "image": [
        r"(visual\.)?proj",  # open_clip ViT
        r"visual\.attnpool\.c_proj\.weight",  # open_clip ResNet
        r"visual\.head\.(proj|mlp\.fc2|pool\.proj)\.weight",  # open_clip's head on a timm trunk
        r"visual\.trunk\.(head|head\.fc|fc|classifier)\.weight",  # timm's own head
        r"visual_projection\.weight",  # transformers
    ],
    "text": [
        r"(text\.)?text_projection(\.weight)?",  # open_clip and transformers
        r"text\.proj(\.2)?\.weight",  # open_clip's head on a transformers tower
        r"text_model\.head\.weight",  # transformers SigLIP
        r"\d+\.linear\.weight",  # sentence-transformers Dense
    ],
}
TOWERS = {"image": r"visual[._]|vision_model\.|proj$", "text": r"text[._]|token_embedding\."}


class NoProjectionError(ValueError):
    """The model's vectors do not come out of a linear projection."""


def _has_tower(state: Mapping[str, Any], tower: str) -> bool:
    return any(re.match(f"{WRAPPERS}({TOWERS[tower]})", key) for key in state)


def _projection_keys(state: Mapping[str, Any]) -> dict[str, str]:
    """For each tower that ends in a projection, the name of its weights."""
    return {
        tower: key  # the last match, since Dense layers can be stacked
        for tower, patterns in PROJECTIONS.items()
        for key in state
        if re.fullmatch(f"{WRAPPERS}({'|'.join(patterns)})", key)
    }


def _weights(state: Mapping[str, Any], key: str) -> np.ndarray:
    W = as_array(state[key], key)
    return W.T if key.endswith("weight") else W


def _state(model: Any) -> Mapping[str, Any]:
    """A model's weights by name; none if its Dense head is residual, and so not a projection."""
    residual = any(getattr(layer, "use_residual", False) for layer in model.children())
    return {} if residual else model.state_dict()


def _read_checkpoint(path: Path) -> Mapping[str, Any]:
    from open_clip.factory import load_state_dict

    try:
        return dict(load_state_dict(str(path)))  # tensors only: it runs no pickled code
    except Exception as error:
        raise ValueError(f"{path} is not a checkpoint of plain tensors") from error


def named_projection(model: Any, tower: Tower | None = None, name: str | None = None) -> tuple[str, np.ndarray]:
    """The name of a model or checkpoint file, and its tower's last projection as (inputs, outputs)."""
    if tower is not None:
        one_of(tower, "tower", get_args(Tower))
    if is_name(model) and Path(model).is_file():
        name, state = str(Path(model).resolve()), _read_checkpoint(Path(model))
    else:
        own_name, model = load_model(model)
        name, state = name or own_name, _state(model)
    keys = _projection_keys(state)
    tower = tower or ("image" if _has_tower(state, "image") else "text")
    if tower not in keys:
        other = "".join(f" in its {tower} tower (its {other} tower has one)" for other in keys)
        raise NoProjectionError(
            f"{name} has no final projection{other}, so there is no mask to compute: "
            "index its vectors unmasked, with IndexHyperplaneLSH"
        )
    return name, _weights(state, keys[tower])


def weights_fingerprint(W: np.ndarray) -> str:
    """Identifies a projection by the signs of its weights, which no change of precision or library alters."""
    return xxhash.xxh3_64_hexdigest(np.packbits(np.signbit(W).ravel()).tobytes())


def fingerprints(model: Any) -> dict[str, str]:
    """The fingerprint of each of a loaded model's projections, by tower."""
    state = _state(model)
    return {tower: weights_fingerprint(_weights(state, key)) for tower, key in _projection_keys(state).items()}


class Mask(Protocol):
    """What this module reads of a `DimensionMask`, which is built on it."""

    @property
    def model(self) -> str | None: ...
    @property
    def fingerprint(self) -> str | None: ...
    @property
    def d_in(self) -> int: ...
    @property
    def kept(self) -> np.ndarray: ...


def check_mask(mask: Mask, model: Any, name: str) -> None:
    """Refuse a mask that names a model, if it was not computed from the weights of this one."""
    if mask.model is not None and mask.fingerprint not in fingerprints(model).values():
        raise ValueError(f"the mask was computed from {mask.model}, and {name} has other weights")


def prune(model: Any, mask: Mask) -> Any:
    """A copy of `model` whose projections emit only `mask.kept`."""
    import torch

    name, model = load_model(model)
    state = _state(model)
    keys = _projection_keys(state)
    if not keys or any(_has_tower(state, tower) for tower in TOWERS.keys() - keys.keys()):
        raise NoProjectionError(f"{name} cannot be pruned: not every tower ends in a projection")
    check_mask(mask, model, name)
    if (widths := {_weights(state, key).shape[1] for key in keys.values()}) != {mask.d_in}:
        raise ValueError(f"the mask takes {mask.d_in} dimensions, and {name} emits {max(widths)}")

    def select(layer: Any, attribute: str, axis: int) -> None:
        if (old := getattr(layer, attribute)) is not None:
            new = old.detach().index_select(axis, torch.tensor(mask.kept, device=old.device))
            setattr(layer, attribute, torch.nn.Parameter(new, old.requires_grad))

    def record_width(owner: Any, *attributes: str) -> None:
        for attribute in attributes:
            if getattr(owner, attribute, None) == mask.d_in:
                setattr(owner, attribute, len(mask.kept))

    model = copy.deepcopy(model)
    for key in keys.values():
        *path, attribute = key.split(".")
        layers = [model.get_submodule(".".join(path[:depth])) for depth in range(len(path) + 1)]
        if attribute == "weight":
            select(layers[-1], "weight", 0)
            select(layers[-1], "bias", 0)
        else:
            select(layers[-1], attribute, 1)
        for layer in layers:  # so that the copy describes itself truly, and saves and loads
            record_width(layer, "output_dim", "out_features", "projection_dim")
            config = getattr(layer, "config", None)
            for part in config, getattr(config, "text_config", None), getattr(config, "vision_config", None):
                record_width(part, "projection_dim")
    record_width(model, "embed_dim")
    return model
