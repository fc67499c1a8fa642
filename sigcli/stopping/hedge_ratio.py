"""The shares that hedge an option along an observed path: the slope of its value in the price."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from sigcli.core.checks import is_users
from sigcli.models.base import TradedModel
from sigcli.solving.rule import Answers
from sigcli.stopping.valuer import Valuer

BUMP = 0.15
"""In deviations of the log-price over the time that is left."""
NUDGE = 1e-3


def has_hedge_ratio(valuer: Valuer) -> bool:
    """Only a martingale makes the fitted values smooth enough, and only a value that the earlier
    prices do not enter can be bumped on all dates at once."""
    setup, model = valuer.setup, valuer.setup.model
    return (
        isinstance(model, TradedModel)
        and (model.proportional or model.restartable)
        and model.underlyings == 1
        and (valuer.features.states == 1 or not is_users(model))
        and valuer.martingale == "full"
        and setup.layout["start_spread"] > 0
        and setup.payoff.is_memoryless(model, setup.grid)
    )


def hedge_ratios(
    valuer: Valuer, apply: Callable[[Tensor], Answers], channels: Tensor, answers: Answers
) -> NDArray[Any]:
    """The slope of the continuation value where the holder holds, and else that of the payoff."""
    grid, prices = valuer.setup.grid, channels[answers.steps, 0].double().numpy()
    left = (1 - grid.times(channels) / grid.horizon).clamp(min=1 / grid.steps)

    def slope(column: str, bumps: Tensor) -> NDArray[Any]:
        moved = [channels.clone(), channels.clone()]
        moved[0][:, 0] *= 1 + bumps[:, None]
        moved[1][:, 0] *= 1 - bumps[:, None]
        up, down = (apply(paths).columns[column] for paths in moved)
        widths = (moved[0].double() - moved[1])[answers.steps, 0].numpy()
        return np.asarray((up - down) / np.where(prices > 0, widths, np.nan))

    bumps = BUMP * min(valuer.setup.layout["deviation"], 1.5) * left.sqrt()
    holds = answers.columns["decision"] == "hold"
    slopes = np.where(holds, slope("continuation", bumps), slope("payoff", NUDGE + 0 * bumps))
    return np.asarray(np.where(answers.columns["decision"] == "lapse", 0.0, slopes.round(4) + 0.0))
