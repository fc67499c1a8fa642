"""How the estimates and the decisions of a stopping rule are shown."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sigcli.core.estimate import Quantity, Table
from sigcli.core.figures import TIME, Panel, Series

SHOWN_POINTS = 20_000
QUANTITIES = {
    "lower": Quantity("lower bound", main=True, panel="price"),
    "upper": Quantity("upper bound", main=True, panel="price"),
    "gap": Quantity("gap", panel="gap", share_of="upper"),
    "european": Quantity("European price", references={"european": "exact"}),
    "delta": Quantity("delta"),
    "gamma": Quantity("gamma"),
    "grid_bias": Quantity("grid bias", unit="added by finer steps"),
}


def chain_figure(table: Table) -> list[Panel]:
    columns = {name: np.array(column, float) for name, column in table.items() if name != "notes"}
    strikes, name = columns["strike"], "strike 𝐾"
    looks = {"lower": "marked line", "upper": "pale line", "european": "dotted line"}
    prices = [
        Series(looks[key], strikes, columns[key], QUANTITIES[key].label, colour)  # type: ignore[arg-type]
        for colour, key in enumerate(looks)
        if key in columns
    ]
    panels = [Panel(name, "price", prices, "Prices")]
    if "implied_volatility" in columns:
        smile = Series("marked line", strikes, 100 * columns["implied_volatility"], colour=2)
        panels.append(
            Panel(name, "implied volatility (%)", [smile], "The European's smile", least_span=2)
        )
    return panels


def exercise_figure(
    name: str, dates: NDArray[Any], level: NDArray[Any], stop: NDArray[Any], exercised: NDArray[Any]
) -> list[Panel]:
    """`exercised` is the share of paths that stop on each date, and then of those that never do."""
    times, width = spread_sideways(dates, level.shape[1]), _width(dates)
    points = [
        Series("points", times[chosen], level[chosen], label, colour)
        for chosen, label, colour in ((~stop, "hold", 5), (stop, "exercise", 1))
    ]
    # A bar on each date, and nothing between them.
    edges = np.add.outer(dates, [-width / 2, width / 2]).ravel()
    stairs = Series("stairs", edges, np.kron(100 * exercised[:-1], [1, 0])[:-1], colour=1)
    never = f" ({exercised[-1]:.0%} are never exercised)" if exercised[-1] else ""
    return [
        Panel(TIME, name, points, "The rule's decision on test paths"),
        Panel(TIME, "paths exercised (%)", [stairs], f"Exercise times{never}"),
    ]


def spread_sideways(dates: NDArray[Any], paths: int) -> NDArray[Any]:
    """(dates, paths) times near each date, which show the density of its points."""
    return np.asarray(dates[:, None] + np.linspace(-0.35, 0.35, paths) * _width(dates))


def _width(dates: NDArray[Any]) -> float:
    return float(min(np.diff(dates).min(), dates[-1] / 30))
