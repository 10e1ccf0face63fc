"""Encode labelled image folders for an evaluation."""

import json
import warnings
from collections.abc import Sequence
from pathlib import Path

from adapter.documents import TEXT_COLUMNS, read_columns, read_text
from adapter.encoders import ClipEncoder
from adapter.encoders.images import list_files
from adapter.evaluation.embeddings import Embeddings

TEMPLATES = ("a photo of a {}.",)
IMAGE_COLUMNS = ("image", "file_name", "filename", "filepath", "file", "path", "image_name")
CAPTION_COLUMNS = ("caption", *TEXT_COLUMNS[:-1], "title", "comment")


def encode_classes(encoder: ClipEncoder, folder: Path, templates: Sequence[str] = TEMPLATES) -> Embeddings:
    """A subfolder for each class. Its name, with spaces for `_`, fills `{}` in each template."""
    for template in templates:
        if "{}" not in template:
            raise ValueError(f"the template {template!r} has no {{}} for the class name")
    files = list_files(folder)
    if loose := [path for path in files if path.parent == folder]:
        warnings.warn(f"skipped {len(loose):,} files in no class folder, such as {loose[0]}", stacklevel=2)
    paths, images = encoder.encode_files([path for path in files if path.parent != folder])
    names = [path.relative_to(folder).parts[0] for path in paths]
    label = {name: i for i, name in enumerate(sorted(set(names)))}
    if len(label) < 2:
        raise ValueError(f"{folder} must have a subfolder of images for each class, and has {len(label)}")
    prompts = encoder.encode([text.replace("{}", name.replace("_", " ")) for name in label for text in templates])
    return Embeddings(images, [label[name] for name in names], prompts.reshape(len(label), len(templates), -1))


def read_captions(path: Path, column: str | None = None, encoding: str | None = None) -> list[list[str]]:
    """Pairs of an image's file name and a caption, from COCO's JSON or from a table."""
    if path.suffix.lower() != ".json" or '"annotations"' not in (text := read_text(path, encoding)) or text[0] == "[":
        pairs = read_columns(path, [IMAGE_COLUMNS, [column] if column else CAPTION_COLUMNS], encoding)
    else:
        try:
            content = json.loads(text)
            files = {image["id"]: image["file_name"] for image in content["images"]}
            pairs = [[files[a["image_id"]].strip(), a.get("caption")] for a in content["annotations"]]
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"{path} is not a COCO captions file: {error!r}") from None
    pairs = [[name.replace("\\", "/"), c.strip()] for name, c in pairs if isinstance(c, str) and c.strip()]
    if not pairs:
        raise ValueError(f"{path} holds no captions")
    return pairs


def encode_captions(encoder: ClipEncoder, folder: Path, pairs: Sequence[Sequence[str]]) -> Embeddings:
    """The captions in `pairs`, and the images in `folder` that they name."""
    row = {name: i for i, name in enumerate(dict.fromkeys(name for name, _ in pairs))}
    if missing := [name for name in row if not (folder / name).is_file()]:
        raise FileNotFoundError(f"{folder} lacks {len(missing):,} captioned images, such as {missing[0]!r}")
    return Embeddings(
        encoder.encode_images([folder / name for name in row]),
        captions=encoder.encode([caption for _, caption in pairs]),
        caption_image=[row[name] for name, _ in pairs],
    )
