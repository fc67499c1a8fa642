"""The bookkeeping of a self-financing strategy, in today's money."""

from typing import NamedTuple

import torch
from torch import Tensor

from sigcli.control.trading.problems import Trading
from sigcli.core.curve import integral
from sigcli.models.base import TradedModel
from sigcli.solving.setup import Setup


class Ledger(NamedTuple):
    """All that the loss of any strategy depends on."""

    moves: Tensor
    """(steps, assets, paths): the gain of one unit over each step, with its dividends."""
    fees: Tensor
    """(steps, assets, paths): the cost of trading one unit at the start of each step."""
    owed: Tensor
    """(paths,): what the claim pays."""

    def gains(self, positions: Tensor) -> Tensor:
        return (positions * self.moves).sum((0, 1)).double()

    def costs(self, positions: Tensor) -> Tensor:
        trades = positions.diff(dim=0, prepend=torch.zeros_like(positions[:1]))
        return (trades.abs() * self.fees).sum((0, 1)).double()

    def losses(self, positions: Tensor) -> Tensor:
        return self.owed - self.gains(positions) + self.costs(positions)


class Market:
    def __init__(self, setup: Setup[Trading]) -> None:
        self.setup, model, times = setup, setup.model, setup.grid.times()
        self.discounts = model.discounts(times)
        self.yields = torch.ones(len(times), model.underlyings, dtype=torch.float64)
        """What the dividend yield leaves of a share that is delivered at each time."""
        if isinstance(model, TradedModel):
            self.yields *= torch.stack([-integral(q, times) for q in model.dividends], 1).exp()
        self.growth = self.yields / self.discounts[:, None]
        """Each forward price over today's price."""

    @property
    def is_fair(self) -> bool:
        """Whether every strategy gains exactly nothing on average."""
        return isinstance(self.setup.model, TradedModel) and self.setup.model.has_known_forward

    def prices(self, channels: Tensor) -> Tensor:
        """(steps + 1, assets, paths), from the simulated steps."""
        return channels[:: self.setup.signature.refinement, : self.setup.model.underlyings]

    def ledger(self, channels: Tensor) -> Ledger:
        setup, prices = self.setup, self.prices(channels)
        discounts = self.discounts[:-1, None, None].to(prices)
        # The excess over the forward is formed first, since discounted prices would round it off.
        carry = (self.growth[:-1] / self.growth[1:] - 1)[..., None].to(prices)
        moves = prices.diff(dim=0).addcmul_(carry, prices[1:]).mul_(discounts)
        fees = prices[:-1].abs().mul_(setup.payoff.trading_cost * discounts)
        if setup.claim is None:
            return Ledger(moves, fees, moves.new_zeros(moves.shape[2], dtype=torch.float64))
        paid = setup.claim.settlement(channels[:, : setup.model.underlyings], setup.fine_grid)
        return Ledger(moves, fees, float(self.discounts[-1]) * paid.double())
