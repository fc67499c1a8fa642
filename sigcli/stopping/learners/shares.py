"""The part of a value that is shares, which needs no fit.

Where prices spread very widely, a call owes its value to paths that are too rare to be drawn. Less
the shares that it comes to at high prices it is bounded, and the gains of those shares are a known
martingale.
"""

import numpy as np
import torch
from torch import Tensor

from sigcli.models.base import TradedModel
from sigcli.stopping.layout import StoppingSetup, market_of
from sigcli.stopping.machine import StateMachine, Valuation
from sigcli.stopping.recursion import HOLDER, Array

HIGH = 1e15
"""Times the spot. Beside such a price, any strike is rounding error."""


def shares_held(setup: StoppingSetup, machine: StateMachine) -> Array:
    """(rows, states, 1): what each state is worth at very high prices, in today's shares."""
    model = setup.model
    assert isinstance(model, TradedModel)
    forwards = HIGH * model.forward_prices(setup.fine_grid.times())
    market = market_of(setup, forwards[:, None, None].repeat(1, len(setup.channel_names), 1))
    cash = machine.cash(setup.payoff, market).numpy() / (HIGH * model.spots[0])
    nothing = np.zeros((2, 1, machine.fitted_states, 1))
    return machine.induct(Valuation(cash, nothing), HOLDER, record=True).held.round(12)


def share_values(setup: StoppingSetup, channels: Tensor) -> Tensor:
    """(steps + 1, paths): one of today's shares, discounted and with its yield reinvested."""
    model = setup.model
    assert isinstance(model, TradedModel)
    prices, times = channels[:, 0].double(), setup.fine_grid.times(channels.double()[:0])
    return prices * (model.spots[0] / model.forward_prices(times))[:, None]


def share_gains(setup: StoppingSetup, channels: Tensor) -> Tensor:
    """(steps, paths): the changes of `share_values`, with any cash dividends."""
    model = setup.model
    assert isinstance(model, TradedModel)
    values, prices = share_values(setup, channels), channels[:-1, 0].double()
    kept = torch.where(prices > 0, model.ex_dividend(prices, setup.fine_grid) / prices, 0)
    return values[1:] - values[:-1] * kept
