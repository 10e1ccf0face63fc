"""A quick stand-in for CLIP, and ways to look at a library."""

import json
import zlib
from pathlib import Path

import numpy as np
import torch

import adapter
from adapter.encoders.images import each_image, read_image
from adapter.library.encoding import SAMPLE_TEXT
from adapter.models import check_mask

D = 32


class Work:
    """Counts loads and encoded items. `before_each` is called with each item before it is encoded."""

    def __init__(self):
        self.loads, self.encoded, self.before_each = 0, [], lambda item: None

    def load(self, name, **options):
        self.loads += 1
        return FakeEncoder(name, self)

    def taken(self):
        """The texts or file names that were encoded since the last call."""
        encoded, self.encoded = self.encoded, []
        return sorted(encoded)


class FakeEncoder:
    """Its vectors are random, seeded by the model's name and the text or pixels."""

    d = D

    def __init__(self, name, work):
        self.name = self.fingerprint = name
        self.prompts, self._work = {"query": "", "document": ""}, work
        self.model = torch.nn.Module()
        self.model.proj = torch.nn.Parameter(torch.from_numpy(self._random(b"", (48, D))))

    def _random(self, content, shape=D):
        return np.random.default_rng(zlib.crc32(self.name.encode() + content)).standard_normal(shape, np.float32)

    def check_mask(self, mask):
        check_mask(mask, self.model, self.name)

    def _record(self, item):
        self._work.before_each(item)
        self._work.encoded.append(item)

    def encode(self, texts, role):
        texts = [texts] if isinstance(texts, str) else texts
        for text in texts if role == "document" and texts != [SAMPLE_TEXT] else ():
            self._record(text)
        return np.array([self._random((self.prompts[role] + text).encode()) for text in texts])

    def encode_images(self, images):
        return np.array([self._random(read_image(image).tobytes()) for image in each_image(images)])

    def image_vectors(self, paths):
        for path in paths:
            self._record(Path(path).name)
            try:
                yield self.encode_images(path)[0]
            except ValueError as error:
                yield error


def hits(run, *arguments):
    return json.loads(run("search", *arguments, "--json").out)


def facts(run, path):
    return json.loads(run("info", path, "--json").out)


def stored(path):
    """Each document's stored vector."""
    index = adapter.read_index(path)
    return dict(zip(index.metadata["documents"], index.reconstruct_n().tolist(), strict=True))


def write_lines(lines, path="a.txt"):
    Path(path).write_text("".join(f"{line}\n" for line in lines), "utf-8")


def assert_same_results(found, expected):
    """Rows with equal scores may come in any order."""
    found, expected = (sorted(some, key=lambda hit: hit["id"]) for some in (found, expected))
    assert [(hit["id"], hit["document"]) for hit in found] == [(hit["id"], hit["document"]) for hit in expected]
    np.testing.assert_allclose([hit["score"] for hit in found], [hit["score"] for hit in expected], atol=1e-5)
