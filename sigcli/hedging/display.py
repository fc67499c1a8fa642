"""The two loss distributions, and a position within its band."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sigcli.core.figures import TIME, Panel, Series

Array = NDArray[Any]
POLICY, BENCHMARK = 0, 1


def losses_panel(policy: Array, benchmark: Array, benchmark_name: str) -> Panel:
    low, high = np.quantile(np.r_[policy, benchmark], [0.001, 0.999])
    bins = int(np.clip(np.sqrt(len(policy)) / 2, 8, 60))
    edges = np.histogram_bin_edges([low, high], bins)
    series = []
    for losses, label, colour in (
        (benchmark, benchmark_name.removeprefix("the "), BENCHMARK),
        (policy, "policy", POLICY),
    ):
        shares = 100 * np.histogram(losses, edges)[0] / len(losses)
        # A sure loss, as of holding nothing, would dwarf the other distribution.
        if np.ptp(losses):
            series.append(Series("line", *_stairs(edges, shares), label, colour))
        else:
            series.append(Series("marked line", losses[:1], np.zeros(1), label, colour))
    return Panel("loss", "test paths (%)", series, "Losses")


def position_panel(times: Array, *series: Array) -> Panel:
    """From the position, the band's low and high edge, and the benchmark's position."""
    position, low, high, benchmark = (_stairs(times, values) for values in series)
    lines = [Series("line", *benchmark, colour=BENCHMARK), Series("line", *position, colour=POLICY)]
    if (high[1] > low[1]).any():
        lines.append(Series("band", low[0], np.c_[low[1], high[1]], "band of no trading", POLICY))
    return Panel(TIME, "position", lines, "One test path")


def _stairs(edges: Array, values: Array) -> tuple[Array, Array]:
    return edges.repeat(2)[1:-1], values.repeat(2)
