"""From a model's name or folder to the loaded model, through whichever library saved it."""

import json
import os
from pathlib import Path
from typing import Any

from adapter.models.open_clip_names import load_open_clip, parse_name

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
    ViT-L-14:openai:weights.pt              a checkpoint file, and the tag whose preprocessing it shares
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
        return load_open_clip(name)
    elif name.startswith((".", "/", "~")) or (name.endswith(CHECKPOINT_SUFFIXES) and ":" not in name):
        raise FileNotFoundError(f"there is no model at {name}")
    elif spec := parse_name(name):
        return load_open_clip(*spec)

    modules, config = sentence_modules(name), model_json(name, "config.json") or {}
    is_plain_clip = "vision_config" in config and modules <= {"Transformer", "Normalize"}
    if modules and not is_plain_clip:
        return name, _load_sentence_transformer(name, config)
    if "model_type" in config:
        return name, load_transformers(name)
    if model_json(name, "open_clip_config.json"):
        return load_open_clip(f"local-dir:{name}" if Path(name).is_dir() else f"hf-hub:{name}")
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


def sentence_modules(name: str) -> set[str]:
    """The kinds of layer in a sentence-transformers model; none if another library saved it."""
    return {module["type"].rsplit(".", 1)[-1] for module in model_json(name, "modules.json") or ()}


def is_sentence_transformer(model: Any) -> bool:
    """Whether a loaded model is one of sentence-transformers'."""
    return hasattr(model, "encode_query")


def _load_sentence_transformer(name: str, config: dict[str, Any]) -> Any:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(name, device="cpu", trust_remote_code=False)
    if "model_type" in config and (network := model.transformers_model) is not None:
        _load_whole(type(network), name, config=network.config)  # that library fills missing weights at random
    return model


def load_transformers(name: str) -> Any:
    """A transformers model in float32, with its projections and without any task head."""
    import transformers

    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    saved_as = (config.architectures or [""])[0]
    whole = saved_as.endswith(("WithProjection", "EncoderModel"))  # AutoModel would build another network
    loader = getattr(transformers, saved_as) if whole else transformers.AutoModel
    return _load_whole(loader, name, config=config, dtype="float32")


def _load_whole(loader: Any, name: str, **options: Any) -> Any:
    model, report = loader.from_pretrained(name, output_loading_info=True, **options)
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise ValueError(f"{name} lacks {len(missing)} of its model's weights, such as {missing[0]}")
    return model
