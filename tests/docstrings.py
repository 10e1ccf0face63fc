"""A real corpus that every machine has: the sentences in the docstrings of Python's standard library."""

import fnmatch
import os
import re
import sysconfig
from pathlib import Path

NOT_LIBRARY = {"site-packages", "dist-packages", "test", "tests", "idle_test"}
DOCSTRING = re.compile(r'"""(.*?)"""', re.DOTALL)  # ten times as quick as parsing
SENTENCE = re.compile(r"[A-Z][a-z]*( [\w'(),-]+){3,17}\.?")  # 4 to 18 words of prose, quick to encode


def standard_library_sentences() -> list[str]:
    """Each distinct short sentence once, in a fixed order."""
    sentences: set[str] = set()
    for folder, subfolders, names in os.walk(sysconfig.get_path("stdlib")):
        subfolders[:] = set(subfolders) - NOT_LIBRARY
        for name in fnmatch.filter(names, "*.py"):
            for docstring in DOCSTRING.findall(Path(folder, name).read_text("utf-8", "replace")):
                parts = (" ".join(part.split()) for part in re.split(r"(?<=\.)\s+|\n\s*\n", docstring))
                sentences.update(f"{part.rstrip('.')}." for part in parts if SENTENCE.fullmatch(part))
    return sorted(sentences)
