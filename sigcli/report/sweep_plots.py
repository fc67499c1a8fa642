"""The figure of a sweep: the general one, and that of the paper's layout."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from sigcli.core.estimate import Z_95, Estimate
from sigcli.report.columns import Column, plotted
from sigcli.report.figures import HEIGHT, Style, figure, logarithmic, series_style, wrapped
from sigcli.report.labels import Labels
from sigcli.report.pooling import Cell, swept_keys

LOOKS: list[Style] = [
    {"ls": "-", "markersize": 3.5},
    {"ls": "--", "markerfacecolor": "white", "markersize": 6.5, "mew": 0.7, "zorder": 1.9},
    {"ls": ":", "fillstyle": "left"},
    {"ls": "-.", "fillstyle": "top"},
]
"""For the estimates in one panel. An open marker shows round a filled one on the same spot."""


def draw_sweep(path: Path, cells: list[Cell], labels: Labels, asked: Sequence[str]) -> None:
    """Each estimate against one key, with a series for each setting of the others.

    Numbers run along the bottom. Names stand in rows, where any number of them can be read.
    """
    key = _main_key(cells)
    numeric = _is_numeric(cells, key)
    names = [labels.of(cell.job, key) if key else "" for cell in cells]
    rows = list(dict.fromkeys(names))
    places = [c.job.values[key] for c in cells] if numeric else list(map(rows.index, names))
    ticks = dict(zip(places, names, strict=True))
    series = _series(cells, key, labels)
    panels = plotted([cell.result for cell in cells], labels, asked)
    lines = max(wrapped(name, 25).count("\n") + 1 for name in names)
    height = HEIGHT if numeric else 0.7 + len(rows) * max(0.15 * lines + 0.15, 0.1 * len(series))
    legend = _legend(list(series), list(panels.values()), numeric)
    with figure(path, len(panels), legend, not numeric, height) as row:
        for axes, (title, columns) in zip(row, panels.items(), strict=True):
            for number, members in enumerate(series.values()):
                aside = 0 if numeric else 0.7 * ((number + 0.5) / len(series) - 0.5)
                for order, column in enumerate(columns):
                    points = [(places[n] + aside, e) for n in members if (e := column.estimates[n])]
                    _error_bars(axes, points, series_style(number) | _look(order, numeric), numeric)
            if columns[0].positive:
                _scale_sizes(axes.yaxis if numeric else axes.xaxis, columns[0])
            (_numbers_below if numeric else _names_aside)(axes, ticks)
            axes.set(xlabel=wrapped(labels.key(key) if numeric else title))
            axes.set(ylabel=wrapped(title) if numeric else "")


def draw_distances(path: Path, frame: pd.DataFrame, labels: Labels) -> None:
    """From `paper_frame`: each method's distance to the optimum against the depth."""
    frame = frame.dropna(subset=["value", "optimum"])
    # A distance that sampling cannot tell from zero is drawn open, at the size of its error bar.
    distance, resolution = (frame.value - frame.optimum).abs(), Z_95 * frame.stderr
    # A cell that meets its optimum exactly would stretch the axis over a dozen decades.
    resolution = resolution.clip(1e-5 * distance.max())
    frame = frame.assign(distance=distance.clip(resolution), resolved=distance >= resolution)
    hursts = dict(sorted(zip(frame.hurst, frame.label, strict=True)))
    styles = {hurst: series_style(number) for number, hurst in enumerate(hursts)}
    legend = [styles[h] | {"label": labels.setting("model.hurst", hursts[h])} for h in hursts]
    if not frame.resolved.all():
        open_marker = {"color": "0.3", "marker": "o", "mfc": "white", "ls": ""}
        legend.append(open_marker | {"label": "within sampling error"})
    with figure(path, frame.method.nunique(), legend, share_y=True) as row:
        for axes, (method, block) in zip(row, frame.groupby("method", sort=False), strict=True):
            for hurst, line in block.sort_values("depth").groupby("hurst"):
                axes.plot(line.depth, line.distance, **styles[hurst])
                bounded = line[~line.resolved]
                axes.plot(bounded.depth, bounded.distance, ls="", mfc="white", **styles[hurst])
            axes.set(title=labels.value("method", method), xlabel=labels.key("signature.depth"))
            axes.set_xticks(sorted(set(block.depth)))
        logarithmic(row[0].yaxis)
        unit = "\n(percentage points)" if frame.unit.str.contains("percent").any() else ""
        row[0].set_ylabel(f"distance to the optimum{unit}")


