"""Rewards that can be claimed once, on one of a set of dates."""

import math
from typing import Annotated, ClassVar, Literal, Self

import torch
from pydantic import field_validator
from torch import Tensor

from sigcli.core.checks import Fault, blaming, check_series
from sigcli.core.curve import checked
from sigcli.core.dates import Time, rising
from sigcli.core.errors import InputError
from sigcli.core.grid import EXACT, Grid
from sigcli.core.settings import Steps, within
from sigcli.core.source import Source
from sigcli.data.dataset import DataSet
from sigcli.solving.payoff import Payoff
from sigcli.stopping.schedule import ExerciseDates, Schedule

Dates = Annotated[
    Steps | tuple[Time, ...] | Literal["american"],
    checked("must be a count in [1, 100000], a list of rising times or dates, or american"),
]

RARE_KEYS = ("rights", "waiting", "with_today", "past_fixings")
"""A contract's description names these only where they are used."""


class StoppingPayoff(Payoff):
    """Exercise is allowed on the `exercise_dates`, from `first_exercise` on.

    A subclass defines `reward`, or `path_reward` if it needs the times or the steps between dates.
    """

    references = "sigcli.stopping.references"

    nonnegative: ClassVar[bool] = False
    """Whether rewards are never negative, so that stopping early for nothing is never needed."""

    level_name: ClassVar[str] = "underlying"

    exercise_dates: Dates = 50
    """The number of equally spaced dates up to the horizon, beside today. Or a list of times, whose
    last is the horizon, and which counts today only if it has 0. Or `american`, for any time."""
    first_exercise: Time = 0.0
    """There is no exercise before this time."""
    rights: Steps = 1
    """How many times the holder may exercise, at most once a date. Of several rights, those that
    are unused lapse."""
    waiting: Annotated[float, within("[0, 1000]", "years")] = 0.0
    """The least time from one exercise to the next."""

    @field_validator("exercise_dates")
    @classmethod
    def _rise(cls, dates: ExerciseDates) -> ExerciseDates:
        if isinstance(dates, tuple) and not (rising(dates) and dates[-1]):
            raise ValueError("must be rising times, of which the last is after today")
        return dates

    def reward(self, underlying: Tensor) -> Tensor:
        """(dates + 1, assets, paths) values to the (dates + 1, paths) undiscounted rewards."""
        raise InputError(f"{type(self).__name__}: must define the method reward or path_reward")

    def path_reward(self, underlying: Tensor, grid: Grid) -> Tensor:
        """(steps + 1, assets, paths) values at `grid.times(underlying)` to the (steps + 1, paths)
        undiscounted rewards. Only the rows of the dates count."""
        schedule = self.schedule(grid)
        return self.reward(schedule.on_dates(underlying))[schedule.latest_dates(underlying)]

    def alive(self, underlying: Tensor, grid: Grid) -> Tensor:
        """(steps + 1, paths): true until the contract ends early. Nothing is paid from then on."""
        return torch.ones_like(underlying[:, 0], dtype=torch.bool)

    def rewards(self, underlying: Tensor, grid: Grid) -> Tensor:
        """(dates + 1, paths): what exercise pays, from the values on all steps."""
        on_dates = self.schedule(grid).on_dates
        if not self.watches_steps:
            return self.reward(on_dates(underlying))
        return on_dates(self.path_reward(underlying, grid).where(self.alive(underlying, grid), 0))

    @property
    def may_lapse(self) -> bool:
        """Whether the holder never takes a reward of 0 or less, not even at the horizon."""
        return self.nonnegative or self.rights > 1

    @property
    def watches_steps(self) -> bool:
        """Whether the steps between dates are part of the contract."""
        return type(self).path_reward is not StoppingPayoff.path_reward

    def level(self, underlying: Tensor) -> Tensor:
        """(dates + 1, paths): the quantity that plots show the exercise region in."""
        return underlying[:, 0]

    @property
    def trial_steps(self) -> int:
        dates = self.exercise_dates
        return dates * (2 if dates <= 100 else 1) if isinstance(dates, int) else super().trial_steps

    @property
    def is_american(self) -> bool:
        return self.exercise_dates == "american"

    @property
    def horizon(self) -> float | None:
        return self.exercise_dates[-1] if isinstance(self.exercise_dates, tuple) else None

    def event_times(self, horizon: float) -> tuple[float, ...]:
        dates = self.exercise_dates
        if isinstance(dates, str):
            return (self.first_exercise,)
        if isinstance(dates, int):
            return (horizon / dates,)
        if not math.isclose(dates[-1], horizon, rel_tol=EXACT):
            raise InputError(
                f"payoff.exercise_dates: end at {dates[-1]:.12g}, and the last must be "
                f"horizon={horizon:.12g}; add that date, or leave the horizon out"
            )
        return dates

    @property
    def window_steps(self) -> int:
        dates = self.exercise_dates
        return dates if isinstance(dates, int) else super().window_steps

    def schedule(self, grid: Grid) -> Schedule:
        return Schedule.of(grid, self.exercise_dates, self.first_exercise)

    def check(self, model: Source, grid: Grid) -> None:
        if isinstance(self.exercise_dates, int):
            self._check_divides(self.exercise_dates, model, grid)
        else:
            key = "first_exercise" if self.is_american else "exercise_dates"
            grid.check_meets(self.event_times(grid.horizon), f"payoff.{key}")
        if self.is_american and not (model.traded and self.is_memoryless(model, grid)):
            raise InputError(
                "payoff.exercise_dates=american: needs a traded model, one right, no barrier, "
                "and a reward of the present prices alone; give a count or a list of dates"
            )
        if (schedule := self.schedule(grid)).first > schedule.dates:
            raise InputError(
                f"payoff.first_exercise={self.first_exercise:g}: must be in [0, {grid.horizon:g}], "
                "not after the horizon"
            )
        if self.rights > 1 and self.waiting > grid.horizon:
            raise InputError(
                f"payoff.waiting={self.waiting:g}: must be in [0, {grid.horizon:g}], in years like "
                "the horizon, or no second right can be used; 5/365 is five days"
            )

    def is_memoryless(self, model: Source, grid: Grid) -> bool:
        """Whether there is one reward, of the present values alone. Then it can run backwards."""
        if self.watches_steps or self.rights > 1:
            return False
        shape = self.schedule(grid).dates + 1, model.underlyings, 64
        wobble = torch.arange(math.prod(shape), dtype=torch.float64).view(shape).sin()
        values = torch.logspace(-12, 12, 64, dtype=torch.float64) * (2 + wobble)
        with blaming(self, "reward"):
            return torch.allclose(self.reward(values.flip(0)).flip(0), self.reward(values), atol=0)

    def _check_divides(self, dates: int, model: Source, grid: Grid) -> None:
        if grid.steps % dates and isinstance(model, DataSet):
            counts = [count for count in range(1, model.steps + 1) if model.steps % count == 0]
            nearest = sorted(sorted(counts, key=lambda count: abs(count - dates))[:2])
            if dates not in counts:
                raise InputError(
                    f"payoff.exercise_dates={dates}: must divide the file's {model.steps} steps, "
                    f"as {' and '.join(f'payoff.exercise_dates={n}' for n in nearest)} would"
                )
        elif grid.steps % dates:
            raise InputError(
                f"steps={grid.steps}: must be a multiple of payoff.exercise_dates={dates}, "
                f"such as {math.ceil(grid.steps / dates) * dates}; or set payoff.exercise_dates"
            )

    def check_methods(self, underlying: Tensor, grid: Grid) -> None:
        on_steps = type(self).path_reward is not StoppingPayoff.path_reward
        with blaming(self, "path_reward" if on_steps else "reward"):
            if on_steps:
                check_series(lambda values: [self.path_reward(values, grid)], underlying)
            else:
                on_dates = self.schedule(grid).on_dates(underlying)
                check_series(lambda values: [self.reward(values)], on_dates)
            if self.nonnegative and (self.rewards(underlying, grid) < 0).any():
                raise Fault("is negative, though the class says `nonnegative`")
        with blaming(self, "state"):
            check_series(lambda values: self.state(values, grid), underlying)
        with blaming(self, "shape_features"):
            check_series(lambda values: self.shape_features(values, grid), underlying)

    def as_claim(self, model: Source, grid: Grid) -> Self:
        terms = {"exercise_dates": grid.steps, "first_exercise": 0.0, "rights": 1, "waiting": 0.0}
        for key in terms.keys() & self.model_fields_set:
            if getattr(self, key) != terms[key]:
                raise InputError(
                    f"claim.{key}: must be left out, since a claim is fixed on every step and "
                    "paid once, at the horizon"
                )
        claim = self.model_copy(update=terms)
        claim.check(model, grid)
        return claim

    def settlement(self, underlying: Tensor, grid: Grid) -> Tensor:
        return self.rewards(underlying, grid)[-1]

    def describe(self, grid: Grid) -> str:
        unused = [key for key in RARE_KEYS if self._is_default(key)]
        schedule = self.schedule(grid)
        first, dates = schedule.first, schedule.dates + 1 - max(schedule.first, 1)
        start = f"from {schedule.steps[first] * grid.dt:g}" if first else "and today"
        start = f"{start} on the grid" if self.is_american else start
        parts = [
            f"{'American' if self.is_american else 'Bermudan'} {self.label().replace('_', ' ')}",
            self.summary("exercise_dates", "first_exercise", *unused),
            f"horizon {grid.horizon:g}",
            f"{dates} exercise date{'s' * (dates != 1)} {start}",
            f"watched on {grid.steps} steps" * self.watches_steps,
        ]
        return ", ".join(filter(None, parts))

    def _is_default(self, key: str) -> bool:
        field = type(self).model_fields.get(key)
        return field is not None and getattr(self, key) == field.default


class Identity(StoppingPayoff):
    """The reward is the process itself."""

    trusted = thread_safe = True

    exercise_dates: Dates = 100

    def reward(self, underlying: Tensor) -> Tensor:
        return underlying[:, 0]

    def check(self, model: Source, grid: Grid) -> None:
        super().check(model, grid)
        self.require_one_underlying(model)
