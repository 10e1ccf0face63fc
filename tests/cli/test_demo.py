import re
import unicodedata
from pathlib import Path

from adapter.cli.symbols import is_emoji
from tests import tiny_models as tiny
from tests.docstrings import standard_library_sentences


def test_the_demo_searches_a_text_file_and_measures_recall(run):
    sentences = standard_library_sentences()[::3]
    Path("a.txt").write_text("\n".join(sentences), "utf-8")
    printed = run("demo", "a.txt", "--model", tiny.open_clip_folder(), "--query", sentences[7]).out
    assert f'"{sentences[7]}"\n  1.000  {sentences[7]}' in printed
    recall = {name: float(value) for name, value in re.findall(r"\.Index(\w+) +([\d.]+)", printed)}
    assert recall["FlatIP"] == 1 >= recall["HNSWFlat"] >= recall["MaskedLSH"] >= 0.92


def test_the_demo_searches_a_folder_of_images(run, photos):
    printed = run("demo", photos, "--model", tiny.open_clip_folder()).out
    assert printed.count(str(photos)) == 9 and "11 vectors" in printed


def test_the_demo_encodes_emoji_first_and_stops_when_its_time_is_up(run):
    printed = run("demo", "--model", tiny.open_clip_folder(), "--seconds", 0)
    answers = re.findall(r"^  [-\d.]+  (.) (.*)", printed.out, re.MULTILINE)
    assert "Encoded 512 of" in printed.err and len(answers) == 12
    assert all(unicodedata.lookup(name) == symbol and is_emoji(symbol) for symbol, name in answers)
