"""From the name of an open_clip model to its architecture, weights and image preprocessing."""

from pathlib import Path
from typing import Any, NamedTuple

PREPROCESSING = ("mean", "std", "interpolation", "resize_mode")  # open_clip keeps these with a tag, not with weights


class OpenClipName(NamedTuple):
    """An architecture with a tag, a checkpoint file or both."""

    architecture: str
    tag: str | None
    file: str | None


def parse_name(name: str) -> OpenClipName | None:
    """The parts of ViT-B-32:openai, ViT-B-32/openai, ViT-B/32, ViT-B-32:weights.pt or ViT-B-32:openai:weights.pt."""
    import open_clip

    architecture, _, weights = name.partition(":")
    if not weights and architecture.replace("/", "-") not in open_clip.list_models():
        architecture, _, weights = name.partition("/")
    architecture = architecture.replace("/", "-")
    if architecture not in open_clip.list_models():
        return None
    if Path(weights).is_file():
        return OpenClipName(architecture, None, str(Path(weights).resolve()))
    tag, _, file = (weights or "openai").partition(":")
    if not (settings := open_clip.get_pretrained_cfg(architecture, tag)):
        tags = ", ".join(open_clip.list_pretrained_tags_by_model(architecture)) or "none"
        raise ValueError(f"{weights or tag} is neither a file nor a tag of {architecture}, whose tags are: {tags}")
    if file and not Path(file).is_file():
        raise FileNotFoundError(f"there is no checkpoint at {file}")
    if settings.get("quick_gelu") and f"{architecture}-quickgelu" in open_clip.list_models():
        architecture += "-quickgelu"  # the activation that these weights were trained with
    return OpenClipName(architecture, tag, str(Path(file).resolve()) if file else None)


def load_open_clip(architecture: str, tag: str | None = None, file: str | None = None) -> tuple[str, Any]:
    """The model's full name, and the model. A file gets the preprocessing of its tag, or that all tags share."""
    import open_clip

    if architecture.startswith("local-dir:"):
        architecture = f"local-dir:{Path(architecture.removeprefix('local-dir:')).resolve()}"
    tags = [] if not file else [tag] if tag else open_clip.list_pretrained_tags_by_model(architecture)
    choices = [{key: open_clip.get_pretrained_cfg(architecture, t).get(key) for key in PREPROCESSING} for t in tags]
    agreed = all(choice == choices[0] for choice in choices)
    preprocessing = choices[0] if choices and agreed else None
    model = open_clip.create_model(
        architecture, file or tag, require_pretrained=True, force_preprocess_cfg=preprocessing
    )
    if not agreed:  # a mask or a text needs no preprocessing, so only an image raises this
        model.preprocessing_error = (
            f"the tags of {architecture} preprocess images differently, so name the one that these weights come "
            f"from, as {architecture}:TAG:{file}. The tags are: {', '.join(tags)}"
        )
    return ":".join(filter(None, (architecture, tag, file))), model
