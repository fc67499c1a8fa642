"""How the estimates and the paths of a policy are shown."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sigcli.core.estimate import Quantity
from sigcli.core.figures import TIME, Panel, Series

SHOWN_PATHS = 3


def quantities(has_benchmark: bool) -> dict[str, Quantity]:
    def optima(name: str) -> dict[str, str]:
        return {
            name: "optimum",
            f"unconstrained_{name}": "optimum without bounds",
            f"continuous_{name}": "in continuous time",
        }

    unit, main = "percent over the benchmark", "improvement" if has_benchmark else "cost"
    return {
        name: Quantity(label, name == main, name * (name == main), unit, references=optima(name))
        for name, label, unit in (
            ("cost", "expected cost", ""),
            ("improvement", "improvement", unit),
        )
    }


def risk_quantities(benchmark_name: str) -> dict[str, Quantity]:
    return {
        "cost": Quantity("expected cost"),
        "risk": Quantity("risk", main=True, panel="risk"),
        "benchmark_risk": Quantity("benchmark's risk", panel="risk", unit=f"of {benchmark_name}"),
        "risk_reduction": Quantity("risk reduction", unit="on the same paths"),
    }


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
