"""Find image files, and read them as a viewer shows them."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps
from pillow_heif import register_heif_opener

register_heif_opener()  # phones save photos as HEIC

ImageSource = str | os.PathLike[str] | Image.Image

MAX_ASPECT = 500  # models enlarge the short side, so a thinner strip would take gigabytes


def list_files(folder: str | os.PathLike[str]) -> list[Path]:
    """The files in `folder` and below, sorted, less those in hidden folders. Links are followed."""
    return sorted(filter(Path.is_file, map(Path, walk_files(folder, warn_skipped))))


def walk_files(folder: str | os.PathLike[str], on_error: Callable[[OSError], None]) -> Iterator[str]:
    """The paths of whatever is not a folder, broken links included. `on_error` hears of each unreadable folder."""
    if not Path(folder).is_dir():
        raise NotADirectoryError(f"{os.fspath(folder)} is not a folder")
    seen = set()
    for parent, folders, names in os.walk(folder, onerror=on_error, followlinks=True):
        if (real := Path(parent).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (os.path.join(parent, name) for name in names)  # noqa: PTH118 (several times as fast)


def warn_skipped(error: Exception) -> None:
    """Say why a file or folder is left out."""
    cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
    warnings.warn(f"skipped: {cause}", stacklevel=1)


def each_image(images: ImageSource | Iterable[ImageSource]) -> Iterable[ImageSource]:
    """Several images as they are, or a list of a single one."""
    return [images] if isinstance(images, str | os.PathLike | Image.Image) else images


def is_image(file: BinaryIO) -> bool:
    """Whether an open file starts like an image. Only its header is read, so it may still be damaged."""
    try:
        Image.open(file)
    except Image.UnidentifiedImageError:
        return False
    except Exception:  # `read_image` will say what is wrong with it
        pass
    return True


def read_image(source: ImageSource) -> Image.Image:
    """An RGB image, turned upright, with white behind what is transparent."""
    with _opened(source) as image:
        return _as_shown(image)


def thumbnail(path: str, side: int) -> tuple[Image.Image, tuple[int, int]]:
    """The image of `read_image`, reduced to fit a square, and the width and height that the file stores."""
    with _opened(path) as image:
        size = image.size
        image.draft(None, (side, side))  # a JPEG decodes several times as fast at a reduced size
        small = _as_shown(image)
    small.thumbnail((side, side))
    return small, size


@contextmanager
def _opened(source: ImageSource) -> Iterator[Image.Image]:
    """Whatever goes wrong while the image is open is a `ValueError`."""
    try:
        with nullcontext(source) if isinstance(source, Image.Image) else Image.open(source) as image:
            yield image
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
