"""A stopping payoff on a grid: its discounted rewards, and the choice between them and holding."""

from typing import NamedTuple

import torch
from torch import Tensor

from sigcli.core.errors import InputError
from sigcli.core.grid import Grid, fewest_steps
from sigcli.core.source import Source
from sigcli.models.base import Model, TradedModel
from sigcli.solving.payoff import event_times
from sigcli.solving.setup import Setup
from sigcli.stopping.payoffs import StoppingPayoff

StoppingSetup = Setup[StoppingPayoff]

OPTION, EUROPEAN = 0, -1
"""Among the claims that a rule values, the option with all its rights, and its European twin."""


class Rewards(NamedTuple):
    """All are (times, paths), discounted to today, and net of the `hedge_shares`."""

    values: Tensor
    carry: Tensor
    """What holding on until the next date earns: minus the dividends owed on those shares."""
    allowed: Tensor
    """Whether stopping is allowed and can be of use. It always is at the horizon."""

    def stops(self, forgone: Tensor, rows: slice = slice(-1)) -> Tensor:
        """Where the holder exercises, given (rows, rights, paths) values that this gives up."""
        worth = self.values[rows, None] >= forgone + self.carry[rows, None]
        return self.allowed[rows, None] & worth

    def exercised(self, forgone: Tensor) -> Tensor:
        """`stops`, with the horizon."""
        stops = self.stops(forgone)
        return torch.cat([stops, self.allowed[-1:, None].expand_as(stops[:1])])


def underlying_of(setup: StoppingSetup, channels: Tensor) -> Tensor:
    return channels[:, : setup.model.underlyings]


def underlying_on_dates(setup: StoppingSetup, channels: Tensor) -> Tensor:
    return setup.payoff.schedule(setup.grid).on_dates(underlying_of(setup, channels))


def payoffs_on_dates(setup: StoppingSetup, channels: Tensor) -> Tensor:
    """What exercise pays, in the money of each date."""
    return setup.payoff.rewards(underlying_of(setup, channels), setup.grid)


def rewards_on_dates(setup: StoppingSetup, channels: Tensor) -> Rewards:
    payoff, schedule = setup.payoff, setup.payoff.schedule(setup.grid)
    # Rewards and shares cancel where both are huge.
    precise = channels.double() if setup.layout["shares"] else channels
    prices = underlying_on_dates(setup, precise)
    discounts = schedule.discounts(setup.model, prices)
    values = payoffs_on_dates(setup, precise) * discounts
    values = values.relu() if payoff.rights > 1 else values
    allowed = values > 0 if payoff.may_lapse else torch.ones_like(values, dtype=torch.bool)
    allowed[: schedule.first] = False
    allowed[-1] = True
    carry = torch.zeros_like(values)
    if setup.layout["shares"]:
        shares, kept = (setup.layout["shares"] * part.to(prices) for part in hedge_shares(setup))
        values = values - shares * prices[:, 0] * discounts
        carry[:-1] = (kept - shares[:-1]) * (prices[:, 0] * discounts)[:-1]
    return Rewards(values.to(channels.dtype), carry.to(channels.dtype), allowed)


def share_yields(setup: StoppingSetup) -> Tensor:
    """(dates + 1, 1): today's price of a share that is delivered on each date, over the spot."""
    assert isinstance(setup.model, TradedModel)
    times = setup.payoff.schedule(setup.grid).on_dates(setup.grid.times())
    return setup.model.share_discounts(times)[:, None]


def hedge_shares(setup: StoppingSetup) -> tuple[Tensor, Tensor]:
    """How many shares are worth, on each date, the right to take one share then or later; and
    how many are worth the right to take one later.

    Where prices spread very widely, a call owes its value to paths too rare to be drawn. Less
    `layout["shares"]` times this right, whose value is known, its reward is bounded.
    """
    yields = share_yields(setup)
    offered = yields.clone()
    offered[: setup.payoff.schedule(setup.grid).first] = 0
    best = offered.flip(0).cummax(0).values.flip(0)
    return best / yields, best[1:] / yields[:-1]


def coarser_grid(setup: StoppingSetup, steps: int, *others: Source) -> Grid | None:
    """With at most so many steps, or else with the fewest that meet the dates of the contract and
    of all the models. None unless that is coarser, and poses the same problem."""
    model, horizon = setup.model, setup.grid.horizon
    if not isinstance(model, Model) or setup.payoff.watches_steps:
        return None
    times = [time for other in others for time in other.event_times(horizon)]
    unit = fewest_steps([*times, *event_times(model, setup.payoff, horizon)], horizon)
    assert unit
    grid = Grid(horizon, max(steps // unit, 1) * unit)
    try:
        model.check(grid)
    except InputError:
        return None
    return grid if grid.steps < setup.grid.steps else None


def first_true(mask: Tensor) -> Tensor:
    """(1, paths): the first row that is true in each column."""
    countdown = torch.arange(len(mask), 0, -1, device=mask.device, dtype=torch.int32)
    return len(mask) - (mask * countdown[:, None]).amax(0, keepdim=True).long()
