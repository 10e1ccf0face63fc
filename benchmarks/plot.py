"""Recall against speed, with build time and memory beside it."""

from pathlib import Path

from matplotlib import colormaps
from matplotlib.figure import Figure

from benchmarks.measure import RECALL, K, Row
from benchmarks.report import figure

LEAST_RECALL = 0.8


def frontier(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """The (recall, time) points that no other point beats on both, by falling recall."""
    best: list[tuple[float, float]] = []
    for recall, time in sorted(points, key=lambda point: (-point[0], point[1])):
        if not best or time < best[-1][1]:
            best.append((recall, time))
    return best


def save_plot(rows: list[Row], title: str, path: Path) -> None:
    rows = [row for row in rows if row.curve]
    colours = [colormaps["tab20"]((2 * i + i // 10) % 20) for i in range(len(rows))]
    page = Figure(figsize=(13, 5.5), layout="constrained")
    page.suptitle(title, parse_math=False)
    speed, build, memory = page.subplots(1, 3, width_ratios=[3, 1, 1])
    for row, colour in zip(rows, colours, strict=True):
        recalls, times = zip(*frontier(row.curve), strict=True)
        speed.plot(recalls, [1e6 / time for time in times], ".-", color=colour, label=row.title)
    speed.axvline(RECALL, color="grey", linestyle=":")
    speed.set(xlabel=f"Recall@{K}", ylabel="Queries a second, in a batch", yscale="log")
    speed.set_xlim(LEAST_RECALL, 1.003)
    speed.grid(alpha=0.3, which="both")
    speed.legend(fontsize="small", loc="lower left")
    for axes, label, values in (
        (build, "Build, s", [row.build_seconds for row in rows]),
        (memory, "Memory, MB", [max(row.memory_bytes, 0) / 1e6 for row in rows]),
    ):
        bars = axes.barh([row.title for row in rows], values, color=colours)
        axes.bar_label(bars, [figure(value) for value in values], padding=2)
        axes.set_xlabel(label)
        axes.margins(x=0.3)
        axes.invert_yaxis()
    memory.set_yticks([])
    page.savefig(path, dpi=110)
