"""Contracts on traded assets, and the options among them that need no memory."""

import math
from typing import ClassVar

import torch
from pydantic import field_validator
from torch import Tensor

from sigcli.core.errors import InputError
from sigcli.core.grid import Grid
from sigcli.core.settings import Positive, Real
from sigcli.core.source import Source
from sigcli.stopping.contracts.moves import Jump
from sigcli.stopping.contracts.payoffs import StoppingPayoff

Range = tuple[Positive | None, Positive | None]


class Contract(StoppingPayoff):
    """A reward on traded assets that is never negative, and that a barrier may end."""

    nonnegative = dates_only = True
    level_name = "price"
    many_assets: ClassVar[bool] = False
    """Whether it may be written on several assets."""
    price_keys = ("strike", "knock_out", "past_mean")

    knock_out: Range | None = None
    """[low,high]: the option ends, and pays nothing more, once the price is outside this range on
    any step. The price is a basket's value, or a max-call's highest. null leaves an end open."""

    @field_validator("knock_out", mode="before")
    @classmethod
    def _has_two_ends(cls, value: object) -> object:
        if value is not None and not (isinstance(value, list | tuple) and len(value) == 2):
            raise ValueError("must be [low,high], with null for an open end")
        return value

    @property
    def watches_steps(self) -> bool:
        return self.knock_out is not None or super().watches_steps

    @property
    def barriers(self) -> tuple[float, float]:
        low, high = self.knock_out or (None, None)
        return low or -math.inf, high or math.inf

    def alive(self, underlying: Tensor, grid: Grid) -> Tensor:
        if self.knock_out is None:
            return super().alive(underlying, grid)
        (low, high), price = self.barriers, self.price(underlying)
        return ((price < low) | (price > high)).cumsum(0, dtype=torch.int32) == 0

    def jumps(self, grid: Grid) -> list[Jump]:
        return [Jump(range(grid.steps + 1), end) for end in filter(math.isfinite, self.barriers)]

    def shape_features(self, underlying: Tensor, grid: Grid) -> list[Tensor]:
        """The value jumps at a barrier, and bends within a few steps' moves of it."""
        return [
            (self.price(underlying) / barrier - 1).abs_().add_(1e-3).log_()
            for barrier in filter(math.isfinite, self.barriers)
        ]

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

    def compared_prices(self, underlying: Tensor) -> Tensor:
        return self.price(underlying)

    def check_start(self, underlying: Tensor) -> None:
        (low, high), today = self.barriers, self.price(underlying[:1])
        if not ((low <= today) & (today <= high)).any():
            ends = ",".join(f"{end:g}" if end else "null" for end in self.knock_out or ())
            raise InputError(
                f"payoff.knock_out=[{ends}]: must be [low,high] around today's price of "
                f"{today[0, 0]:g}, or the option has already ended"
            )


class Option(Contract):
    """Pays (sign · (level − strike))⁺, where `level` is by default the price."""

    trusted = thread_safe = memoryless = continuous = follows_price = vanilla = True
    sign: ClassVar[int] = 1
    """1 for a call, and −1 for a put."""

    strike: Positive = 100.0
    """The strike price, or a rising list of them for a chain."""

    @property
    def scales_with_strike(self) -> bool:
        return self.knock_out is None and min(self.strikes or [self.strike]) > 0

    def expected_level(self, prices: Tensor, grid: Grid) -> Tensor:
        """At each step, the final level if prices stayed where they are."""
        return self.level(prices)

    def reward(self, underlying: Tensor) -> Tensor:
        # Multiplying the difference by the sign would make an at-the-money put pay −0.0.
        return torch.relu(self.sign * self.level(underlying) - self.sign * self.strike)

    def shape_features(self, underlying: Tensor, grid: Grid) -> list[Tensor]:
        unit = abs(self.strike) or underlying[0].abs().mean(0)
        moneyness = (self.expected_level(underlying, grid) - self.strike) / unit
        return [moneyness, sharpened(moneyness, grid), *super().shape_features(underlying, grid)]


class Call(Option):
    """(S − strike)⁺"""


class Put(Option):
    """(strike − S)⁺"""

    sign = -1


class MaxCall(Option):
    """A call on the dearest of several assets."""

    # Its own `price` and features would make these traits lapse.
    trusted = thread_safe = memoryless = continuous = follows_price = True
    scales_with_strike = Option.scales_with_strike
    pooled_features = Option.shape_features
    many_assets = True
    level_name = "highest price"

    def price(self, underlying: Tensor) -> Tensor:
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
        return shape_features + [sharpened(margin, grid) for margin in margins.unbind(1)]


class BasketCall(Option):
    """A call on a weighted sum of several assets."""

    trusted = thread_safe = memoryless = continuous = follows_price = True
    scales_with_strike = Option.scales_with_strike
    many_assets = True
    level_name = "basket's value"

    strike: Real = 100.0
    """The strike, which for a spread may be 0 or less, or a rising list of them for a chain."""
    weights: tuple[Real, ...] | None = None
    """How many shares of each asset the basket holds. Left out, 1 / assets of each."""

    def price(self, underlying: Tensor) -> Tensor:
        if self.weights is None:
            return underlying.mean(1)
        return (underlying * underlying.new_tensor(self.weights)[:, None]).sum(1)

    def check(self, model: Source, grid: Grid) -> None:
        super().check(model, grid)
        if self.weights is not None and len(self.weights) != model.underlyings:
            raise InputError(
                f"payoff.weights=[{','.join(f'{weight:g}' for weight in self.weights)}]: must have "
                f"a weight for each of the model's {model.underlyings} assets (model.assets)"
            )


class BasketPut(BasketCall):
    """A put on a weighted sum of several assets."""

    sign = -1


def sharpened(distance: Tensor, grid: Grid) -> Tensor:
    """The distance to a kink over the root of the time left: near expiry, the value's own scale."""
    remaining = 1 + 1 / grid.steps - grid.times(distance) / grid.horizon
    return distance * remaining.rsqrt()[:, None]
