"""The time grid."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

import torch
from torch import Tensor

from sigcli.core.errors import InputError

MAX_STEPS = 100_000
EXACT = 1e-11
"""Times that are closer than this share of the horizon differ only by rounding."""


@dataclass(frozen=True)
class Grid:
    """`steps` equal steps from 0 to `horizon`."""

    horizon: float
    steps: int

    @property
    def dt(self) -> float:
        return self.horizon / self.steps

    def check_meets(self, times: Iterable[float], key: str) -> None:
        unit = fewest_steps(times, self.horizon)
        if unit is None:
            raise InputError(f"{key}: these times fall on no even grid; state them in whole days")
        if self.steps % unit:
            raise InputError(
                f"steps={self.steps}: must be a multiple of {unit}, for each time of {key} to fall "
                "on a step"
            )

    def step_at(self, time: float) -> int:
        """The step on which a time falls. No time is ever moved to the nearest one."""
        step = round(time / self.dt)
        if abs(step * self.dt - time) > EXACT * self.horizon:
            raise InputError(
                f"steps={self.steps}: the time {time:g} falls between two of them, which are "
                f"{self.dt:g} years apart"
            )
        return step

    def times(self, like: Tensor | None = None) -> Tensor:
        """The steps + 1 times: in float64 on the CPU, or in the dtype and device of `like`."""
        device = "cpu" if like is None else like.device
        times = torch.linspace(0, self.horizon, self.steps + 1, dtype=torch.float64, device=device)
        return times if like is None else times.to(like.dtype)


def fewest_steps(times: Iterable[float], horizon: float) -> int | None:
    """The coarsest even grid on which all these times fall, if there is one within `MAX_STEPS`."""
    steps = 1
    for time in times:
        share = Fraction(time / horizon).limit_denominator(MAX_STEPS)
        steps = math.lcm(steps, share.denominator)
        if steps > MAX_STEPS or abs(share - time / horizon) > EXACT:
            return None
    return steps
