"""The pictures of one job, from its stored samples."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.lines import Line2D

from sigcli.report.figures import COLOURS, figure
from sigcli.storage.results import Result
from sigcli.storage.tensors import SAMPLES_FILE, Arrays, load_arrays


def draw_job(folder: Path, result: Result) -> None:
    samples, labels = load_arrays(folder / SAMPLES_FILE)
    if "stop" in samples:
        with figure(folder / "exercise", panels=2) as (region, times):
            _exercise_region(region, samples, labels["level"])
            _exercise_times(times, samples)
    else:
        with figure(folder / "controls", panels=3) as panels:
            _controls(panels, samples, labels["benchmark"])
    if "learning_curve" in samples:
        with figure(folder / "learning_curve") as (axes,):
            _learning_curve(axes, samples["learning_curve"], result)


def _exercise_region(axes: Any, samples: Arrays, level_name: str) -> None:
    level, stop, dates = samples["level"], samples["stop"], samples["dates"]
    # Spreading each date's points sideways shows their density.
    offsets = np.linspace(-0.35, 0.35, level.shape[1]) * min(dates[1], dates[-1] / 30)
    times = dates[:, None] + offsets
    for chosen, colour, label in ((~stop, COLOURS[5], "hold"), (stop, COLOURS[1], "exercise")):
        style = {"markersize": 1.5, "markeredgewidth": 0, "rasterized": True}
        axes.plot(times[chosen], level[chosen], "o", color=colour, label=label, **style)
    axes.set(title="The rule's decision on test paths", xlabel="time", ylabel=level_name)
    axes.legend(markerscale=4, loc="upper left", handletextpad=0)


def _exercise_times(axes: Any, samples: Arrays) -> None:
    dates, shares = samples["dates"], 100 * samples["exercised"]
    half = dates[1] / 2
    axes.stairs(shares[:-1], np.append(dates - half, dates[-1] + half), fill=True, color=COLOURS[1])
    never = f" ({shares[-1]:.0f}% are never exercised)" if shares[-1] else ""
    axes.set(title=f"Exercise times{never}", xlabel="time", ylabel="percent of paths")


def _controls(panels: list[Any], samples: Arrays, benchmark: str) -> None:
    times = samples["times"]
    for axes, name in zip(panels, ("driver", "state", "control"), strict=True):
        for values, colour in zip(samples[name].T, COLOURS, strict=False):
            axes.plot(times[: len(values)], values, color=colour, linewidth=0.9)
        axes.set(xlabel="time", ylabel=name)
    axes, legend = panels[2], [Line2D([], [], color="black", label="learnt")]
    if "optimal" in samples:
        style: dict[str, Any] = {"alpha": 0.3, "linewidth": 2.5, "zorder": 1}
        for values, colour in zip(samples["optimal"].T, COLOURS, strict=False):
            axes.plot(times[:-1], values, color=colour, **style)
        legend.append(Line2D([], [], color="black", label="optimal", **style))
    if "benchmark" in samples:
        legend.append(axes.axhline(samples["benchmark"], color="black", ls=":", label=benchmark))
    axes.legend(
        handles=legend, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1), columnspacing=1
    )


def _learning_curve(axes: Any, curve: Any, result: Result) -> None:
    # The untrained rule's score would flatten the rest.
    updates, scores = curve[1:].T
    name = "gap" if "gap" in result.estimates else "cost" if "cost" in result.estimates else "lower"
    axes.plot(updates, -scores if name == "lower" else scores, "o-", color=COLOURS[0])
    axes.set(xlabel="updates", ylabel=f"{name.replace('lower', 'lower bound')} on validation paths")
