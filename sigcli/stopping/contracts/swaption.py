"""The Bermudan swaption."""

import math
from itertools import pairwise
from typing import Annotated, Literal, Self

import numpy as np

from sigcli.core.dates import YEAR, Time
from sigcli.core.errors import InputError
from sigcli.core.grid import Grid
from sigcli.core.settings import Rate, within
from sigcli.core.source import Source
from sigcli.stopping.contracts.instrument import Dates, Instrument
from sigcli.stopping.contracts.moves import END, Choice, Market, Move

NOTIONAL = 100.0


class Swaption(Instrument):
    """The right to enter what is left of a swap of a fixed rate for the floating one, on a notional
    of 100. One curve both sets the floating rate and discounts."""

    trusted = thread_safe = nonnegative = memoryless = continuous = dates_only = uneven_steps = True
    level_name = "short rate"

    exercise_dates: Dates | None = None  # type: ignore[assignment]
    """A list of times, or a count of them up to the horizon. Each must start a period. Left out,
    all such times after today, up to any `horizon`."""
    side: Literal["payer", "receiver"] = "payer"
    """Whether the holder pays or receives the fixed rate."""
    fixed_rate: Rate = 0.03
    """The fixed rate a year, which is paid at the end of each period."""
    period: Annotated[float, within("[0.01, 100]", "years")] = 1.0
    """The years between two fixed payments, counted back from the maturity."""
    maturity: Time = 10.0
    """The time of the swap's last payment."""

    @property
    def horizon(self) -> float | None:
        if isinstance(self.exercise_dates, tuple) or not self._starts:
            return super().horizon
        return self._starts[-1]

    def choices(self, market: Market) -> list[Choice]:
        periods = pairwise([*self._starts, self.maturity])
        annuity = sum((end - start) * market.bond(end) for start, end in periods)
        payer = 1 - market.bond(self.maturity) - self.fixed_rate * annuity
        swap = NOTIONAL * (payer if self.side == "payer" else -payer)
        return [Choice(self.dates(market.grid), Move("exercise", swap, when=swap > 0, to=END))]

    def dates(self, grid: Grid) -> list[float]:
        """Today counts only if it is listed."""
        is_listed = isinstance(self.exercise_dates, tuple)
        return [time for time in super().dates(grid) if time > 0 or is_listed]

    def settled(self, spots: tuple[float, ...], horizon: float) -> Self:
        dates = tuple(start for start in self._starts if 1e-9 < start < horizon - self._slack)
        return self.with_defaults(exercise_dates=(*dates, horizon))

    def check(self, model: Source, grid: Grid) -> None:
        self.require_dates()
        if not model.path_discounts:
            raise InputError(
                f"payoff=swaption: needs random interest rates, which model={model.label()} lacks; "
                "use model=hull_white"
            )
        model.check_curves(self.maturity, "payoff.maturity")
        super().check(model, grid)
        starts = np.array([*self._starts, math.inf])
        for time in self.dates(grid):
            if abs(starts - time).min() > 1e-9:
                key = "horizon" if time == grid.horizon else "payoff.exercise_dates"
                raise InputError(
                    f"{key}: the time {time:g} must start a period of the swap, and these go back "
                    f"from payoff.maturity={self.maturity:g} by payoff.period={self.period:g}"
                )

    @property
    def _starts(self) -> list[float]:
        """Those of the periods that begin today or later."""
        count, period = round(self.maturity / self.period), self.period
        if count and abs(self.maturity - count * period) < self._slack + self.maturity / 4 / YEAR:
            # Leap days and months of unequal length must not leave a stub.
            period = self.maturity / count
        count = math.floor(self.maturity / period + 1e-9)
        starts = (self.maturity - period * np.arange(count, 0, -1)).clip(min=0)
        for date in self.exercise_dates if isinstance(self.exercise_dates, tuple) else ():
            starts[abs(starts - date) < self._slack] = date
        return [*map(float, starts)]

    @property
    def _slack(self) -> float:
        """How far a calendar's date may be from the start of an even period."""
        return min(4 / YEAR, self.period / 8)
