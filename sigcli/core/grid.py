"""The time grid."""

import math
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import pairwise

import torch
from torch import Tensor

from sigcli.core.errors import InputError

MAX_STEPS = 100_000
EXACT = 1e-11
"""Times that are closer than this share of the horizon differ only by rounding."""


@dataclass(frozen=True)
class Grid:
    """`steps` steps from 0 to `horizon`. They are equal, unless the grid is made by `through`."""

    horizon: float
    steps: int
    ends: tuple[float, ...] | None = field(default=None, repr=False)
    """The time at the end of each step, or None if the steps are equal."""

    @classmethod
    def through(cls, times: Iterable[float], horizon: float) -> "Grid":
        """With a step to each of these times that is before the horizon, and then one to that."""
        inner = sorted(time for time in times if 0 < time < horizon * (1 - EXACT))
        ends = [later for time, later in pairwise([0, *inner]) if later - time > EXACT * horizon]
        even = cls(horizon, len(ends) + 1)
        is_even = all(
            abs(end - even.time_at(n + 1)) <= EXACT * horizon for n, end in enumerate(ends)
        )
        return even if is_even else cls(horizon, even.steps, (*ends, horizon))

    @property
    def dt(self) -> float:
        """The length of equal steps."""
        if self.ends:
            raise ValueError("a grid with uneven steps has no `dt`; use `grid.lengths(like)`")
        return self.horizon / self.steps

    def lengths(self, like: Tensor | None = None) -> Tensor:
        """Of each step: in float64 on the CPU, or as `per_step` gives them for `like`."""
        if self.ends:
            lengths = self.times().diff()
        else:
            lengths = torch.full((self.steps,), self.dt, dtype=torch.float64, device="cpu")
        return lengths if like is None else per_step(lengths, like)

    def times(self, like: Tensor | None = None) -> Tensor:
        """The steps + 1 times: in float64 on the CPU, or in the dtype and device of `like`."""
        device = "cpu" if like is None else like.device
        if self.ends:
            times = torch.tensor((0, *self.ends), dtype=torch.float64, device=device)
        else:
            count = self.steps + 1
            times = torch.linspace(0, self.horizon, count, dtype=torch.float64, device=device)
        return times if like is None else times.to(like.dtype)

    def time_at(self, step: int) -> float:
        return self.ends[step - 1] if self.ends and step else self.horizon * (step / self.steps)

    def nearest_step(self, time: float) -> int:
        if not self.ends:
            return round(time / self.dt)
        before = min(bisect_left(self.ends, time), self.steps - 1)
        return before + (2 * time > self.time_at(before) + self.time_at(before + 1))

    def meets(self, time: float) -> bool:
        """Whether the time falls on a step."""
        return abs(self.time_at(self.nearest_step(time)) - time) <= EXACT * self.horizon

    def step_at(self, time: float) -> int:
        """The step on which a time falls. No time is ever moved to the nearest one."""
        if not self.meets(time):
            raise InputError(f"steps={self.steps}: the time {time:g} falls between two of them")
        return self.nearest_step(time)

    def check_meets(self, times: Iterable[float], key: str) -> None:
        if self.ends:
            if missed := [time for time in times if not self.meets(time)]:
                raise InputError(
                    f"step_times: must have each time of {key}, such as {missed[0]:g}; to move a "
                    "stored rule to other times, fit with start=FOLDER"
                )
        elif (unit := fewest_steps(times, self.horizon)) is None:
            raise InputError(f"{key}: these times fall on no even grid; state them in whole days")
        elif self.steps % unit:
            raise InputError(
                f"steps={self.steps}: must be a multiple of {unit}, for each time of {key} to fall "
                "on a step"
            )

    def refined(self, parts: int) -> "Grid":
        """With each step in equal parts."""
        if not self.ends or parts == 1:
            return Grid(self.horizon, self.steps * parts, self.ends)
        ends = (
            end - (end - start) * left / parts
            for start, end in pairwise((0, *self.ends))
            for left in reversed(range(parts))
        )
        return Grid(self.horizon, self.steps * parts, tuple(ends))

    def split_first(self, share: float) -> "Grid":
        """With a further time, after this share of the first step."""
        return Grid.through([share * self.time_at(1), *self.times().tolist()], self.horizon)


def per_step(values: Tensor, like: Tensor) -> Tensor:
    """A number for each step, in the dtype and on the device of `like`, and shaped to multiply it.
    The first axis of `like` is time."""
    return values.to(like.device, like.dtype).view(-1, *[1] * (like.ndim - 1))


def fewest_steps(times: Iterable[float], horizon: float) -> int | None:
    """The coarsest even grid on which all these times fall, if there is one within `MAX_STEPS`."""
    grid = Grid(horizon, 1)
    for time in times:
        if not grid.meets(time):
            share = Fraction(time / horizon).limit_denominator(MAX_STEPS)
            grid = Grid(horizon, math.lcm(grid.steps, share.denominator))
            if grid.steps > MAX_STEPS or not grid.meets(time):
                return None
    return grid.steps
