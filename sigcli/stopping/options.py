"""Options on traded assets."""

from typing import ClassVar

import torch
from torch import Tensor

from sigcli.core.errors import InputError
from sigcli.core.grid import Grid
from sigcli.core.settings import Positive
from sigcli.core.source import Source
from sigcli.stopping.payoffs import StoppingPayoff


class Option(StoppingPayoff):
    """Pays (sign · (level − strike))⁺, where `level` is by default the price."""

    nonnegative = True
    level_name = "price"
    sign: ClassVar[int] = 1
    many_assets: ClassVar[bool] = False

    strike: Positive = 100.0
    """The strike price."""

    def expected_level(self, prices: Tensor, grid: Grid) -> Tensor:
        """At each step, the final level if prices stayed where they are."""
        return self.level(prices)

    def reward(self, underlying: Tensor) -> Tensor:
        # Multiplying the difference by the sign would make an at-the-money put pay −0.0.
        return (self.sign * self.level(underlying) - self.sign * self.strike).relu()

    def shape_features(self, underlying: Tensor, grid: Grid) -> list[Tensor]:
        moneyness = self.expected_level(underlying, grid) / self.strike - 1
        return [moneyness, _sharpened(moneyness, grid)]

    def check(self, model: Source, grid: Grid) -> None:
        super().check(model, grid)
        if not model.traded:
            raise InputError(
                f"payoff={self.label()}: needs a traded model, and model={model.label()} is not "
                "one; it goes with payoff=identity"
            )
        if not self.many_assets:
            self.require_one_underlying(model)
        model.check_prices(self.many_assets)


class Call(Option):
    """(S − strike)⁺"""


class Put(Option):
    """(strike − S)⁺"""

    sign = -1


class MaxCall(Option):
    """A call on the dearest of several assets."""

    many_assets = True
    level_name = "highest price"

    def level(self, underlying: Tensor) -> Tensor:
        return underlying.amax(1)

    def shape_features(self, underlying: Tensor, grid: Grid) -> list[Tensor]:
        """Adds each asset's lead over the best of the others. The reward has a kink at 0."""
        shape_features = super().shape_features(underlying, grid)
        if underlying.shape[1] == 1:
            return shape_features
        best = underlying.amax(1, keepdim=True)
        leads = underlying == best
        second = torch.where(leads, underlying.amin(1, keepdim=True), underlying).amax(1, True)
        margins = (underlying / torch.where(leads, second, best)).log_()
        return shape_features + [_sharpened(margin, grid) for margin in margins.unbind(1)]


class AsianCall(Option):
    """A call on the mean of the price today and on each date so far."""

    level_name = "mean price"

    def level(self, underlying: Tensor) -> Tensor:
        counts = torch.arange(1, len(underlying) + 1, device=underlying.device)
        return underlying[:, 0].cumsum(0) / counts[:, None]

    def expected_level(self, prices: Tensor, grid: Grid) -> Tensor:
        fixed = (self.schedule(grid).latest_dates(prices)[:, None] + 1) / (self.exercise_dates + 1)
        return torch.lerp(prices[:, 0], self._average(prices, grid), fixed.to(prices.dtype))

    def state(self, underlying: Tensor, grid: Grid) -> list[Tensor]:
        return [self._average(underlying, grid) / self.strike - 1]

    def _average(self, prices: Tensor, grid: Grid) -> Tensor:
        schedule = self.schedule(grid)
        return self.level(schedule.on_dates(prices))[schedule.latest_dates(prices)]


class AsianPut(AsianCall):
    """A put on the mean of the price today and on each date so far."""

    sign = -1


def _sharpened(distance: Tensor, grid: Grid) -> Tensor:
    """The distance to a kink over the root of the time left: near expiry, the value's own scale."""
    remaining = 1 + 1 / grid.steps - grid.times(distance) / grid.horizon
    return distance * remaining.rsqrt()[:, None]
