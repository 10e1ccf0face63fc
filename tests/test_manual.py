"""The manual's examples run as written, and its links lead somewhere."""

import re

import faiss
import numpy as np
import pytest

from tests.index.support import IP, ROOT, filled, plain, recall, vectors
from tests.lsh.support import embeddings
from tests.manual import PAGES, run_examples, text_of


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def tiny():
    models = pytest.importorskip("tests.tiny_models")
    models.require_download("timm/vit_base_patch32_clip_224.openai", "open_clip_model.safetensors")
    return models


def test_every_page_with_examples_has_a_test():
    pages = "api", "collection", "faiss", "mask", "models", "replacing-faiss", "scaling-out"
    tested = {"README.md", *(f"docs/{name}.md" for name in pages)}
    assert {page for page in PAGES if "```python" in text_of(page)} == tested


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)(.*?)\)", text_of(page))):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]


def test_the_readme(tiny):
    names = run_examples("README.md")
    assert recall(names["I"], faiss.knn(names["xq"], names["xb"], 10, IP)[1]) >= 0.9
    assert names["index"].mask.d_out == 256


def test_the_api():
    names = run_examples("docs/api.md")
    assert set(names["I"].ravel()) == {1003, 1007, -1} and names["index"].planes.shape == (25, 11, 512)
    assert names["report"].recalls.shape == (50,)


def test_the_collection():
    names = run_examples("docs/collection.md")
    assert [hit.metadata["tenant"] for hit in names["hits"]] == [7] * 10 and len(names["notes"]) == 4949


def test_saving_an_index():
    assert run_examples("docs/faiss.md", index=filled(plain(), vectors(7)))["index"].ntotal == 7


def test_replacing_faiss():
    names = run_examples("docs/replacing-faiss.md")
    assert recall(names["I"], faiss.knn(names["xq"], names["xb"], 10)[1]) >= 0.95
    assert faiss.read_index("vectors.faiss").recall == 0.99


def test_the_mask(tiny):
    prompts, labels = embeddings(20, 512, seed=2).reshape(10, 2, 512), np.arange(1200) % 10
    assert run_examples("docs/mask.md", images=embeddings(1200, 512), labels=labels, prompts=prompts)[
        "small"
    ].mask.folded


def test_the_encoders(tiny):
    tiny.require_download("sentence-transformers/all-MiniLM-L6-v2")
    tiny.noise_image(0).save("dog.jpg")
    names = run_examples("docs/models.md")
    assert [names[name].shape for name in ("texts", "images", "captions")] == [(2, 384), (1, 512), (1, 512)]
