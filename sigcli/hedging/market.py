"""The bookkeeping of a self-financing strategy, in today's money."""

from typing import NamedTuple

import torch
from torch import Tensor

from sigcli.core.source import Source
from sigcli.hedging.layout import HedgingSetup
from sigcli.solving.carry import Carry, is_fair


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


class Market(Carry):
    """The rates, dividends and trading costs on a setup's grid."""

    def __init__(self, setup: HedgingSetup, terms_of: Source | None = None) -> None:
        """Rates and dividends come from the setup's model, or from the one that it imitates."""
        super().__init__(terms_of or setup.model, setup.grid)
        self.setup, self.is_fair = setup, is_fair(setup.model)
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
        moves = self.excess_gains(prices).mul_(discounts)
        fees = prices[:-1].abs().mul_(setup.payoff.trading_cost * discounts)
        if setup.claim is None:
            return Ledger(moves, fees, moves.new_zeros(moves.shape[2], dtype=torch.float64))
        paid = setup.claim.settlement(channels[:, : setup.model.underlyings], setup.fine_grid)
        return Ledger(moves, fees, float(self.discounts[-1]) * paid.double())
