"""The picture of a sweep in the paper's layout."""

from pathlib import Path

import pandas as pd

from sigcli.core.estimate import Z_95
from sigcli.report.figures import figure, logarithmic, series_style
from sigcli.report.labels import Labels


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
        legend.append(
            {
                "label": "within sampling error",
                "color": "0.3",
                "marker": "o",
                "mfc": "white",
                "ls": "",
            }
        )
    with figure(path, frame.method.nunique(), legend, share_y=True) as row:
        for axes, (method, block) in zip(row, frame.groupby("method", sort=False), strict=True):
            for hurst, line in block.sort_values("depth").groupby("hurst"):
                axes.plot(line.depth, line.distance, **styles[hurst])
                bounded = line[~line.resolved]
                axes.plot(bounded.depth, bounded.distance, ls="", mfc="white", **styles[hurst])
            axes.set(title=labels.value("method", method), xlabel=labels.key("signature.depth"))
            axes.set_xticks(sorted(set(block.depth)))
        logarithmic(row[0].yaxis)
        unit = "\n(percentage points)" * bool(frame.unit.str.contains("percent").any())
        row[0].set_ylabel(f"distance to the optimum{unit}")
