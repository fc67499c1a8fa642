"""Draws the figures that a job has stored."""

from pathlib import Path
from typing import Any

from matplotlib.lines import Line2D

from sigcli.core.figures import Series
from sigcli.report.figures import COLOURS, figure
from sigcli.runs.results import Result
from sigcli.runs.tensors import load_figures

LOOKS: dict[str, dict[str, Any]] = {
    "line": {"linewidth": 0.9},
    "pale line": {"alpha": 0.3, "linewidth": 2.5, "zorder": 1},
    "dotted line": {"ls": ":"},
    "marked line": {"marker": "o"},
    "points": {"marker": "o", "ls": "", "ms": 1.5, "mew": 0, "rasterized": True},
}


def draw_job(folder: Path, result: Result) -> None:
    for name, panels in load_figures(folder, result).items():
        with figure(folder / name, len(panels)) as row:
            for axes, panel in zip(row, panels, strict=True):
                axes.set(title=panel.title, xlabel=panel.xlabel, ylabel=panel.ylabel)
                handles = [_draw(axes, series) for series in panel.series]
                if any(series.label for series in panel.series):
                    axes.legend(handles=handles, markerscale=4)


def _draw(axes: Any, series: Series) -> Any:
    """Gives the handle for the legend."""
    if series.kind == "stairs":
        return axes.stairs(series.y, series.x, fill=True, color=COLOURS[series.colour])
    look, several = LOOKS[series.kind], series.y.ndim == 2
    for y, colour in zip(
        series.y.T if several else [series.y], COLOURS[series.colour :], strict=False
    ):
        axes.plot(series.x, y, color=colour, **look)
    return Line2D([], [], color="black" if several else colour, label=series.label, **look)
