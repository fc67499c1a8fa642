"""The look of every figure, and how it is stored."""

import io
import math
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from sigcli.runs.files import write_atomically

# Okabe and Ito's colours, which stay distinct for colour-blind readers.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
MARKERS = "osD^vP*"
STYLE: Any = {
    # The second font has the mathematical italics of the labels.
    "font.family": ["DejaVu Sans", "DejaVu Serif"],
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-7, 9),
    "figure.constrained_layout.wspace": 0.05,
    "lines.linewidth": 1.1,
    "lines.markersize": 4,
    "legend.frameon": False,
    "legend.columnspacing": 1.4,
    "legend.handletextpad": 0.5,
    "pdf.fonttype": 42,
    # A label may be users' text, in which a dollar is a dollar.
    "text.parse_math": False,
}
# In inches. A row of panels spans the text of a page, so that a paper need not shrink its letters.
ONE_PANEL, PAGE, LEAST_PANEL, HEIGHT = 4.5, 6.8, 1.7, 2.7
FORMATS = ("png", "pdf")
SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")

Style = dict[str, Any]
"""The keys of a line. In a legend, they include its `label`."""


@contextmanager
def figure(
    path: Path,
    panels: int,
    legend: list[Style],
    share_y: bool = False,
    height: float = HEIGHT,
    rows: int = 1,
    formats: Sequence[str] = FORMATS,
) -> Iterator[list[Any]]:
    """Axes to draw on, row by row, then stored in each of the formats."""
    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(STYLE)
        columns = math.ceil(panels / rows)
        width = ONE_PANEL if panels == 1 else max(PAGE, LEAST_PANEL * columns)
        canvas = Figure(figsize=(width, max(height, LEAST_PANEL * rows)), layout="constrained")
        FigureCanvasAgg(canvas)
        row = list(canvas.subplots(rows, columns, sharey=share_y, squeeze=False).flat)
        while len(row) > panels:
            row.pop().remove()
        yield row
        canvas.draw_without_rendering()
        # Later changes keep this layout, on which the choice of ticks rests.
        canvas.set_layout_engine("none")
        for axes in row:
            _thin_ticks(axes)
        if legend:
            _add_legend(canvas, legend)
        for suffix in formats:
            buffer, metadata = io.BytesIO(), {"CreationDate": None} if suffix == "pdf" else {}
            canvas.savefig(buffer, format=suffix, dpi=250, bbox_inches="tight", metadata=metadata)
            write_atomically(path.with_suffix(f".{suffix}"), buffer.getvalue())


def series_style(number: int) -> Style:
    lap, position = divmod(number, len(COLOURS))
    return {"color": COLOURS[position], "marker": MARKERS[(position + lap) % len(MARKERS)]}


def wrapped(label: str, width: int = 40) -> str:
    return textwrap.fill(label, width)


def logarithmic(axis: Any) -> None:
    """Log scale, with ticks that are plain numbers unless those would be long."""
    getattr(axis.axes, f"set_{axis.axis_name}scale")("log")
    low, high = axis.get_view_interval()
    plain = low > 1e-5 and high < 1e6

    def text(value: float, _: object) -> str:
        power = math.floor(math.log10(value) + 1e-9)
        digit = round(value / 10**power)
        factor = "" if digit == 1 else f"{digit}×"
        return f"{value:g}" if plain else f"{factor}10{str(power).translate(SUPERSCRIPTS)}"

    axis.set_major_locator(LogLocator(subs=(1,) if high > 300 * low else (1, 2, 5), numticks=12))
    axis.set_major_formatter(FuncFormatter(text))
    axis.set_minor_formatter(NullFormatter())


def _thin_ticks(axes: Any) -> None:
    """Keeps, from the left, the ticks whose labels have room. Even values stay evenly spaced."""
    low, high = sorted(axes.get_xlim())
    labels = axes.get_xticklabels()
    ticks = {
        x: label for x, label in zip(axes.get_xticks(), labels, strict=True) if low <= x <= high
    }
    em = STYLE["font.size"] * axes.figure.dpi / 72
    room = max((label.get_window_extent().width for label in ticks.values()), default=0) + 0.7 * em
    kept, free_from = {}, -math.inf
    for x in sorted(ticks):
        if (pixel := axes.transData.transform((x, 1))[0]) >= free_from:
            kept[x], free_from = ticks[x].get_text(), pixel + room
    axes.set_xticks(list(kept), list(kept.values()))


def _add_legend(canvas: Figure, entries: list[Style]) -> None:
    """Above all axes, where it covers no data, in as few rows as the width allows."""
    for columns in range(min(len(entries), 8), 0, -1):
        legend = canvas.legend(
            handles=[Line2D([], [], **style) for style in entries],
            loc="lower center",
            bbox_to_anchor=(0.5, 0.99 if canvas.get_figheight() < 2 * HEIGHT else 1),
            ncols=math.ceil(len(entries) / math.ceil(len(entries) / columns)),
        )
        if columns == 1 or legend.get_window_extent().width <= canvas.bbox.width:
            return
        legend.remove()
