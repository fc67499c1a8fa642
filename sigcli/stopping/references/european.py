"""The European twin's exact price, where the model has a characteristic function."""

from sigcli.calibration.european import has_transform, surface
from sigcli.core.errors import InputError
from sigcli.core.source import Source
from sigcli.solving.payoff import Payoff
from sigcli.stopping.options import Call, Put


def european_price(model: Source, payoff: Payoff, horizon: float) -> float | None:
    """The price in continuous time, where a formula is known. A user's subclass has none."""
    if type(payoff) not in (Put, Call) or not has_transform(model):
        return None
    assert isinstance(payoff, Put | Call)
    if payoff.knock_out:
        return None
    try:
        prices = surface(model, payoff.strike, horizon)
    except InputError:
        return None
    if prices["error"][0] > 1e-6 * prices["forward"][0]:
        return None
    return float(prices["call" if payoff.sign > 0 else "put"][0])
