"""The exercise dates on a grid."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from sigcli.core.grid import Grid
from sigcli.core.source import Source


@dataclass(frozen=True)
class Schedule:
    """Date 0 is today, and date `dates` is the horizon."""

    grid: Grid
    dates: int
    first_exercise: float

    @property
    def stride(self) -> int:
        """The steps from one date to the next."""
        return self.grid.steps // self.dates

    @property
    def first(self) -> int:
        """The first date on which exercise is allowed."""
        return math.ceil(self.first_exercise / self.grid.horizon * self.dates - 1e-9)

    def on_dates(self, series: Tensor) -> Tensor:
        """From a row a step to a row a date."""
        return series[:: self.stride]

    def latest_dates(self, like: Tensor) -> Tensor:
        """For each step, the last date that is not after it."""
        return torch.arange(self.grid.steps + 1, device=like.device) // self.stride

    def discounts(self, source: Source, like: Tensor) -> Tensor:
        """(dates + 1, 1)"""
        return source.discounts(self.on_dates(self.grid.times(like))[:, None])
