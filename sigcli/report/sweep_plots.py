"""The pictures of a sweep."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from sigcli.core.estimate import Estimate
from sigcli.report.figures import figure, logarithmic, series_style
from sigcli.report.pooling import Cell
from sigcli.runs.results import Result

Reading = Callable[[Result], Estimate | None]
Z_95 = 1.96


def draw_sweep(path: Path, cells: list[Cell]) -> None:
    """Each estimate against the key with the most values, a line for each setting of the others."""
    cells = [cell for cell in cells if cell.seeds]
    keys = list(dict.fromkeys(key for cell in cells for key in cell.job.values))
    counts = {key: len({cell.job.values.get(key) for cell in cells}) for key in reversed(keys)}
    across = max(counts, key=lambda key: counts[key], default="")
    positions = _positions(cells, across)
    series: dict[str, list[Cell]] = {}
    for cell in sorted(cells, key=lambda cell: positions[cell.job.labels.get(across, "")]):
        others = (f"{k}={v}" for k, v in cell.job.labels.items() if k != across and counts[k] > 1)
        series.setdefault(", ".join(others), []).append(cell)
    panels, numeric = _panels([cell.result for cell in cells]), _numeric(cells, across)
    with figure(path, len(panels)) as row:
        for axes, (title, quantities) in zip(row, panels.items(), strict=True):
            for number, (name, members) in enumerate(series.items()):
                places = [positions[cell.job.labels.get(across, "")] for cell in members]
                looks = {"label": name, "ls": "-"}, {"markerfacecolor": "white", "ls": "--"}
                for quantity, look in zip(quantities, looks, strict=False):
                    style = series_style(number) | look | ({} if numeric else {"ls": ""})
                    _error_bars(axes, places, [quantity(cell.result) for cell in members], style)
            ticks = list(positions.values())
            if numeric and 0 < 30 * min(ticks) < max(ticks):
                logarithmic(axes.xaxis)
            axes.set_xticks(ticks, list(positions))
            axes.set(xlabel=across, ylabel=title)
            if title.endswith(("(percent)", "seconds")):
                _scale_positive(axes)
        if len(series) > 1:
            handles = row[0].get_legend_handles_labels()
            row[0].figure.legend(*handles, loc="outside upper center", ncols=len(panels))


def draw_distances(path: Path, frame: pd.DataFrame) -> None:
    """From `paper_frame`: each method's distance to the optimum against the depth."""
    frame = frame.dropna(subset=["value", "optimum"])
    # A distance within two standard errors of zero is drawn at that resolution.
    frame = frame.assign(distance=(frame.value - frame.optimum).abs().clip(Z_95 * frame.stderr))
    hursts = sorted(set(frame.hurst))
    with figure(path, frame.method.nunique(), share_y=True) as row:
        for axes, (method, block) in zip(row, frame.groupby("method", sort=False), strict=True):
            for hurst, line in block.sort_values("depth").groupby("hurst"):
                style = series_style(hursts.index(hurst))
                axes.plot(line.depth, line.distance, label=f"H = {line.label.iloc[0]}", **style)
            axes.set(
                title=method.replace("_", " "), xlabel="depth N", xticks=sorted(set(block.depth))
            )
        logarithmic(row[0].yaxis)
        in_percent = bool(frame.unit.str.contains("percent").any())
        row[0].set_ylabel(f"distance to the optimum{' (percentage points)' * in_percent}")
        row[0].figure.legend(*row[0].get_legend_handles_labels(), loc="outside right center")


def _panels(results: list[Result]) -> dict[str, list[Reading]]:
    def reading(name: str, relative: bool) -> Reading:
        return lambda r: (
            r.share(name) if relative and name in r.estimates else r.estimates.get(name)
        )

    quantities = {name: r.quantities[name] for r in results for name in r.estimates}
    panels: dict[str, list[Reading]] = {}
    for panel in dict.fromkeys(
        quantity.panel for quantity in quantities.values() if quantity.panel
    ):
        names = [name for name, quantity in quantities.items() if quantity.panel == panel]
        relative = all(r.share(name) for r in results for name in names if name in r.estimates)
        title = " (filled) and ".join(quantities[name].label for name in names)
        panels[title + " (percent)" * relative] = [reading(name, relative) for name in names]
    return panels | {"seconds": [lambda result: Estimate(result.seconds["total"], 0)]}


def _numeric(cells: list[Cell], key: str) -> bool:
    return all(isinstance(cell.job.values.get(key), int | float) for cell in cells)


def _positions(cells: list[Cell], key: str) -> dict[str, float]:
    if _numeric(cells, key):
        return {cell.job.labels[key]: cell.job.values[key] for cell in cells}
    labels = dict.fromkeys(cell.job.labels.get(key, "") for cell in cells)
    return {label: position for position, label in enumerate(labels)}


def _scale_positive(axes: Any) -> None:
    low, high = axes.dataLim.intervaly
    if 0 < 20 * low < high:
        logarithmic(axes.yaxis)
    else:
        axes.set_ylim(bottom=0)


def _error_bars(
    axes: Any, places: list[float], estimates: list[Estimate | None], style: dict[str, Any]
) -> None:
    points = [(x, estimate) for x, estimate in zip(places, estimates, strict=True) if estimate]
    x, y = [x for x, _ in points], [estimate.value for _, estimate in points]
    errors = [Z_95 * estimate.stderr for _, estimate in points]
    axes.errorbar(x, y, errors if any(errors) else None, capsize=2, **style)
