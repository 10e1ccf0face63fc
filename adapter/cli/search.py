"""`lsh-adapter search`."""

import io
import json
import mimetypes
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
import typer

from adapter.cli.common import Html, IndexFile, Json, describe, printable, say
from adapter.cli.contact_sheet import ContactSheet
from adapter.cli.results import Result, results_of
from adapter.evaluation.embeddings import read_vectors
from adapter.library.encoding import for_images, model_of, query_encoder
from adapter.library.saved import Library

if TYPE_CHECKING:
    from PIL.Image import Image

    from adapter.encoders.base import Encoder, Role


def search(
    path: IndexFile,
    query: Annotated[
        str | None,
        typer.Argument(help="A text, an image file, or a .npy file of vectors.", show_default="each line of input"),
    ] = None,
    k: Annotated[int, typer.Option("-k", "--k", min=1, help="The number of results.")] = 10,
    model: Annotated[str | None, typer.Option(help="Where the index's model is now, if it has moved.")] = None,
    text: Annotated[bool, typer.Option("--text", help="QUERY is text, even if it looks like a file.")] = False,
    query_prompt: Annotated[
        str | None, typer.Option(help="Text to put before the query.", show_default="the index's")
    ] = None,
    as_json: Json = False,
    html: Html = None,
) -> int:
    """Print the documents or images nearest to a query, best first. With no query, answer each line of input."""
    library = Library(path)
    library.check_usable()
    sheet = ContactSheet(html, f"Search of {path.name}", library) if html else None
    searcher = _Searcher(library, k, model, query_prompt, text, sheet)
    if query is None:
        return _answer_lines(searcher, as_json)
    _print(searcher.answer(query), as_json, indent=2)
    if sheet:
        sheet.write()
    return 0


class _Searcher:
    """Answers queries of any kind, and loads the model at most once."""

    def __init__(
        self, library: Library, k: int, model: str | None, prompt: str | None, text: bool, sheet: ContactSheet | None
    ) -> None:
        self.library, self.sheet = library, sheet
        self._k, self._model, self._prompt, self._only_text = k, model, prompt, text

    @cached_property
    def _encoder(self) -> tuple["Encoder", "Role | None"]:
        return query_encoder(self.library.encoding, self.library.mask, self._model, self._prompt)

    def warm_up(self) -> None:
        """Do the loading now, so that the first query is as quick as the others."""
        if self._model or self.library.encoding.model or model_of(self.library.mask):
            self.library.nearest(self._text_vector("a"), self._k)

    def _text_vector(self, text: str) -> np.ndarray:
        encoder, role = self._encoder
        return encoder.encode(text.encode(errors="replace").decode(), role)  # no tokeniser takes undecodable bytes

    def answer(self, query: str) -> list[list[Result]]:
        """The results for each of the query's vectors."""
        if not query.strip():
            raise ValueError("the query is empty")
        image = None
        if query.lower().endswith(".npy") and not self._only_text:
            vectors = read_vectors(Path(query))
        elif not self._only_text and (image := _query_image(query)):
            vectors = for_images(self._encoder[0]).encode_images(image)
        else:
            vectors = self._text_vector(query)
        answers = [results_of(self.library, hits) for hits in self.library.nearest(vectors, self._k)]
        if self.sheet:
            for row, results in enumerate(answers):
                self.sheet.add(f"{query}, row {row}" if len(answers) > 1 else query, results, query if image else None)
        return answers


def _answer_lines(searcher: _Searcher, as_json: bool) -> int:
    """Answer every line once, in order, so that a program can wait for each answer. Return the exit status."""
    is_typed, status = sys.stdin.isatty(), 0
    searcher.warm_up()
    try:
        for line in _typed_lines() if is_typed else _piped_lines():
            answers = []
            try:
                answers = searcher.answer(line.strip()) if line.strip() else []
            except (OSError, ValueError, RuntimeError) as error:
                say(f"error: {printable(describe(error))}")
                status = 0 if is_typed else 1
            _print(answers, as_json, indent=None)
            if not as_json:
                typer.echo()
            if searcher.sheet and is_typed and answers:
                searcher.sheet.write()
    finally:
        if searcher.sheet and not is_typed:
            searcher.sheet.write()
    return status


def _typed_lines() -> Iterator[str]:
    say("Type a query and press Enter. Ctrl-D ends the search.")
    with suppress(ImportError):
        import readline  # noqa: F401  (gives `input` line editing and history, where the system has it)
    with suppress(EOFError):
        while True:
            yield input("> " if sys.stdout.isatty() else "")
    say("")


def _piped_lines() -> Iterator[str]:
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="surrogateescape")  # as file names are decoded
    return (line.removeprefix("\ufeff") for line in sys.stdin)


def _print(answers: list[list[Result]], as_json: bool, indent: int | None) -> None:
    numbered = [(row, result) for row, results in enumerate(answers) for result in results]
    if as_json:
        typer.echo(json.dumps([{"query": row, **result._asdict()} for row, result in numbered], indent=indent))
        return
    for row, result in numbered:
        typer.echo(f"{row}\t{result.line}" if len(answers) > 1 else result.line)


def _query_image(query: str) -> "Image | None":
    """The image that the query names, or None for a text. A file's name is never taken for a text."""
    from PIL.Image import registered_extensions

    from adapter.encoders.images import read_image

    kind = mimetypes.guess_type(query)[0] or ""
    has_image_suffix = Path(query).suffix.lower() in registered_extensions() or kind.startswith("image/")
    is_mistyped_path = has_image_suffix and (len(query.split()) == 1 or os.sep in query)
    if not (os.path.isfile(query) or is_mistyped_path):  # noqa: PTH113 (takes long texts)
        return None
    try:
        return read_image(query)
    except ValueError as error:
        raise ValueError(f"{error}; --text searches for the name itself") from error
