"""What the right to exercise early adds to an option, under Black and Scholes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sigcli.calibration.european import forwards_and_discounts
from sigcli.core.compiling import compiled_loop
from sigcli.models.base import TradedModel

STEPS = 256


def premiums(
    market: TradedModel,
    volatilities: NDArray[Any],
    strikes: NDArray[Any],
    horizons: NDArray[Any],
    calls: NDArray[Any],
) -> NDArray[Any]:
    """With the spot and the curves of `market`. Both options share a tree, and so its error."""
    trees, found = compiled_loop(_trees), np.empty(len(strikes))
    for horizon in np.unique(horizons):
        rows = horizons == horizon
        curves = forwards_and_discounts(market, np.linspace(0, horizon, STEPS + 1))
        moves = volatilities[rows] * np.sqrt(horizon / STEPS)
        found[rows] = trees(*curves, moves, strikes[rows], np.where(calls[rows], 1.0, -1.0))
    return found


def _trees(
    forwards: NDArray[Any],
    discounts: NDArray[Any],
    moves: NDArray[Any],
    strikes: NDArray[Any],
    signs: NDArray[Any],
) -> NDArray[Any]:
    """The price over its forward goes up or down with equal chances. Values are discounted."""
    found = np.empty(len(moves))
    for n in range(len(moves)):
        fall = np.exp(-moves[n]) / np.cosh(moves[n])
        levels = fall**STEPS * np.exp(2 * moves[n] * np.arange(STEPS + 1))
        european = discounts[-1] * np.maximum(signs[n] * (forwards[-1] * levels - strikes[n]), 0)
        american = european.copy()
        for step in range(STEPS - 1, -1, -1):
            for node in range(step + 1):
                levels[node] /= fall
                paid = discounts[step] * signs[n] * (forwards[step] * levels[node] - strikes[n])
                european[node] = (european[node] + european[node + 1]) / 2
                american[node] = max((american[node] + american[node + 1]) / 2, paid)
        found[n] = american[0] - european[0]
    return found
