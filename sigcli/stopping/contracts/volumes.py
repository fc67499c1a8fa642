"""Contracts on a volume of a commodity.

The value of a volume is concave, and straight between the multiples of any lot that divides all the
limits. So the best rule moves whole lots (Bardou, Bouthemy and Pagès, 2010), and a lot is a state.
"""

import math
from typing import Annotated

from pydantic import AfterValidator

from sigcli.core.curve import checked
from sigcli.core.errors import InputError
from sigcli.core.grid import Grid
from sigcli.core.settings import NonNegative, Real, within
from sigcli.core.source import Source
from sigcli.stopping.contracts.instrument import Instrument
from sigcli.stopping.contracts.moves import Choice, Market, Move


def _in_order(ends: tuple[int, int]) -> tuple[int, int]:
    if ends[0] > ends[1]:
        raise ValueError
    return ends


Units = Annotated[int, within("[0, 1e12]", "whole units")]
UnitRange = Annotated[
    tuple[Units, Units],
    AfterValidator(_in_order),
    checked("must be [low,high] in whole units, with 0 ≤ low ≤ high", timed=False),
]


class Storage(Instrument):
    """A store, which buys and sells whole units at the price, today and on each date."""

    trusted = thread_safe = memoryless = continuous = dates_only = uneven_steps = True
    state_name, level_name = "stock", "price"

    capacity: Units = 12
    """The most that it holds."""
    injection: Units = 1
    """The most that it buys on one date."""
    withdrawal: Units = 1
    """The most that it sells on one date."""
    cost: NonNegative = 0.0
    """What it pays for each unit that it moves in or out."""
    initial_stock: Units = 0
    """What it holds before today's move."""
    final_stock: UnitRange = (0, 0)
    """[low,high]: what it must hold after the last move. What is left then has no value."""

    @property
    def states(self) -> range:
        return range(0, self.capacity + 1, self._lot)

    @property
    def first_state(self) -> int:
        return self.initial_stock

    @property
    def final_states(self) -> range:
        return range(self.final_stock[0], self.final_stock[1] + 1)

    def dates(self, grid: Grid) -> list[float]:
        """With today, also where the dates are a list."""
        return super().dates(grid) if self.first_exercise else self.schedule(grid).times

    def choices(self, market: Market) -> list[Choice]:
        price, sizes = market.prices[:, 0], self.states[1:]
        bought = (units for units in sizes if units <= self.injection)
        sold = (units for units in sizes if units <= self.withdrawal)
        buy = [Move(f"buy {n}", -n * (price + self.cost), adds=n) for n in bought]
        sell = [Move(f"sell {n}", n * (price - self.cost), adds=-n) for n in sold]
        return [Choice(self.dates(market.grid), *buy, *sell)]

    def check(self, model: Source, grid: Grid) -> None:
        self.require_dates()
        self.require_prices(model)
        super().check(model, grid)
        if self.initial_stock > self.capacity:
            raise InputError(
                f"payoff.initial_stock={self.initial_stock}: must be at most "
                f"payoff.capacity={self.capacity}"
            )
        if not min(self.capacity, self.injection + self.withdrawal):
            raise InputError(
                "payoff.capacity, and payoff.injection or payoff.withdrawal: must be at least 1"
            )
        dates = len(self.dates(grid))
        least = max(self.initial_stock - dates * self.withdrawal, 0)
        most = min(self.initial_stock + dates * self.injection, self.capacity)
        _check_reach("final_stock", self.final_stock, least, most, dates)

    @property
    def _lot(self) -> int:
        rates = (min(rate, self.capacity) for rate in (self.injection, self.withdrawal))
        ends = (min(end, self.capacity) for end in self.final_stock)
        return math.gcd(self.capacity, self.initial_stock, *rates, *ends) or 1


class TakeOrPay(Instrument):
    """On each date after today, buy whole units at the strike and sell them at the price."""

    trusted = thread_safe = memoryless = continuous = dates_only = uneven_steps = True
    state_name, level_name = "total", "price"

    strike: Real = 100.0
    """The price of a unit, or a rising list of them for a chain."""
    volume: UnitRange = (0, 1)
    """[low,high]: the units on each date."""
    total: UnitRange = (20, 40)
    """[low,high]: the units on all dates together."""

    def states_on(self, grid: Grid) -> range:
        most = min(self.total[1], len(self._deliveries(grid)) * self.volume[1])
        lot = math.gcd(*self.volume, self.total[0], most) or 1
        # The least volume is taken even where it breaks the limit, so the rule must stay clear.
        return range(0, most + self.volume[0] + 1, lot)

    @property
    def final_states(self) -> range:
        return range(self.total[0], self.total[1] + 1)

    def choices(self, market: Market) -> list[Choice]:
        margin, (low, high) = market.prices[:, 0] - self.strike, self.volume
        sizes = (units for units in self.states_on(market.grid) if low < units <= high)
        more = [Move(f"take {n}", n * margin, adds=n) for n in sizes]
        least = Move(f"take {low}", low * margin, by="path", adds=low)
        return [Choice(self._deliveries(market.grid), *more, least)]

    def check(self, model: Source, grid: Grid) -> None:
        self.require_dates()
        self.require_prices(model)
        super().check(model, grid)
        dates, (low, high) = len(self._deliveries(grid)), self.volume
        _check_reach("total", self.total, dates * low, dates * high, dates)

    def _deliveries(self, grid: Grid) -> list[float]:
        return [time for time in self.dates(grid) if time > 0]


def _check_reach(key: str, ends: tuple[int, int], least: int, most: int, dates: int) -> None:
    if ends[0] > most or ends[1] < least:
        raise InputError(
            f"payoff.{key}=[{ends[0]},{ends[1]}]: cannot be met, since {dates} dates lead to "
            f"between {least} and {most} units"
        )
