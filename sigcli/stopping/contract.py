"""A stopping payoff on a grid: discounted rewards, and when they may be claimed."""

from typing import NamedTuple

import torch
from torch import Tensor

from sigcli.payoffs.stopping import StoppingPayoff
from sigcli.problem import Problem

StoppingProblem = Problem[StoppingPayoff]


class Offers(NamedTuple):
    """Both are (times, paths)."""

    rewards: Tensor
    """Discounted to today."""
    allowed: Tensor
    """Whether stopping is allowed and can be of use. It always is at the horizon."""

    def spread(self, rows_per_date: int) -> "Offers":
        """From the dates to a finer grid, between whose dates nothing is allowed."""
        rows = (len(self.rewards) - 1) * rows_per_date + 1
        spread = Offers(*(part.new_zeros(rows, part.shape[1]) for part in self))
        for fine, coarse in zip(spread, self, strict=True):
            fine[::rows_per_date] = coarse
        return spread

    def exercised(self, continuation: Tensor) -> Tensor:
        """Where a holder would stop, given the continuation values before the horizon."""
        early = self.allowed[:-1] & (self.rewards[:-1] >= continuation)
        return torch.cat([early, self.allowed[-1:]])

    def bounds(self, martingale: Tensor, date: Tensor) -> tuple[Tensor, Tensor]:
        """With Z the reward: each path's Z − M on its exercise `date`, and its best Z − M."""
        hedged = self.rewards - martingale
        return hedged.gather(0, date)[0], hedged.masked_fill(~self.allowed, -torch.inf).amax(0)


def steps_per_date(problem: StoppingProblem) -> int:
    return problem.grid.steps // problem.payoff.exercise_dates


def underlying_on_dates(problem: StoppingProblem, channels: Tensor) -> Tensor:
    return channels[:: steps_per_date(problem), : problem.model.underlyings]


def discounts(problem: StoppingProblem, like: Tensor) -> Tensor:
    """(dates + 1, 1)"""
    times = problem.grid.times(like)[:: steps_per_date(problem), None]
    return torch.exp(-problem.model.discount_rate * times)


def offers(problem: StoppingProblem, underlying: Tensor) -> Offers:
    """The offers on each date, from `underlying_on_dates`."""
    payoff = problem.payoff
    rewards = payoff.reward(underlying) * discounts(problem, underlying)
    allowed = rewards > 0 if payoff.nonnegative else torch.ones_like(rewards, dtype=torch.bool)
    allowed[: payoff.first_date(problem.grid.horizon)] = False
    allowed[-1] = True
    return Offers(rewards, allowed)


def first_true(mask: Tensor) -> Tensor:
    """(1, paths): the first row that is true in each column."""
    countdown = torch.arange(len(mask), 0, -1, device=mask.device, dtype=torch.int32)
    return len(mask) - (mask * countdown[:, None]).amax(0, keepdim=True).long()
