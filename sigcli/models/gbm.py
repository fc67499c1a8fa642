"""Geometric Brownian motion."""

import math
from typing import Annotated

from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.errors import InputError
from sigcli.core.grid import Grid
from sigcli.core.noise import Noise
from sigcli.core.settings import Correlation, within
from sigcli.models.base import TradedModel


class GBM(TradedModel):
    """dS = (rate − dividend) S dt + volatility · S dW for each asset, simulated exactly.

    The assets share their parameters, and each pair of them has the same correlation.
    """

    proportional = risk_neutral = assets_apart = follows_market = True
    weak_order = None

    volatility: Annotated[float, within("[0, 5]", "20% is 0.2")] = 0.2
    """The standard deviation of the log return over a year."""
    assets: Annotated[int, within("[1, 100]")] = 1
    """The number of assets."""
    correlation: Correlation = 0.0
    """The correlation of each pair of assets."""

    @property
    def channel_names(self) -> tuple[str, ...]:
        if self.assets == 1:
            return ("price",)
        return tuple(f"price_{asset + 1}" for asset in range(self.assets))

    @property
    def underlyings(self) -> int:
        return self.assets

    def check(self, grid: Grid) -> None:
        if self.correlation * (self.assets - 1) < -1:
            raise InputError(
                f"model.correlation={self.correlation:g}: must be in "
                f"[{-1 / (self.assets - 1):.4g}, 1] for {self.assets} assets"
            )

    def simulate(self, noise: Noise, grid: Grid) -> Batch:
        normals = noise.normal(grid.steps, self.assets)
        return Batch(self.prices(self._excess_returns(normals, grid), grid), normals, normals)

    def state(self, channels: Tensor, grid: Grid) -> list[Tensor]:
        return [*self.log_prices(channels).unbind(1)]

    def extra_innovations(self, batch: Batch, grid: Grid) -> list[Tensor]:
        assert batch.normals is not None
        returns = self._excess_returns(batch.normals, grid)
        return [
            self.hedging_gains(batch.channels[:, asset], returns[:, asset], grid)
            for asset in range(self.assets)
        ]

    def _excess_returns(self, normals: Tensor, grid: Grid) -> Tensor:
        if self.assets > 1 and self.correlation:
            # The symmetric root of the correlation matrix, which exists at both ends of the range.
            own = math.sqrt(1 - self.correlation)
            common = math.sqrt(1 + (self.assets - 1) * self.correlation)
            normals = own * normals + (common - own) * normals.mean(1, keepdim=True)
        deviation = self.volatility * math.sqrt(grid.dt)
        return (deviation * normals).sub_(deviation**2 / 2)
