"""A stopping payoff on a grid: its discounted rewards, and the choice between them and holding."""

from typing import NamedTuple

import torch
from torch import Tensor

from sigcli.solving.setup import Setup
from sigcli.stopping.payoffs import StoppingPayoff

StoppingSetup = Setup[StoppingPayoff]

OPTION = 0
"""The option's place among the claims that a rule values. The others pay only at the horizon."""


class Rewards(NamedTuple):
    """Both are (times, paths)."""

    values: Tensor
    """Discounted to today."""
    allowed: Tensor
    """Whether stopping is allowed and can be of use. It always is at the horizon."""

    def spread(self, rows_per_date: int) -> "Rewards":
        """From the dates to a finer grid, between whose dates nothing is allowed."""
        rows = (len(self.values) - 1) * rows_per_date + 1
        spread = Rewards(*(part.new_zeros(rows, part.shape[1]) for part in self))
        for fine, coarse in zip(spread, self, strict=True):
            fine[::rows_per_date] = coarse
        return spread

    def stops(self, continuation: Tensor, rows: slice = slice(-1)) -> Tensor:
        """Where the holder stops, given the (rows, paths) continuation values."""
        return self.allowed[rows] & (self.values[rows] >= continuation)

    def choose(
        self, continuation: Tensor, held: Tensor, rows: slice = slice(-1)
    ) -> tuple[Tensor, Tensor]:
        """The exercise recursion, on (rows, claims, paths): each claim's value, which is the reward
        where the holder stops and `held` elsewhere, and where that is."""
        stops = torch.zeros_like(held, dtype=torch.bool)
        stops[:, OPTION] = self.stops(continuation[:, OPTION], rows)
        return torch.where(stops, self.values[rows, None], held), stops

    def exercised(self, continuation: Tensor) -> Tensor:
        """`stops`, with the horizon."""
        return torch.cat([self.stops(continuation), self.allowed[-1:]])

    def bounds(self, martingale: Tensor, date: Tensor) -> tuple[Tensor, Tensor]:
        """With Z the reward: each path's Z − M on its exercise `date`, and its best Z − M."""
        hedged = self.values - martingale
        return hedged.gather(0, date)[0], hedged.masked_fill(~self.allowed, -torch.inf).amax(0)


def underlying_on_dates(setup: StoppingSetup, channels: Tensor) -> Tensor:
    return setup.payoff.schedule(setup.grid).on_dates(channels)[:, : setup.model.underlyings]


def rewards_on_dates(setup: StoppingSetup, underlying: Tensor) -> Rewards:
    """From `underlying_on_dates`."""
    payoff, schedule = setup.payoff, setup.payoff.schedule(setup.grid)
    values = payoff.reward(underlying) * schedule.discounts(setup.model, underlying)
    allowed = values > 0 if payoff.nonnegative else torch.ones_like(values, dtype=torch.bool)
    allowed[: schedule.first] = False
    allowed[-1] = True
    return Rewards(values, allowed)


def first_true(mask: Tensor) -> Tensor:
    """(1, paths): the first row that is true in each column."""
    countdown = torch.arange(len(mask), 0, -1, device=mask.device, dtype=torch.int32)
    return len(mask) - (mask * countdown[:, None]).amax(0, keepdim=True).long()
