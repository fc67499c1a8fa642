"""A price that is drawn back to a level, as those of gas and power are."""

import math
from typing import Annotated, Any

from pydantic import field_validator
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.curve import RateCurve
from sigcli.core.grid import Grid
from sigcli.core.memory import empty
from sigcli.core.noise import Noise
from sigcli.core.settings import Positive, Volatility, within
from sigcli.models.base import CashDividends, TradedModel


class MeanReverting(TradedModel):
    """d log S = speed (log level − log S) dt + volatility dW, simulated exactly.

    This is the law under which prices are taken, so `rate` only discounts.
    """

    trusted = thread_safe = sufficient_state = True
    restartable = follows_market = True
    weak_order = None

    dividend: RateCurve = 0.0
    """Must be 0, since `level` and `speed` set the drift."""
    cash_dividends: CashDividends | None = None
    """Must be left out."""
    level: Positive = 100.0
    """The price that it reverts to."""
    speed: Annotated[float, within("[0, 1000]")] = 1.0
    """The speed of mean reversion: a shock fades by a factor of e in 1 / speed years."""
    volatility: Volatility = 0.2
    """The volatility of the log-price."""

    @field_validator("dividend", "cash_dividends")
    @classmethod
    def _pays_nothing(cls, value: Any) -> Any:
        if value:
            raise ValueError("has no meaning for a price whose drift `level` and `speed` set")
        return value

    def simulate(self, noise: Noise, grid: Grid) -> Batch:
        normals, fading = noise.normal(grid.steps, 1), self.speed * grid.dt
        pull = -math.expm1(-fading) * math.log(self.level / self.spot)
        logs = empty((grid.steps + 1, 1, noise.paths), noise.dtype, noise.device)
        logs[0], logs[1:] = 0, self._deviation(grid) * normals + pull
        for step in range(grid.steps):
            logs[step + 1].add_(logs[step], alpha=math.exp(-fading))
        return Batch(logs.exp_().mul_(self.spot), normals, normals)

    def price_shock(self, batch: Batch, grid: Grid) -> tuple[Tensor, Tensor | float]:
        assert batch.normals is not None
        return batch.normals[:, 0], self._deviation(grid)

    def state(self, channels: Tensor, grid: Grid) -> list[Tensor]:
        return [self.log_prices(channels[:, 0], grid)]

    def _deviation(self, grid: Grid) -> float:
        """Of the log-price over one step."""
        fading = 2 * self.speed * grid.dt
        return self.volatility * math.sqrt(
            -math.expm1(-fading) / (2 * self.speed) if fading else grid.dt
        )
