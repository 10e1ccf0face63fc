"""The vectors that an evaluation runs on."""

import os
import zipfile
from pathlib import Path
from typing import Any, Self

import numpy as np

from adapter.files import replace_atomically
from adapter.validation import as_array, as_ids, as_vectors

FIELDS = ("images", "labels", "prompts", "captions", "caption_image")


def unit(x: np.ndarray) -> np.ndarray:
    """`x` as float32, scaled to length 1 along its last axis. Zero vectors stay zero."""
    lengths = np.sqrt(np.einsum("...i,...i", x, x, dtype=np.float64))[..., None]
    return np.divide(x, np.where(lengths > 0, lengths, 1), dtype=np.float32)


def read_arrays(path: str | os.PathLike[str], *, mmap: bool = False) -> Any:
    """The array in a .npy file, or a dict of those in a .npz file that an evaluation uses."""
    try:
        content = np.load(path, mmap_mode="r" if mmap else None)
        if isinstance(content, np.ndarray):
            return content
        with content:
            return {name: content[name] for name in FIELDS if name in content}
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise ValueError(f"{os.fspath(path)} is not a whole NumPy file of numbers") from None


def read_vectors(path: Path) -> np.ndarray:
    """The vectors (n, d) in a .npy file, as float32."""
    x = read_arrays(path, mmap=True)
    if not isinstance(x, np.ndarray) or x.ndim not in (1, 2) or not x.size:
        raise ValueError(f"{path} must hold one array of shape (n, d), got {getattr(x, 'shape', 'an archive')}")
    return as_vectors(x, x.shape[-1], str(path))


class Embeddings:
    """Stored vectors and what is known about them. All are scaled to length 1, so scores are cosines.

    images         (n, d)                    the stored vectors; they need not be of images
    labels         (n,)                      each image's class, with
    prompts        (classes, templates, d)   or (classes, d)
    captions       (m, d)                    with
    caption_image  (m,)                      each caption's row in `images`
    """

    def __init__(
        self, images: Any, labels: Any = None, prompts: Any = None, captions: Any = None, caption_image: Any = None
    ) -> None:
        images = as_array(images, "images")
        if images.ndim != 2 or len(images) < 2:
            raise ValueError(f"images must have shape (n, d) with n of at least 2, got {images.shape}")
        self.d: int = images.shape[1]
        self.images = unit(as_vectors(images, self.d, "images"))
        for pair in ({"labels": labels, "prompts": prompts}, {"captions": captions, "caption_image": caption_image}):
            if sum(value is None for value in pair.values()) == 1:
                raise ValueError(f"{' and '.join(pair)} must be given together")
        absent: np.ndarray = np.empty(0, np.int64)
        self.labels = self.prompts = self.captions = self.caption_image = absent
        if prompts is not None:
            prompts = as_array(prompts, "prompts")
            if prompts.ndim not in (2, 3) or prompts.shape[-1] != self.d or not prompts.size:
                raise ValueError(f"prompts must have shape (classes, templates, {self.d}), got {prompts.shape}")
            rows = as_vectors(prompts.reshape(-1, self.d), self.d, "prompts")
            self.prompts = unit(rows).reshape(len(prompts), -1, self.d)
            self.labels = _rows_of(labels, "labels", len(images), len(prompts))
        if captions is not None:
            self.captions = unit(as_vectors(captions, self.d, "captions"))
            self.caption_image = _rows_of(caption_image, "caption_image", len(self.captions), len(images))

    @property
    def classes(self) -> np.ndarray:
        """Each class's vector: the normalised mean of its prompts."""
        return unit(self.prompts.mean(axis=1))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .npz file with the constructor's names."""
        with replace_atomically(path) as file:
            np.savez(file, **{name: getattr(self, name) for name in FIELDS if len(getattr(self, name))})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a .npz file with the constructor's names, or a .npy file of stored vectors alone."""
        arrays = read_arrays(path)
        if isinstance(arrays, np.ndarray):
            return cls(arrays)
        if "images" not in arrays:
            raise ValueError(f"{os.fspath(path)} has no array named images")
        return cls(**arrays)


def _rows_of(ids: Any, name: str, count: int, rows: int) -> np.ndarray:
    ids = as_ids(ids, name)
    if len(ids) != count or not ((ids >= 0) & (ids < rows)).all():
        raise ValueError(f"{name} must be {count:,} whole numbers from 0 to {rows - 1:,}")
    return ids
