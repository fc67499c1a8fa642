"""How the estimates and the paths of a policy are shown."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sigcli.core.estimate import Quantity
from sigcli.core.figures import TIME, Panel, Series

SHOWN_PATHS = 3
EQUIVALENTS = {
    "cost": ("certainty_equivalent", Quantity("certainty equivalent", panel="equivalent")),
    "bound": (
        "certainty_equivalent_bound",
        Quantity("most that any control reaches", panel="equivalent"),
    ),
}


def quantities(has_benchmark: bool) -> dict[str, Quantity]:
    def optima(name: str) -> dict[str, str]:
        return {
            name: "optimum",
            f"unconstrained_{name}": "optimum without bounds",
            f"continuous_{name}": "in continuous time",
        }

    cost = Quantity("expected cost", references=optima("cost"))
    if not has_benchmark:
        return {"cost": replace(cost, main=True, panel="cost")}
    improvement = Quantity(
        "improvement",
        main=True,
        panel="improvement",
        unit="percent over the benchmark",
        references=optima("improvement"),
    )
    return {"cost": cost, "improvement": improvement}


def controls_figure(benchmark_name: str, samples: dict[str, NDArray[Any]]) -> list[Panel]:
    """From the `times`, and (times, paths) values of the `driver`, `state` and `control`."""
    times = samples["times"]
    panels = [
        Panel(TIME, title, [Series("line", times[: len(samples[name])], samples[name], label)])
        for name, title, label in (
            ("driver", "driver 𝑋", ""),
            ("state", "state 𝑌", ""),
            ("control", "control 𝑈", "learnt control"),
        )
    ]
    if "optimal" in samples:
        panels[2].series.append(
            Series("pale line", times[:-1], samples["optimal"], "optimal control")
        )
    if "benchmark" in samples:
        level = np.full(2, samples["benchmark"])
        panels[2].series.append(Series("dotted line", times[[0, -1]], level, benchmark_name, 6))
    return panels
