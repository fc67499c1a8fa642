"""Contracts on traded assets, and the options among them that need no memory."""

import math
from collections.abc import Sequence
from typing import ClassVar

import torch
from pydantic import field_validator
from torch import Tensor

from sigcli.core.errors import InputError
from sigcli.core.grid import Grid
from sigcli.core.settings import NonNegative, Positive, Real
from sigcli.core.source import Source
from sigcli.stopping.contracts.moves import END, Choice, Jump, Market, Move, State
from sigcli.stopping.contracts.payoffs import StoppingPayoff

Range = tuple[Positive | None, Positive | None]
DORMANT = "not knocked in"


class Contract(StoppingPayoff):
    """A reward on traded assets that is never negative, and that barriers may start or end."""

    nonnegative = dates_only = usual_choices = uneven_steps = True
    level_name = "price"
    price_keys = ("strike", "knock_out", "knock_in", "past_mean")

    knock_out: Range | None = None
    """[low,high]: the option ends, and pays nothing more, once the price is outside this range on
    any step. The price is a basket's value, or a max-call's highest. null leaves an end open."""
    knock_in: Range | None = None
    """[low,high]: exercise is allowed only once the price has been outside this range on a step."""
    rebate: NonNegative = 0.0
    """Paid on the step of a knock-out, or at the horizon if there was no knock-in."""

    @field_validator("knock_out", "knock_in", mode="before")
    @classmethod
    def _has_two_ends(cls, value: object) -> object:
        if value is not None and not (isinstance(value, list | tuple) and len(value) == 2):
            raise ValueError("must be [low,high], with null for an open end")
        return value

    @property
    def watches_steps(self) -> bool:
        return self._has_barrier or super().watches_steps

    @property
    def only_exercises(self) -> bool:
        return self.knock_in is None and super().only_exercises

    @property
    def paid_at_barrier(self) -> float:
        return self.rebate

    @property
    def first_state(self) -> str | None:
        return DORMANT if self.knock_in else None

    def states_on(self, grid: Grid) -> Sequence[State]:
        return [*super().states_on(grid), *[DORMANT] * bool(self.knock_in)]

    def alive(self, underlying: Tensor, grid: Grid) -> Tensor:
        if self.knock_out is None:
            return super().alive(underlying, grid)
        return self._has_stayed_in(self.knock_out, underlying)

    def settlement(self, underlying: Tensor, grid: Grid) -> Tensor:
        paid = super().settlement(underlying, grid)
        if self.knock_in is None:
            return paid
        return paid.where(~self._has_stayed_in(self.knock_in, underlying)[-1], 0)

    def choices(self, market: Market) -> list[Choice]:
        choices = super().choices(market)
        if self.knock_in is None:
            return choices
        is_hit = _is_outside(self.knock_in, self.price(market.prices))
        live = self.states_on(market.grid)[0]
        knock_in = Move("knocked in", by="path", when=is_hit, states=DORMANT, to=live)
        lapse = Move("lapse", self.rebate, by="path", states=DORMANT, to=END)
        return [Choice(market.times, knock_in), *choices, Choice([market.grid.horizon], lapse)]

    def jumps(self, grid: Grid) -> list[Jump]:
        return [Jump(end) for end in (*(self.knock_out or ()), *(self.knock_in or ())) if end]

    def check(self, model: Source, grid: Grid) -> None:
        super().check(model, grid)
        self.require_prices(model)
        if self.knock_in == (None, None):
            raise InputError("payoff.knock_in=[null,null]: can never be left; give one of its ends")
        if self.rebate and not self.watches_steps:
            raise InputError(
                f"payoff.rebate={self.rebate:g}: needs payoff.knock_out or payoff.knock_in"
            )

    def compared_prices(self, underlying: Tensor) -> Tensor:
        return self.price(underlying)

    def check_start(self, underlying: Tensor) -> None:
        today = self.price(underlying[:1])
        for key, event in (("knock_out", "ended"), ("knock_in", "knocked in")):
            if (ends := getattr(self, key)) and _is_outside(ends, today).all():
                given = ",".join(f"{end:g}" if end else "null" for end in ends)
                raise InputError(
                    f"payoff.{key}=[{given}]: must be [low,high] around today's price of "
                    f"{today[0, 0]:g}, or the option has already {event}"
                )

    @property
    def _has_barrier(self) -> bool:
        return bool(self.knock_out or self.knock_in)

    @property
    def _names_no_amounts(self) -> bool:
        """Whether its strike is its only amount of money."""
        return not (self._has_barrier or self.cancel_penalty)

    def _has_stayed_in(self, ends: Range, underlying: Tensor) -> Tensor:
        return _is_outside(ends, self.price(underlying)).cumsum(0, dtype=torch.int32) == 0


def _is_outside(ends: Range, price: Tensor) -> Tensor:
    low, high = ends
    return (price < (low or -math.inf)) | (price > (high or math.inf))


class Option(Contract):
    """Pays (sign · (level − strike))⁺, where `level` is by default the price."""

    trusted = thread_safe = memoryless = continuous = follows_price = vanilla = uneven_steps = True
    sign: ClassVar[int] = 1
    """1 for a call, and −1 for a put."""

    strike: Positive = 100.0
    """The strike price, or a rising list of them for a chain."""

    @property
    def scales_with_strike(self) -> bool:
        return self._names_no_amounts and min(self.strikes or [self.strike]) > 0

    def jumps(self, grid: Grid) -> list[Jump]:
        """The writer cancels near the strike, which puts the reward's kink into the value."""
        strike = self.middle().strike
        if self.cancel_penalty is None or strike <= 0 or not self.memoryless:
            return super().jumps(grid)
        return [*super().jumps(grid), Jump(strike, self.dates(grid))]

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
    trusted = thread_safe = memoryless = continuous = follows_price = uneven_steps = True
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

    trusted = thread_safe = memoryless = continuous = follows_price = uneven_steps = True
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
    remaining = (
        1 + (1 - grid.time_at(grid.steps - 1) / grid.horizon) - grid.times(distance) / grid.horizon
    )
    return distance * remaining.rsqrt()[:, None]
