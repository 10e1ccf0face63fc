"""The table and the picture of one index's audits at several settings."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from adapter.auditing import AuditReport
from adapter.evaluation.display import markdown_table, new_figure, save_figure


def format_audits(reports: Sequence[AuditReport]) -> str:
    """A row for each setting."""
    rows = [report.cells() for report in reports]
    return markdown_table(list(rows[0]), [list(row.values()) for row in rows])


def plot_audits(reports: Sequence[AuditReport], title: str, path: Path) -> None:
    """Speed against mean recall, and beside it how the recall is spread over the queries."""
    figure, k, n = new_figure(10, 4.2), reports[0].k, len(reports[0].recalls)
    figure.suptitle(title, parse_math=False, usetex=False)  # it holds a file's name
    speed = figure.add_subplot(1, 2, 1, xlabel=f"mean recall@{k}, with its 95% interval", ylabel="queries a second")
    spread = figure.add_subplot(1, 2, 2, xlabel="queries, worst first (%)", ylabel=f"recall@{k}", xscale="log")
    for report in reports:
        rate = n / report.seconds
        (point,) = speed.plot(report.recall, rate, "o", label=report.setting)
        speed.hlines(rate, *report.interval, color=point.get_color())
        spread.stairs(np.sort(report.recalls), 100 * np.r_[0.5, 1 : n + 1] / n, baseline=None, color=point.get_color())
    speed.axhline(n / reports[0].exact_seconds, color="black", linestyle=":", label="exact search")
    speed.set_ylim(0, 1.05 * speed.get_ylim()[1])
    speed.locator_params("x", nbins=5)
    speed.yaxis.set_major_formatter("{x:,g}")
    spread.set_ylim(-0.03, 1.03)
    spread.xaxis.set_major_formatter("{x:g}")
    figure.legend(loc="outside right center", fontsize="small")
    save_figure(figure, path)
