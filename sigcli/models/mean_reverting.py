"""A price that is drawn back to a level, as those of gas and power are."""

from typing import Annotated, Any, Self

import torch
from pydantic import Field, field_validator, model_validator
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.curve import Curve, RateCurve, checked, value_at
from sigcli.core.dates import Time
from sigcli.core.grid import Grid, per_step
from sigcli.core.memory import empty
from sigcli.core.noise import Noise
from sigcli.core.settings import Positive, Volatility, within
from sigcli.models.base import CashDividends, ProportionalDividends, TradedModel

Forwards = Annotated[
    tuple[tuple[Time, Positive], ...],
    checked("must be [[until, price], …] with rising times and positive prices"),
]


class MeanReverting(TradedModel):
    """d log S = speed (log level − log S) dt + volatility dW, simulated exactly.

    This is the law under which prices are taken, so `rate` only discounts.
    """

    trusted = thread_safe = sufficient_state = uneven_steps = True
    restartable = follows_market = continuous = True
    weak_order = None

    dividend: RateCurve = 0.0
    """Must be 0, since `level` and `speed` set the drift."""
    cash_dividends: CashDividends | None = None
    """Must be left out."""
    proportional_dividends: ProportionalDividends | None = None
    """Must be left out."""
    level: Positive = 100.0
    """The price that it reverts to."""
    forwards: Forwards | None = None
    """[[until, price], …]: the mean price at each time, in place of `spot` and `level`. A piece
    holds before its `until`, and the last at it too."""
    off_curve: Positive = Field(default=1.0, repr=False)
    """Today's price over its forward. It differs from 1 only on the paths that teach delta."""
    speed: Annotated[float, within("[0, 1000]")] = 1.0
    """The speed of mean reversion: a shock fades by a factor of e in 1 / speed years."""
    volatility: Volatility = 0.2
    """The volatility of the log-price."""

    @field_validator("dividend", "cash_dividends", "proportional_dividends")
    @classmethod
    def _pays_nothing(cls, value: Any) -> Any:
        if value:
            raise ValueError("has no meaning for a price whose drift `level` and `speed` set")
        return value

    @model_validator(mode="after")
    def _has_one_source_of_its_level(self) -> Self:
        for key in ("spot", "level") if self.forwards else ():
            if getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"model.forwards takes the place of model.{key}; leave that out")
        return self

    @property
    def spots(self) -> tuple[float, ...]:
        if not self.forwards:
            return super().spots
        return (self.off_curve * float(value_at(self.forwards, torch.zeros(()).double())),)

    @property
    def curves(self) -> list[tuple[str, Curve]]:
        return super().curves + ([("forwards", self.forwards)] if self.forwards else [])

    def summary(self, *omitted: str) -> str:
        return super().summary(*omitted, *(("spot", "level") if self.forwards else ()))

    def started_at(self, factor: float) -> Self:
        if not self.forwards:
            return super().started_at(factor)
        return self.model_copy(update={"off_curve": factor * self.off_curve})

    def simulate(self, noise: Noise, grid: Grid) -> Batch:
        normals = noise.normal(grid.steps, 1)
        shocks = empty((grid.steps + 1, 1, noise.paths), noise.dtype, noise.device)
        shocks[0], shocks[1:] = 0, self._deviations(grid, normals) * normals
        for step, fading in enumerate(torch.exp(-self.speed * grid.lengths()).tolist()):
            shocks[step + 1].add_(shocks[step], alpha=fading)
        prices = shocks.exp_().mul_(self._medians(grid).to(shocks)[:, None, None])
        return Batch(prices, normals, normals)

    def price_shock(self, batch: Batch, grid: Grid) -> tuple[Tensor, Tensor | float]:
        assert batch.normals is not None
        return batch.normals[:, 0], self._deviations(grid, batch.normals[:, 0])

    def state(self, channels: Tensor, grid: Grid) -> list[Tensor]:
        if not self.forwards:
            return [self.log_prices(channels[:, 0], grid)]
        forwards = value_at(self.forwards, grid.times()).to(channels)
        return [(channels[:, 0] / forwards[:, None]).log()]

    def _medians(self, grid: Grid) -> Tensor:
        times = grid.times()
        kept = torch.exp(-self.speed * times)
        if not self.forwards:
            return self.level * (self.spot / self.level) ** kept
        means = value_at(self.forwards, times) * self.off_curve**kept
        return means * torch.exp(-self._variance(times) / 2)

    def _variance(self, times: Tensor) -> Tensor:
        """Of the log-price."""
        spans = -torch.expm1(-2 * self.speed * times) / (2 * self.speed) if self.speed else times
        return self.volatility**2 * spans

    def _deviations(self, grid: Grid, like: Tensor) -> Tensor:
        """Of the log-price over each step."""
        return per_step(self._variance(grid.lengths()).sqrt(), like)
