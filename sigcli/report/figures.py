"""The look of every figure, and how it is stored."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from sigcli.runs.files import write_atomically

# Okabe and Ito's colours, which stay distinct for colour-blind readers.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
MARKERS = "osD^vP*"
STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.unicode_minus": True,
    "lines.linewidth": 1.1,
    "lines.markersize": 4,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    # A label may be users' text, in which a dollar is a dollar.
    "text.parse_math": False,
}


@contextmanager
def figure(path: Path, panels: int = 1, share_y: bool = False) -> Iterator[list[Any]]:
    """A row of axes to draw on, then stored as PNG and PDF."""
    with matplotlib.rc_context(STYLE):
        canvas = Figure(figsize=(max(3.3 * panels, 5.2), 3.2), layout="constrained")
        yield list(canvas.subplots(1, panels, sharey=share_y, squeeze=False)[0])
        for suffix in ("png", "pdf"):
            buffer = io.BytesIO()
            canvas.savefig(buffer, format=suffix, dpi=200)
            write_atomically(path.with_suffix(f".{suffix}"), buffer.getvalue())
            # The second format can keep the first one's layout.
            canvas.set_layout_engine("none")


def series_style(number: int) -> dict[str, Any]:
    lap, position = divmod(number, len(COLOURS))
    return {"color": COLOURS[position], "marker": MARKERS[(position + lap) % len(MARKERS)]}


def logarithmic(axis: Any) -> None:
    """Log scale, with ticks that are plain numbers."""
    from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

    getattr(axis.axes, f"set_{axis.axis_name}scale")("log")
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1,) if high > 300 * low else (1, 2, 5)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())
