"""What several commands share: options, sources of documents, and printing."""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
import typer

from adapter.documents import read_documents
from adapter.files import local_path
from adapter.library.encoding import CLIP, for_images

if TYPE_CHECKING:
    from adapter.encoders import Encoder

EXTRAS = {"faiss": "faiss", "matplotlib": "plot"}  # other modules are in `models`
MODEL_HELP = f"An open_clip name such as {CLIP}, a Hugging Face name, or a folder."

Column = Annotated[str | None, typer.Option(help="The column of a CSV, TSV or JSON file that holds the text.")]
Encoding = Annotated[str | None, typer.Option(help="The file's encoding.", show_default="detected")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Html = Annotated[Path | None, typer.Option(help="Also write the results, with thumbnails, to this HTML file.")]
IndexFile = Annotated[Path, typer.Argument(metavar="INDEX", exists=True, dir_okay=False, help="An index file.")]


def say(message: str) -> None:
    """Tell the user about progress, apart from the results."""
    typer.echo(message, err=True)


def printable(text: str) -> str:
    """`text` on one line, with nothing that a terminal would obey or could not encode."""
    encoding = sys.stdout.encoding or "utf-8"
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text).strip().encode(encoding, "replace").decode(encoding)


def describe(error: Exception) -> str:
    """The cause of an error, for the user."""
    if hasattr(error, "format_message"):  # a usage error
        return error.format_message()
    if isinstance(error, ModuleNotFoundError) and error.name:
        package = error.name.partition(".")[0]
        return f"this needs {package}: install the extra lsh-adapter[{EXTRAS.get(package, 'models')}]"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, OSError | ValueError | RuntimeError):
        return str(error)
    return f"{type(error).__name__}: {error}"


def check_output(path: Path, *inputs: Path | None) -> None:
    """Refuse, before any long work, a path that cannot be written or that is one of the inputs."""
    if local_path(path).is_dir():
        raise ValueError(f"{path} is a folder: name a file to write")
    if not path.parent.is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {path.parent}")
    if path.exists() and any(other and other.exists() and path.samefile(other) for other in inputs):
        raise ValueError(f"{path} is also an input, and would be overwritten")


def read_source(source: Path, column: str | None, encoding: str | None) -> list[str]:
    """A file's documents, or the absolute paths of a folder's files."""
    if not source.is_dir():
        return read_documents(source, column, encoding)
    from adapter.encoders.images import list_files

    if not (paths := list_files(source.resolve())):
        raise ValueError(f"{source} holds no images")
    return [str(path) for path in paths]


def encode_source(encoder: "Encoder", source: Path, documents: list[str]) -> tuple[list[str], np.ndarray]:
    """The documents from `read_source` that can be encoded, and their vectors."""
    if not source.is_dir():
        return documents, encoder.encode(documents, "document")
    paths, vectors = for_images(encoder).encode_files([Path(path) for path in documents])
    if not paths:
        raise ValueError(f"{source} holds no images")
    return [str(path) for path in paths], vectors
