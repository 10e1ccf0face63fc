"""What `search` and `duplicates` report of each row."""

from typing import Any, NamedTuple

from adapter.cli.common import printable
from adapter.library.saved import Library


class Result(NamedTuple):
    """The names are those that `--json` prints."""

    id: int
    score: float
    document: Any  # a text, a photo's path, or None in an index of bare vectors

    @property
    def label(self) -> str:
        return str(self.document or self.id)

    @property
    def line(self) -> str:
        return f"{self.score:.4f}\t{printable(self.label)}"


def results_of(library: Library, hits: list[tuple[int, float]]) -> list[Result]:
    """The result for each row and score."""
    return [Result(library.position(row), score, library.document(row)) for row, score in hits]
