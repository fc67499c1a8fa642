"""Rewards that can be claimed once, on one of a set of dates."""

import math
from abc import abstractmethod
from typing import ClassVar

from torch import Tensor

from sigcli.core.errors import InputError
from sigcli.core.grid import Grid
from sigcli.core.settings import NonNegative, Steps
from sigcli.models.base import Model
from sigcli.payoffs.base import Payoff


class StoppingPayoff(Payoff):
    """Exercise is allowed at each k · horizon / exercise_dates from `first_exercise` on."""

    nonnegative: ClassVar[bool] = False
    """Whether rewards are never negative, so that stopping early for nothing is never needed."""

    level_name: ClassVar[str] = "underlying"

    exercise_dates: Steps = 50
    first_exercise: NonNegative = 0.0

    @abstractmethod
    def reward(self, underlying: Tensor) -> Tensor:
        """(dates + 1, assets, paths) values to the (dates + 1, paths) undiscounted rewards."""

    def level(self, underlying: Tensor) -> Tensor:
        """(dates + 1, paths): the quantity that plots show the exercise region in."""
        return underlying[:, 0]

    def state(self, underlying: Tensor, grid: Grid) -> list[Tensor]:
        """What the reward remembers of the values so far, each (steps + 1, paths)."""
        return []

    def hints(self, underlying: Tensor, grid: Grid) -> list[Tensor]:
        """Features like `state` that add no information, but make the value easier to fit."""
        return []

    def first_date(self, horizon: float) -> int:
        """The number of the first date on which exercise is allowed."""
        return math.ceil(self.first_exercise / horizon * self.exercise_dates - 1e-9)

    def check(self, model: Model, grid: Grid) -> None:
        dates = self.exercise_dates
        if grid.steps % dates:
            raise InputError(
                f"steps={grid.steps}: must be a multiple of payoff.exercise_dates={dates}, "
                f"such as {math.ceil(grid.steps / dates) * dates}; or set payoff.exercise_dates"
            )
        if self.first_date(grid.horizon) > dates:
            raise InputError(
                f"payoff.first_exercise={self.first_exercise:g}: must be in [0, {grid.horizon:g}], "
                "not after the horizon"
            )

    def describe(self, grid: Grid) -> str:
        first = self.first_date(grid.horizon)
        dates = self.exercise_dates + 1 - max(first, 1)
        start = f"from {first * grid.horizon / self.exercise_dates:g}" if first else "and today"
        parts = [
            f"Bermudan {self.label().replace('_', ' ')}",
            self.summary("exercise_dates", "first_exercise"),
            f"horizon {grid.horizon:g}",
            f"{dates} exercise date{'s' * (dates != 1)} {start}",
        ]
        return ", ".join(filter(None, parts))


class Identity(StoppingPayoff):
    """The reward is the process itself."""

    exercise_dates: Steps = 100

    def reward(self, underlying: Tensor) -> Tensor:
        return underlying[:, 0]

    def check(self, model: Model, grid: Grid) -> None:
        super().check(model, grid)
        self.require_one_underlying(model)
