import base64
import io
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
from PIL import Image

from tests.cli.support import hits, write_lines

MARKUP = "\"'><img src=x onerror=alert(1)>&amp;<script>"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def values(self, tag, attribute):
        return [attributes.get(attribute) for name, attributes in self.tags if name == tag]


def test_a_sheet_shows_the_query_and_each_hit_with_its_score_and_its_name_as_text(run, fake, photos):
    shutil.move(photos / "cat/0.png", odd := photos / f"{MARKUP}.png")
    run("index", photos, "p.index")
    found = hits(run, "p.index", odd, "-k", 3, "--html", "s.html")
    page = Page("s.html")
    assert page.values("a", "href") == [odd.as_uri(), *(Path(hit["document"]).as_uri() for hit in found)]
    assert page.text.count(odd.name) == 3 and all(f"{hit['score']:.4f}" in page.text for hit in found)
    thumbnails = [Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))) for url in page.values("img", "src")]
    assert len(thumbnails) == 4 and np.abs(np.asarray(thumbnails[1], int) - Image.open(odd)).mean() < 10
    assert not page.values("script", "src")


def test_texts_stay_text_and_a_page_says_what_it_leaves_out(run, fake, monkeypatch):
    monkeypatch.setattr("adapter.cli.contact_sheet.MAX_RESULTS", 3)
    write_lines([MARKUP] * 5 + ["b"] * 4)
    run("index", "a.txt", "a.index")
    run("duplicates", "a.index", "--html", "d.html")
    page = Page("d.html")
    assert page.text.count(MARKUP) == 3 and "2 more" in page.text and "4 more" in page.text
    assert not {"img", "script"} & {tag for tag, _ in page.tags}


def test_a_sheet_replaces_no_other_kind_of_file(run, fake, photos):
    run("index", photos, "p.index")
    for path in Path("p.index"), photos / "cat/0.png":
        before = path.read_bytes()
        assert str(path) in run("search", "p.index", "a dog", "--html", path, fails=True).err
        assert path.read_bytes() == before


def test_a_photo_that_has_been_damaged_gets_a_note(run, fake, photos):
    run("index", photos, "p.index")
    (photos / "cat/0.png").write_bytes(b"")
    run("search", "p.index", "a dog", "-k", 12, "--html", "s.html")
    assert len(Page("s.html").values("img", "src")) == 11 and "cannot be read" in Page("s.html").text
