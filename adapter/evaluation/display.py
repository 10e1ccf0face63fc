"""What the tables and pictures of every report share. Matplotlib is imported only to draw."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from adapter.files import replace_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A Markdown table with aligned columns."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def picture_format(path: Path) -> str:
    """The format that a file's suffix asks for, if Matplotlib can write it."""
    from matplotlib.backend_bases import FigureCanvasBase

    if (suffix := path.suffix[1:].lower() or "png") not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"cannot draw {path}: name a picture file, such as a .png, .svg or .pdf")
    return suffix


def new_figure(width: float, height: float) -> "Figure":
    """An empty figure of this size, in inches."""
    from matplotlib.figure import Figure

    return Figure((width, height), layout="constrained")


def save_figure(figure: "Figure", path: Path) -> None:
    with replace_atomically(path) as file:
        figure.savefig(file, format=picture_format(path), dpi=120)
