"""A market and a contract as plain data, and what an oracle says of them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Pairs = Sequence[tuple[float, float]]
Curve = float | Pairs
"""A number, or ((until, value), …), whose last value holds for ever."""
Range = tuple[float | None, float | None]
Keys = Mapping[str, Any]


class Figure(NamedTuple):
    value: float
    error: float


@dataclass(frozen=True)
class Truth:
    """The price, delta and gamma, from an oracle's finest resolution and from half of it."""

    fine: Array
    coarse: Array

    @property
    def price(self) -> float:
        return float(self.fine[0])

    @property
    def delta(self) -> float:
        return float(self.fine[1])

    @property
    def gamma(self) -> float:
        return float(self.fine[2])

    def figure(self, order: int) -> Figure:
        """The price or a derivative in the spot. Its error is what the last refinement changed."""
        return Figure(float(self.fine[order]), float(abs(self.fine - self.coarse)[order]))


@dataclass(frozen=True)
class Process:
    """The law of one price. Without `speed`, its mean grows at `rate − dividend`."""

    spot: float
    rate: Curve
    volatility: float
    dividend: Curve = 0.0
    cash_dividends: Pairs = ()
    """Each is paid just after any exercise at its time, and takes at most the price."""
    proportional_dividends: Pairs = ()
    """Each takes its share of the price, just after any cash dividend at its time."""
    variance_growth: float = 0.0
    """At time t, the variance is volatility² (1 + variance_growth · t)."""
    jump_intensity: float = 0.0
    jump_mean: float = 0.0
    jump_volatility: float = 0.0
    speed: float = 0.0
    level: float | None = None
    """If it is given, the log-price reverts to its logarithm, and `rate` only discounts."""
    forwards: Pairs = ()
    """The mean price, of which `spot` and `level` must both be today's."""
    elapsed: float = 0.0
    """The process starts at this time, which is before any date but today. Today's moves stay."""

    def season(self, time: float) -> float:
        """What `forwards` adds to the log-price."""
        if not self.forwards:
            return 0.0
        ahead = (price for until, price in self.forwards if time < until * (1 - 1e-9))
        variance = self.variance(self.elapsed, max(time, self.elapsed))
        return math.log(next(ahead, self.forwards[-1][1]) / self.spot) - variance / 2

    def drops(self, horizon: float) -> dict[Fraction, tuple[float, float]]:
        """The cash and the proportional dividend at each share of the horizon before its end."""
        cash, parts = (
            {share_of(time, horizon): size for time, size in dividends}
            for dividends in (self.cash_dividends, self.proportional_dividends)
        )
        return {at: (cash.get(at, 0.0), parts.get(at, 0.0)) for at in cash | parts if at < 1}

    def variance(self, start: float, end: float) -> float:
        """Of the log-price's diffusion."""
        if self.speed:
            kept = math.expm1(-2 * self.speed * (end - start))
            return -(self.volatility**2) * kept / (2 * self.speed)
        age = (start + end) / 2 - self.elapsed
        return self.volatility**2 * (end - start) * (1 + self.variance_growth * age)

    def diffusion(self, power: Array, start: float, end: float) -> Array:
        """log E exp(power · move) of the log-price, but for jumps and reversion."""
        variance, drift = self.variance(start, end), 0.0
        if self.level is None:
            carry = integral(self.rate, start, end) - integral(self.dividend, start, end)
            drift = carry - variance / 2 - self.jumps(1.0, start, end)
        return power * drift + power**2 * variance / 2

    def jumps(self, power: Any, start: float, end: float) -> Any:
        """log E exp(power · move) of the jumps."""
        exponent = power * self.jump_mean + (power * self.jump_volatility) ** 2 / 2
        return self.jump_intensity * (end - start) * np.expm1(exponent)


@dataclass(frozen=True)
class Terms:
    """What the holder may do. Times are in years."""

    reward: Callable[[float, Array, Array], Array]
    """Of the time, the price and the memory."""
    horizon: float
    dates: int | Sequence[float] | Literal["american"]
    """A count includes today, and a list only if it has 0."""
    growth: float
    """The value over this power of the price is flat, or nearly so, for extreme prices."""
    first_exercise: float = 0.0
    rights: int = 1
    waiting: float = 0.0
    barriers: Range = (None, None)
    """Outside them, it ends."""
    knock_in: Range = (None, None)
    rebate: float = 0.0
    cancel_penalty: float | None = None
    steps: int | None = None
    """Barriers are watched on these. Left out, on the dates; for an American, at all times."""
    memory: Literal["mean", "highest", "lowest"] | None = None
    """Of the prices today and on each date."""
    fixes_on_steps: bool = False
    """Whether the memory is of all steps, and not of the dates."""

    @property
    def is_american(self) -> bool:
        return self.dates == "american"

    @property
    def is_plain(self) -> bool:
        """Whether exercise and a knock-out are all that can happen."""
        return not any(self.knock_in) and self.cancel_penalty is None

    def share(self, time: float) -> Fraction:
        return share_of(time, self.horizon)

    def date_shares(self) -> list[Fraction]:
        return date_shares(self.dates, self.horizon)


def share_of(time: float, horizon: float) -> Fraction:
    """As fractions, times that differ only by rounding are equal."""
    return Fraction(time / horizon).limit_denominator(100_000)


def date_shares(dates: Any, horizon: float) -> list[Fraction]:
    """Of a count or a list."""
    return evenly(dates) if isinstance(dates, int) else [share_of(time, horizon) for time in dates]


def evenly(count: int) -> list[Fraction]:
    return [Fraction(step, count) for step in range(count + 1)]


def integral(curve: Curve, start: float, end: float) -> float:
    if not isinstance(curve, Sequence):
        return curve * (end - start)
    edges = np.clip([0, *knots(curve), math.inf], start, end)
    return float(np.diff(edges) @ [value for _, value in curve])


def knots(curve: Curve) -> list[float]:
    return [until for until, _ in curve[:-1]] if isinstance(curve, Sequence) else []


def extrapolated(figures: Sequence[Array], orders: Sequence[float]) -> list[Array]:
    """Richardson's method, for figures whose steps halve from each to the next."""
    for order in orders:
        pairs = pairwise(figures)
        figures = [fine + (fine - coarse) / (2**order - 1) for coarse, fine in pairs]
    return list(figures)
