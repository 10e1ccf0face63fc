"""Tables and pictures of masks and their scores."""

import csv
import io
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from adapter.evaluation.display import markdown_table, new_figure, save_figure
from adapter.evaluation.scoring import Row
from adapter.files import replace_atomically
from adapter.mask import DimensionMask

SHORT = {"mean_per_class_recall": "per class", "_retrieval_recall": " R", "_": " "}


def format_table(rows: Sequence[Row]) -> str:
    """An aligned Markdown table."""
    header = "|".join(["dropped", "mask", *rows[0].scores])
    for long, short in SHORT.items():
        header = header.replace(long, short)
    return markdown_table(header.split("|"), [[str(row.dropped), row.mask, *map(row.cell, row.scores)] for row in rows])


def write_table(rows: Sequence[Row], path: Path) -> None:
    """A CSV file with a column for each measure and one for its standard deviation over random masks."""
    names, text = list(rows[0].scores), io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["dropped", "mask", *names, *(f"{name}_sd" for name in names)])
    for row in rows:
        writer.writerow([row.dropped, row.mask, *row.scores.values(), *map(row.spread.get, names)])
    with replace_atomically(path) as file:
        file.write(text.getvalue().encode())


def write_plot(rows: Sequence[Row], path: Path) -> None:
    """Each measure against the number of dimensions dropped."""
    full, *masked = rows
    columns = min(3, len(full.scores))
    lines = math.ceil(len(full.scores) / columns)
    figure = new_figure(4.5 * columns, 3.5 * lines)
    for place, name in enumerate(full.scores, 1):
        axes = figure.add_subplot(lines, columns, place, title=name, xlabel="dimensions dropped")
        axes.axhline(full.scores[name], color="black", linestyle=":", label="full model")
        for mask in dict.fromkeys(row.mask for row in masked):
            curve = [full, *(row for row in masked if row.mask == mask)]
            x, y, spread = np.array([(r.dropped, r.scores[name], r.spread.get(name, 0)) for r in curve]).T
            (line,) = axes.plot(x, y, marker=".", label=f"{mask} (mean ± s.d.)" if curve[-1].spread else mask)
            axes.fill_between(x, y - spread, y + spread, color=line.get_color(), alpha=0.15, linewidth=0)
    figure.axes[0].legend(fontsize="small")
    save_figure(figure, path)


def write_heat_map(H: np.ndarray, mask: DimensionMask, path: Path) -> None:
    """The overlap of every two outputs, with the dropped ones first."""
    order = np.concatenate([mask.dropped, mask.kept])
    shown = np.ma.masked_array(H[np.ix_(order, order)], np.eye(len(H), dtype=bool))  # the diagonal dwarfs the rest
    figure = new_figure(7.5, 6.5)
    axes = figure.add_subplot(title="Overlap between outputs")
    axes.set_xlabel(f"the {len(mask.dropped)} dropped outputs, in order, then the {mask.d_out} kept")
    low, high = np.percentile(shown.compressed() if len(H) > 1 else H, [0.5, 99.5])
    figure.colorbar(axes.imshow(shown, vmin=low, vmax=high), label="overlap", extend="both")
    for rule in axes.axhline, axes.axvline:
        rule(len(mask.dropped) - 0.5, color="red", linewidth=0.8)
    save_figure(figure, path)
