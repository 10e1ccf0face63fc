"""The page that `--html` writes. It holds its thumbnails, runs no script and fetches nothing."""

import base64
import io
import re
from concurrent.futures import ThreadPoolExecutor
from html import escape
from pathlib import Path
from typing import NamedTuple

from adapter.cli.common import check_output, printable, say
from adapter.cli.results import Result
from adapter.files import replace_atomically
from adapter.library.saved import Library, folder_prefix
from adapter.threads import get_num_threads

MAX_RESULTS = 2000  # on a page, which holds a thumbnail for each
MAX_IN_SECTION = 200  # so that one huge group leaves room for the others
MAX_CHARACTERS = 1000  # of a text
THUMBNAIL = 320  # pixels on the longer side

HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; font: 15px/1.4 system-ui, sans-serif; overflow-wrap: anywhere }
body { margin: 1.5rem }
h1 { font-size: 1.4rem }
h2 { font-size: 1.1rem; margin: 1.8rem 0 .6rem }
section { display: grid; grid-template-columns: repeat(auto-fill, minmax(200px, 1fr)); gap: .8rem }
section.texts { grid-template-columns: minmax(0, 60rem); gap: .3rem }
figure { margin: 0; background: #8882; border-radius: 6px; overflow: hidden }
img { display: block; width: 100%; height: 160px; object-fit: contain; background: #8882 }
figcaption { padding: .4rem .6rem }
b { margin-right: .4rem; font-variant-numeric: tabular-nums }
small { display: block; opacity: .75 }
</style>
"""


class _Section(NamedTuple):
    heading: str
    results: list[Result]
    left_out: int
    query_image: str | None


class ContactSheet:
    """Headed sections of results, for the file at `path`."""

    def __init__(self, path: Path, title: str, library: Library) -> None:
        check_output(path, library.path, library.source)
        if path.is_file() and path.stat().st_size and path.suffix.lower() not in (".html", ".htm"):
            raise ValueError(f"{path} exists and is not an .html file: remove it, or choose another name")
        self._path, self._title = path, title
        self._folder = folder_prefix(str(library.source)) if library.kind == "images" else None
        self._sections: list[_Section] = []
        self._room, self._left_out = MAX_RESULTS, 0
        self._pictures: dict[str, tuple[str, str]] = {}

    def add(self, heading: str, results: list[Result], query_image: str | None = None) -> None:
        if not self._room:
            self._left_out += len(results)
            return
        shown = results[: min(self._room, MAX_IN_SECTION)]
        self._room -= len(shown)
        self._sections.append(_Section(heading, shown, len(results) - len(shown), query_image))

    def write(self) -> None:
        """Write the page, with all the sections so far."""
        paths = {section.query_image for section in self._sections if section.query_image}
        if self._folder:
            paths |= {result.document for section in self._sections for result in section.results}
        new = list(paths - self._pictures.keys())
        with ThreadPoolExecutor(get_num_threads()) as pool:
            self._pictures.update(zip(new, pool.map(_picture, new), strict=True))
        title = _text(self._title)
        body = "".join(map(self._section, self._sections)) or "<p>Nothing was found.</p>\n"
        with replace_atomically(self._path) as file:
            file.write(f"{HEAD}<title>{title}</title>\n<h1>{title}</h1>\n{body}{_more(self._left_out)}".encode())
        say(printable(f"Wrote {self._path}."))

    def _section(self, section: _Section) -> str:
        figures = [self._figure("Query", section.query_image, section.query_image)] if section.query_image else []
        for result in section.results:
            name = result.label.removeprefix(self._folder or "")
            figures.append(self._figure(f"{result.score:.4f}", name, result.document if self._folder else None))
        style = "" if self._folder else ' class="texts"'
        heading = f"<h2>{_text(section.heading)}</h2>\n"
        return f"{heading}<section{style}>\n{''.join(figures)}</section>\n{_more(section.left_out)}"

    def _figure(self, score: str, name: str, path: str | None) -> str:
        image, details = self._pictures[path] if path else ("", "")
        return f"<figure>{image}<figcaption><b>{score}</b> <bdi>{_text(name)}</bdi>{details}</figcaption></figure>\n"


def _more(count: int) -> str:
    return f"<p>The command lists {count:,} more than this page has room for.</p>\n" if count else ""


def _text(text: str) -> str:
    """`text` as HTML that shows it. Control characters and bytes that are not UTF-8 become a replacement mark."""
    shortened = text if len(text) <= MAX_CHARACTERS else f"{text[:MAX_CHARACTERS]}…"
    return escape(re.sub(r"[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\ud800-\udfff]", "\ufffd", shortened))


def _picture(path: str) -> tuple[str, str]:
    """HTML for a thumbnail that links to its file, and for the sizes that tell which copy of a photo is the best."""
    from adapter.encoders.images import thumbnail

    try:
        image, (width, height) = thumbnail(path, THUMBNAIL)
        size = Path(path).stat().st_size
    except (ValueError, OSError):
        return "", "<small>The file cannot be read.</small>"
    image.save(jpeg := io.BytesIO(), "JPEG", quality=80, comment=b"")
    source = f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
    link = f'<a href="{escape(Path(path).absolute().as_uri())}"><img src="{source}" alt="Open the photo"></a>'
    return link, f"<small>{width} &times; {height}, {max(1, round(size / 1000)):,} kB</small>"