def _main_key(cells: list[Cell]) -> str:
    """The one with the most values, and a numeric one if any varies."""
    counts = {key: _count(cells, key) for key in reversed(swept_keys(cells))}
    return max(
        counts, key=lambda key: (counts[key] > 1, _is_numeric(cells, key), counts[key]), default=""
    )


def _count(cells: list[Cell], key: str) -> int:
    return len({cell.job.values.get(key) for cell in cells})


def _is_numeric(cells: list[Cell], key: str) -> bool:
    return all(isinstance(cell.job.values.get(key), int | float) for cell in cells)


def _series(cells: list[Cell], main_key: str, labels: Labels) -> dict[str, list[int]]:
    """The name of each series, and the numbers of its cells."""
    others = [key for key in swept_keys(cells) if key != main_key and _count(cells, key) > 1]
    series: dict[str, list[int]] = {}
    for number, cell in enumerate(cells):
        typed = (
            labels.setting(key, cell.job.labels[key]) for key in others if key in cell.job.labels
        )
        series.setdefault(", ".join(typed) or "default", []).append(number)
    return series


def _look(order: int, joined: bool) -> Style:
    return LOOKS[order % len(LOOKS)] | ({} if joined else {"ls": ""})


def _legend(series: list[str], panels: list[list[Column]], joined: bool) -> list[Style]:
    several = len(series) > 1
    neutral = series_style(0) | ({"color": "0.3"} if several else {})
    return [
        series_style(number) | _look(0, joined) | {"label": wrapped(name, 70)}
        for number, name in enumerate(series if several else [])
    ] + [
        neutral | _look(order, joined) | {"label": column.title}
        for columns in panels
        if len(columns) > 1
        for order, column in enumerate(columns)
    ]


def _error_bars(
    axes: Any, points: list[tuple[float, Estimate]], style: Style, upright: bool
) -> None:
    points = sorted(points, key=lambda point: point[0])
    places, values = [place for place, _ in points], [e.value for _, e in points]
    errors = [Z_95 * e.stderr for _, e in points]
    bars = {"yerr" if upright else "xerr": errors if any(errors) else None}
    x, y = (places, values) if upright else (values, places)
    axes.errorbar(x, y, **bars, capsize=2, elinewidth=0.7, capthick=0.7, **style)


def _scale_sizes(axis: Any, column: Column) -> None:
    sizes = [estimate.value for estimate in column.estimates if estimate]
    if 20 * min(sizes) < max(sizes) < 1e6 * min(sizes):
        logarithmic(axis)
    else:
        axis.axes.update_datalim([(0, 0)], axis.axis_name == "x", axis.axis_name == "y")
        axis.axes.autoscale_view()


def _numbers_below(axes: Any, ticks: dict[float, str]) -> None:
    """A log scale where the values are spread more evenly on it than on a linear one."""
    values = sorted(ticks)
    low, middle, high = values[0], values[len(values) // 2], values[-1]
    if 0 < 8 * low <= high and len(values) > 2 and middle < 0.4 * high:
        axes.set_xscale("log")
        axes.set_xticks([], minor=True)
    axes.set_xticks(values, [ticks[value].replace("-", "−") for value in values])


def _names_aside(axes: Any, ticks: dict[float, str]) -> None:
    axes.set_yticks(list(ticks), [wrapped(name, 25) for name in ticks.values()])
    axes.set_ylim(len(ticks) - 0.5, -0.5)
    axes.set_axisbelow(True)
    axes.grid(axis="y", color="0.92")
