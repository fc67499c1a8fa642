"""The European twin's exact price, where the model has a characteristic function."""

from typing import Any

from sigcli.calibration.european import has_transform, surface
from sigcli.core.errors import InputError
from sigcli.core.source import Source


def european_price(model: Source, payoff: Any, horizon: float) -> float | None:
    """The price in continuous time, where a formula is known."""
    is_plain = payoff.vanilla and payoff.only_exercises and not payoff.watches_steps
    if not (is_plain and has_transform(model)):
        return None
    try:
        prices = surface(model, payoff.strike, horizon)
    except InputError:
        return None
    if prices["error"][0] > 1e-6 * prices["forward"][0]:
        return None
    return float(prices["call" if payoff.sign > 0 else "put"][0])
