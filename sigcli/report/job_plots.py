"""Draws the figures that a job has stored."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sigcli.core.figures import Series
from sigcli.report.figures import COLOURS, FORMATS, Style, figure
from sigcli.runs.results import Result
from sigcli.runs.tensors import load_figures

MOST_COLUMNS = 4
LOOKS: dict[str, Style] = {
    "line": {"linewidth": 0.9},
    "pale line": {"alpha": 0.3, "linewidth": 2.5, "zorder": 1},
    "dotted line": {"ls": ":"},
    "marked line": {"marker": "o"},
    "dots": {"marker": "o", "ls": "", "ms": 2.2, "mew": 0},
    "points": {"marker": "o", "ls": "", "ms": 1.3, "mew": 0, "rasterized": True},
    "crosses": {"marker": "x", "ls": "", "ms": 4},
    "band": {"alpha": 0.2, "linewidth": 6},
    "stairs": {"linewidth": 5},
}


def draw_job(folder: Path, result: Result, formats: Sequence[str] = FORMATS) -> None:
    for name, panels in load_figures(folder, result).items():
        legend = {s.label: _entry(s) for panel in panels for s in panel.series if s.label}
        rows = math.ceil(len(panels) / max(MOST_COLUMNS, math.isqrt(len(panels))))
        columns = math.ceil(len(panels) / rows)
        entries = list(legend.values())
        with figure(folder / name, len(panels), entries, rows=rows, formats=formats) as grid:
            for place, (axes, panel) in enumerate(zip(grid, panels, strict=True)):
                axes.set(title=panel.title)
                # In a grid, a label that a neighbour has already stands only at the edge.
                below = place + columns
                if below >= len(panels) or panels[below].xlabel != panel.xlabel:
                    axes.set(xlabel=panel.xlabel)
                if rows == 1 or place % columns == 0 or panels[place - 1].ylabel != panel.ylabel:
                    axes.set(ylabel=panel.ylabel)
                for series in panel.series:
                    _draw(axes, series)
                low, high = axes.get_ylim()
                if (missing := panel.least_span - (high - low)) > 0:
                    axes.set_ylim(low - missing / 2, high + missing / 2)
                if all((series.x % 1 == 0).all() for series in panel.series):
                    axes.locator_params("x", integer=True)


def _draw(axes: Any, series: Series) -> None:
    if series.kind == "stairs":
        axes.stairs(series.y, series.x, fill=True, color=COLOURS[series.colour])
        return
    if series.kind == "band":
        axes.fill_between(series.x, *series.y.T, color=COLOURS[series.colour], alpha=0.2, lw=0)
        return
    lines = series.y.T if series.y.ndim == 2 else [series.y]
    for y, colour in zip(lines, COLOURS[series.colour :], strict=False):
        axes.plot(series.x, y, color=colour, **LOOKS[series.kind])


def _entry(series: Series) -> Style:
    colour = "black" if series.y.ndim == 2 and series.kind != "band" else COLOURS[series.colour]
    return LOOKS[series.kind] | {"label": series.label, "color": colour, "ms": 4}
