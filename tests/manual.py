"""Run the Python examples of a page of the manual, in order, in the current folder."""

import re

import numpy as np

import adapter
from tests.index.support import ROOT
from tests.lsh.support import embeddings

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]


def text_of(page):
    return (ROOT / page).read_text("utf-8")


def run_examples(page, **given):
    """The names that the page leaves behind. `integrations/test_clients.py` runs the recipes."""
    names = {"adapter": adapter, "np": np, "xb": embeddings(5000, 512), "xq": embeddings(50, 512, seed=1), **given}
    for example in re.findall(r"```python\n(.*?)```", text_of(page).partition("## Recipes")[0], re.DOTALL):
        exec(example, names)
    return names
