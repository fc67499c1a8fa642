"""Options on the prices that were fixed on the dates so far."""

from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from sigcli.core.errors import InputError
from sigcli.core.grid import Grid
from sigcli.core.settings import Positive, Steps, within
from sigcli.core.source import Source
from sigcli.stopping.contracts.options import Contract, Option, sharpened


class AsianCall(Option):
    """A call on the mean of the price today and on each date so far."""

    trusted = thread_safe = continuous = follows_price = uneven_steps = True
    date_order = (0.7, 1.2)
    level_name = "mean price"

    with_today: bool = True
    """Whether today's price counts in the mean."""
    past_fixings: Annotated[int, within("[0, 100000]")] = 0
    """How many prices from before today count in the mean."""
    past_mean: Positive | None = None
    """The mean of those prices."""

    @property
    def scales_with_strike(self) -> bool:
        return self._names_no_amounts and self.past_mean is None

    def level(self, underlying: Tensor) -> Tensor:
        """Before the first fixing, it is today's price."""
        prices = underlying[:, 0]
        counts = self._fixings(torch.arange(len(prices), device=prices.device))[:, None]
        sums = prices.cumsum(0) + self.past_fixings * (self.past_mean or 0)
        sums = sums if self.with_today else sums - prices[0]
        return torch.where(counts > 0, sums / counts, prices)

    def reward(self, underlying: Tensor) -> Tensor:
        reward = super().reward(underlying)
        reward[0] *= self.with_today or self.past_fixings > 0
        return reward

    def expected_level(self, prices: Tensor, grid: Grid) -> Tensor:
        fixings = self._fixings(self.schedule(grid).latest_dates(prices)[:, None])
        fixed = (fixings / fixings[-1]).to(prices.dtype)
        return torch.lerp(prices[:, 0], self._average(prices, grid), fixed)

    def state(self, underlying: Tensor, grid: Grid) -> list[Tensor]:
        return [self._average(underlying, grid) / self.strike - 1]

    def check(self, model: Source, grid: Grid) -> None:
        super().check(model, grid)
        if bool(self.past_fixings) != bool(self.past_mean):
            raise InputError(
                f"payoff.past_fixings={self.past_fixings} and payoff.past_mean="
                f"{self.past_mean or 'null'}: an option that is already running needs both"
            )

    def _fixings(self, dates: Tensor) -> Tensor:
        return dates + (self.past_fixings + self.with_today)

    def _average(self, prices: Tensor, grid: Grid) -> Tensor:
        schedule = self.schedule(grid)
        return self.level(schedule.on_dates(prices))[schedule.latest_dates(prices)]


class AsianPut(AsianCall):
    """A put on the mean of the price today and on each date so far."""

    sign = -1


class LookbackCall(Contract):
    """The price, less the lowest price today and on each date so far."""

    trusted = thread_safe = continuous = follows_price = uneven_steps = True
    # Dates miss an extreme by the root of their distance.
    date_order = (0.42, 0.55)
    level_name = "price over its lowest"
    sign: ClassVar[int] = 1

    def reward(self, underlying: Tensor) -> Tensor:
        return (underlying[:, 0] - self._extreme(underlying)).abs()

    def level(self, underlying: Tensor) -> Tensor:
        return underlying[:, 0] / self._extreme(underlying)

    def state(self, underlying: Tensor, grid: Grid) -> list[Tensor]:
        return [self._distance(underlying, grid)]

    def shape_features(self, underlying: Tensor, grid: Grid) -> list[Tensor]:
        distance = sharpened(self._distance(underlying, grid), grid)
        return [distance, *super().shape_features(underlying, grid)]

    def _extreme(self, underlying: Tensor) -> Tensor:
        return (torch.cummin if self.sign > 0 else torch.cummax)(underlying[:, 0], 0).values

    def _distance(self, underlying: Tensor, grid: Grid) -> Tensor:
        schedule = self.schedule(grid)
        extreme = self._extreme(schedule.on_dates(underlying))[schedule.latest_dates(underlying)]
        return _apart(underlying[:, 0], extreme)


class LookbackPut(LookbackCall):
    """The highest price today and on each date so far, less the price."""

    level_name = "price over its highest"
    sign = -1


class MovingAverage(Contract):
    """(S − the mean of the last `window` prices on the dates)⁺, once there are that many."""

    trusted = thread_safe = continuous = follows_price = uneven_steps = True
    level_name = "price less its mean"

    window: Steps = 10
    """How many prices the mean has, counting the current one. Today's is the first of all."""
    means: Steps = Field(default=12, repr=False)
    """The partial means that sum up the state of a longer window."""

    def reward(self, underlying: Tensor) -> Tensor:
        reward = self.level(underlying).relu()
        reward[: self.window - 1] = 0
        return reward

    def level(self, underlying: Tensor) -> Tensor:
        return underlying[:, 0] - _trailing_means(underlying[:, 0], [self.window])[0]

    def state(self, underlying: Tensor, grid: Grid) -> list[Tensor]:
        """The price's distance from the means of the last few fixings, which later windows keep."""
        schedule, price = self.schedule(grid), underlying[:, 0]
        count = min(self.window, self.means)
        lengths = [1 + (self.window - 1) * part // (count - 1) for part in range(count)]
        means = _trailing_means(schedule.on_dates(price), lengths)
        return [_apart(price, mean[schedule.latest_dates(price)]) for mean in means]

    def check(self, model: Source, grid: Grid) -> None:
        super().check(model, grid)
        if self.is_american:
            raise InputError(
                "payoff.exercise_dates=american: payoff.window counts dates, so give their number"
            )
        if not 2 <= self.window <= (prices := self.schedule(grid).dates + 1):
            raise InputError(
                f"payoff.window={self.window}: must be in [2, {prices}], the number of prices "
                "today and on the dates, or the option never pays"
            )


def _trailing_means(prices: Tensor, lengths: list[int]) -> list[Tensor]:
    """Of each row and those before it. The first price stands in for earlier ones."""
    # Sums of the prices themselves would be so large that their differences lose digits.
    sums = (prices - prices[0]).cumsum(0)
    rows = torch.arange(len(prices), device=prices.device)
    return [prices[0] + (sums - sums[(rows - n).clamp(min=0)]) / n for n in lengths]


def _apart(first: Tensor, second: Tensor) -> Tensor:
    """Like the logarithm of the ratio, but finite where a price is 0."""
    return 2 * (first - second) / (first.abs() + second.abs()).clamp(min=1e-30)
