"""The exercise dates on a grid."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import torch
from torch import Tensor

from sigcli.core.grid import Grid

ExerciseDates = int | tuple[float, ...] | Literal["american"]


@dataclass(frozen=True)
class Schedule:
    """Date 0 is today, and date `dates` is the horizon."""

    grid: Grid
    steps: tuple[int, ...]
    """The step of each date."""
    first: int
    """The first date on which exercise is allowed."""

    @classmethod
    @lru_cache
    def of(cls, grid: Grid, dates: ExerciseDates, first_exercise: float) -> "Schedule":
        if isinstance(dates, tuple):
            steps, first = tuple(sorted({0, *map(grid.step_at, dates)})), int(dates[0] > 0)
        elif isinstance(dates, str):
            steps, first = tuple(range(grid.steps + 1)), 0
        else:
            steps, first = (
                tuple(grid.nearest_step(grid.horizon * n / dates) for n in range(dates + 1)),
                0,
            )
        earliest = first_exercise - 1e-9 * grid.horizon
        return cls(grid, steps, max(first, bisect_left(steps, earliest, key=grid.time_at)))

    @property
    def dates(self) -> int:
        return len(self.steps) - 1

    @property
    def times(self) -> list[float]:
        """The time of each date."""
        return [*map(self.grid.time_at, self.steps)]

    @property
    def stride(self) -> int:
        """The greatest common divisor of the dates' steps."""
        return math.gcd(*self.steps)

    @property
    def is_even(self) -> bool:
        return self.stride * self.dates == self.grid.steps

    def on_dates(self, series: Tensor) -> Tensor:
        """From a row a step to a row a date. Both may lack the horizon's."""
        if self.is_even:
            return series[:: self.stride]
        return series[[step for step in self.steps if step < len(series)]]

    def latest_dates(self, like: Tensor) -> Tensor:
        """For each step, the last date that is not after it."""
        later = torch.tensor(self.steps[1:])
        return torch.bucketize(torch.arange(self.grid.steps + 1), later, right=True).to(like.device)

    def waits(self) -> Tensor:
        """For each step but the last, the share of the time between its two dates that is left."""
        times = self.grid.times()
        dates, latest = self.on_dates(times), self.latest_dates(times)[:-1]
        return 1 - (times[:-1] - dates[latest]) / dates.diff()[latest]
