"""The exercise dates on a grid."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor

from sigcli.core.grid import Grid
from sigcli.core.source import Source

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
    def of(cls, grid: Grid, dates: ExerciseDates, first_exercise: float) -> "Schedule":
        if isinstance(dates, tuple):
            steps, first = tuple(sorted({0, *map(grid.step_at, dates)})), int(dates[0] > 0)
        else:
            stride = 1 if isinstance(dates, str) else grid.steps // dates
            steps, first = tuple(range(0, grid.steps + 1, stride)), 0
        earliest = (first_exercise / grid.horizon - 1e-9) * grid.steps
        return cls(grid, steps, max(first, bisect_left(steps, earliest)))

    @property
    def dates(self) -> int:
        return len(self.steps) - 1

    @property
    def stride(self) -> int:
        """The dates are multiples of so many steps."""
        return math.gcd(*self.steps)

    @property
    def is_even(self) -> bool:
        return self.stride * self.dates == self.grid.steps

    def coarsened(self, every: int) -> "Schedule":
        """The same dates on a grid of every `every`-th step, which must divide `stride`."""
        grid = Grid(self.grid.horizon, self.grid.steps // every)
        return Schedule(grid, tuple(step // every for step in self.steps), self.first)

    def on_dates(self, series: Tensor) -> Tensor:
        """From a row a step to a row a date. Both may lack the horizon's."""
        if self.is_even:
            return series[:: self.stride]
        return series[[step for step in self.steps if step < len(series)]]

    def spread(self, series: Tensor) -> Tensor:
        """From a row a date to a row a step, with zeros between the dates."""
        spread = series.new_zeros(self.grid.steps + 1, *series.shape[1:])
        spread[slice(None, None, self.stride) if self.is_even else list(self.steps)] = series
        return spread

    def sums(self, changes: Tensor) -> Tensor:
        """From the changes over each step to those from each date to the next."""
        if self.is_even:
            return changes.reshape(-1, self.stride, *changes.shape[1:]).sum(1)
        return torch.stack([changes[start:end].sum(0) for start, end in pairwise(self.steps)])

    def latest_dates(self, like: Tensor) -> Tensor:
        """For each step, the last date that is not after it."""
        return self.spread(like.new_ones(self.dates + 1, dtype=torch.long)).cumsum(0) - 1

    def waits(self) -> Tensor:
        """For each step but the last, the share of the time between its two dates that is left."""
        steps = torch.tensor(self.steps)
        latest = self.latest_dates(steps)[:-1]
        return 1 - (torch.arange(self.grid.steps) - steps[latest]) / steps.diff()[latest]

    def discounts(self, source: Source, like: Tensor) -> Tensor:
        """(dates + 1, 1)"""
        return source.discounts(self.on_dates(self.grid.times(like))[:, None])
