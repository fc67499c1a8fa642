"""The bookkeeping of a self-financing strategy, in today's money."""

from typing import NamedTuple

import torch
from torch import Tensor

from sigcli.core.curve import integral
from sigcli.core.source import Source
from sigcli.hedging.layout import HedgingSetup
from sigcli.models.base import TradedModel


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
    """The rates, dividends and trading costs on a setup's grid."""

    def __init__(self, setup: HedgingSetup, terms_of: Source | None = None) -> None:
        """Rates and dividends come from the setup's model, or from the one that it imitates."""
        self.setup, model, times = setup, terms_of or setup.model, setup.grid.times()
        self.is_fair = isinstance(setup.model, TradedModel) and setup.model.risk_neutral
        """Whether every strategy gains exactly nothing on average."""
        self.discounts = model.discounts(times)
        self.yields = torch.ones(len(times), model.underlyings, dtype=torch.float64)
        """What the dividend yield leaves of a share that is delivered at each time."""
        self.cash = torch.zeros_like(self.yields)
        """The cash dividend that a share pays just after each time."""
        if isinstance(model, TradedModel):
            self.yields *= torch.stack([-integral(q, times) for q in model.dividends], 1).exp()
            self.yields *= model.after_drops(times)[:, None]
            for time, amount in model.payments(setup.grid.horizon):
                self.cash[setup.grid.step_at(time)] = amount
        self.growth = self.yields / self.discounts[:, None]
        """Each forward price over today's price, but for cash dividends."""
        self.escrow = (self.cash / self.growth).flip(0).cumsum(0).flip(0) * self.growth
        """The part of each time's price that the cash dividends to come will take."""

    @property
    def pays_dividends(self) -> bool:
        return bool(self.cash.any() or (self.yields != 1).any())

    def prices(self, channels: Tensor) -> Tensor:
        """(steps + 1, assets, paths), from the simulated steps."""
        return channels[:: self.setup.signature.refinement, : self.setup.model.underlyings]

    def ledger(self, channels: Tensor) -> Ledger:
        setup, prices = self.setup, self.prices(channels)
        discounts = self.discounts[:-1, None, None].to(prices)
        # The excess over the forward is formed first, since discounted prices would round it off.
        carry = (self.growth[:-1] / self.growth[1:] - 1)[..., None].to(prices)
        moves = prices.diff(dim=0).addcmul_(carry, prices[1:])
        if self.cash.any():
            moves += prices[:-1].minimum(self.cash[:-1, :, None].to(prices))
        moves *= discounts
        fees = prices[:-1].abs().mul_(setup.payoff.trading_cost * discounts)
        if setup.claim is None:
            return Ledger(moves, fees, moves.new_zeros(moves.shape[2], dtype=torch.float64))
        paid = setup.claim.settlement(channels[:, : setup.model.underlyings], setup.fine_grid)
        return Ledger(moves, fees, float(self.discounts[-1]) * paid.double())
