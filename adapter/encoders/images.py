"""Find image files, and read them as a viewer shows them."""

import os
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from pillow_heif import register_heif_opener

register_heif_opener()  # phones save photos as HEIC

ImageSource = str | os.PathLike[str] | Image.Image

MAX_ASPECT = 500  # models enlarge the short side, so a thinner strip would take gigabytes


def list_files(folder: str | os.PathLike[str]) -> list[Path]:
    """The files in `folder` and below, sorted, less those in hidden folders. Links are followed."""
    if not Path(folder).is_dir():
        raise NotADirectoryError(f"{os.fspath(folder)} is not a folder")
    files, seen = [], set()
    for parent, folders, names in os.walk(folder, onerror=_warn, followlinks=True):
        if (real := Path(parent).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        files += [Path(parent, name) for name in names]
    return sorted(filter(Path.is_file, files))


def _warn(error: OSError) -> None:
    warnings.warn(f"skipped: {error.filename}: {error.strerror}", stacklevel=1)


def read_image(source: ImageSource) -> Image.Image:
    """An RGB image, turned upright, with white behind what is transparent."""
    try:
        if isinstance(source, Image.Image):
            return _as_shown(source)
        with Image.open(source) as image:
            return _as_shown(image)
    except Image.UnidentifiedImageError:
        raise ValueError(f"{source} is not an image that Pillow can read") from None
    except Exception as error:  # each of Pillow's decoders has its own errors for a damaged file
        raise ValueError(f"{source} cannot be read: {getattr(error, 'strerror', None) or error}") from error


def _as_shown(image: Image.Image) -> Image.Image:
    if max(image.size) > MAX_ASPECT * min(image.size):
        raise ValueError(f"it is over {MAX_ASPECT} times as long as it is wide")
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # `convert` would clip 16-bit grey to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
