"""What it earns to hold a share, in today's money."""

import torch
from torch import Tensor

from sigcli.core.curve import integral
from sigcli.core.errors import InputError
from sigcli.core.grid import Grid
from sigcli.core.source import Source
from sigcli.models.base import TradedModel


def is_fair(model: Source) -> bool:
    """Whether every strategy gains exactly nothing on average."""
    return isinstance(model, TradedModel) and model.risk_neutral


def refuse_random_rates(model: Source) -> None:
    if model.path_discounts:
        raise InputError(
            f"model={model.label()}: has random interest rates, and a trader's account has not"
        )


class Carry:
    """A model's rates and dividends on a grid."""

    def __init__(self, model: Source, grid: Grid) -> None:
        times = grid.times()
        self.discounts = model.discounts(times)
        self.yields = torch.ones(len(times), model.underlyings, dtype=torch.float64)
        """What the dividend yield leaves of a share that is delivered at each time."""
        self.cash = torch.zeros_like(self.yields)
        """The cash dividend that a share pays just after each time."""
        if isinstance(model, TradedModel):
            self.yields *= torch.stack([-integral(q, times) for q in model.dividends], 1).exp()
            self.yields *= model.after_drops(times)[:, None]
            for time, amount in model.payments(grid.horizon):
                self.cash[grid.step_at(time)] = amount
        self.growth = self.yields / self.discounts[:, None]
        """Each forward price over today's price, but for cash dividends."""

    def excess_gains(self, prices: Tensor) -> Tensor:
        """From (steps + 1, assets, paths) prices: what a share gains over cash on each step, with
        its dividends, in the money of the step's start."""
        # The excess over the forward is formed first, since discounted prices would round it off.
        carry = (self.growth[:-1] / self.growth[1:] - 1)[..., None].to(prices)
        gains = prices.diff(dim=0).addcmul_(carry, prices[1:])
        if self.cash.any():
            gains += prices[:-1].minimum(self.cash[:-1, :, None].to(prices))
        return gains
