"""From a model's name or folder to the loaded model, through whichever library saved it."""

import json
import os
from pathlib import Path
from typing import Any

CHECKPOINT_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt")
UNNAMED = "an unnamed"  # open_clip's models do not record what they were loaded from


def is_name(model: Any) -> bool:
    """Whether `model` names a model, as opposed to being one."""
    return isinstance(model, str | os.PathLike)


def model_name(model: Any) -> str:
    """The best name that a loaded model knows for itself."""
    names = (getattr(module, "name_or_path", None) for module in model.modules())
    return next(filter(None, names), f"{UNNAMED} {type(model).__name__}")


def load_model(model: Any) -> tuple[str, Any]:
    """The name that loads `model` again from any folder, and the model. A loaded model is passed through.

    ViT-B-32:openai, ViT-B-32:weights.pt    an open_clip architecture, and its tag or checkpoint file
    hf-hub:org/repo                         open_clip weights on the Hugging Face Hub
    org/repo, or a folder                   transformers, sentence-transformers or open_clip
    """
    if not is_name(model):
        if not hasattr(model, "modules"):
            raise ValueError(f"model must be a torch module, a name or a path, got {type(model).__name__}")
        return model_name(model), model
    name = os.fspath(model)
    if Path(name).is_file():
        raise ValueError(f"{name} is a file: name its folder, or its open_clip architecture as ViT-B-32:{name}")
    if Path(name).is_dir():
        name = str(Path(name).resolve())
    elif name.startswith(("hf-hub:", "local-dir:")):
        return _load_open_clip(name)
    elif name.startswith((".", "/", "~")) or (name.endswith(CHECKPOINT_SUFFIXES) and ":" not in name):
        raise FileNotFoundError(f"there is no model at {name}")
    elif spec := _open_clip_spec(name):
        return _load_open_clip(*spec)

    modules = {module["type"].rsplit(".", 1)[-1] for module in model_json(name, "modules.json") or ()}
    if modules - {"Transformer", "Pooling", "Normalize"}:  # transformers alone would leave these layers out
        from sentence_transformers import SentenceTransformer

        return name, SentenceTransformer(name, device="cpu")
    if "model_type" in (model_json(name, "config.json") or ()):
        return name, load_transformers(name)
    if model_json(name, "open_clip_config.json"):
        return _load_open_clip(f"local-dir:{name}" if Path(name).is_dir() else f"hf-hub:{name}")
    raise ValueError(
        f"cannot load {name}: it is not an open_clip name such as ViT-B-32:openai, "
        "nor a folder or a reachable Hugging Face repository that holds a model"
    )


def model_json(name: str, filename: str) -> Any:
    """The content of a JSON file in a model's folder or repository, or None if there is none."""
    from transformers.utils import cached_file

    try:
        path = cached_file(name, filename)
    except OSError:
        return None
    return path and json.loads(Path(path).read_bytes())


def load_transformers(name: str) -> Any:
    """A transformers model in float32, with its projections and without any task head."""
    import transformers

    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    saved_as = (config.architectures or [""])[0]
    whole = saved_as.endswith(("WithProjection", "EncoderModel"))  # AutoModel would build another network
    loader = getattr(transformers, saved_as) if whole else transformers.AutoModel
    model, report = loader.from_pretrained(name, config=config, dtype="float32", output_loading_info=True)
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise ValueError(f"{name} lacks {len(missing)} of its model's weights, such as {missing[0]}")
    return model


def _open_clip_spec(name: str) -> tuple[str, str] | None:
    """The architecture and the tag or file in ViT-B-32:openai, ViT-B-32/openai or plain ViT-B/32."""
    import open_clip

    architecture, _, weights = name.partition(":")
    if not weights and architecture.replace("/", "-") not in open_clip.list_models():
        architecture, _, weights = name.partition("/")
    architecture = architecture.replace("/", "-")
    if architecture not in open_clip.list_models():
        return None
    if Path(weights).is_file():
        return architecture, str(Path(weights).resolve())
    weights = weights or "openai"
    if not (tag := open_clip.get_pretrained_cfg(architecture, weights)):
        tags = ", ".join(open_clip.list_pretrained_tags_by_model(architecture)) or "none"
        raise ValueError(f"{weights} is neither a file nor a tag of {architecture}, whose tags are: {tags}")
    if tag.get("quick_gelu") and f"{architecture}-quickgelu" in open_clip.list_models():
        architecture += "-quickgelu"  # the activation that these weights were trained with
    return architecture, weights


def _load_open_clip(architecture: str, weights: str | None = None) -> tuple[str, Any]:
    import open_clip

    if architecture.startswith("local-dir:"):
        architecture = f"local-dir:{Path(architecture.removeprefix('local-dir:')).resolve()}"
    model = open_clip.create_model(architecture, weights, require_pretrained=True)
    return f"{architecture}:{weights}" if weights else architecture, model
