"""A quantity that is flat, or flat between given times: a rate, a yield or a variance."""

import math
from typing import Annotated, Any

import torch
from pydantic import ValidatorFunctionWrapHandler, WrapValidator
from torch import Tensor

from sigcli.core.dates import Time, rising
from sigcli.core.errors import InputError
from sigcli.core.grid import EXACT, Grid
from sigcli.core.settings import Rate

Pieces = tuple[tuple[float, float], ...]
Curve = float | Pieces
"""A number, or ((until, value), …)."""


def checked(allowed: str, timed: bool = True) -> WrapValidator:
    """Annotates a key that may be a list. Any fault is answered with `allowed`, as are pairs of
    (time, value) whose times do not rise."""

    def check(value: Any, parse: ValidatorFunctionWrapHandler) -> Any:
        try:
            parsed = parse(value)
        except ValueError:
            raise ValueError(allowed) from None
        if parsed == () or (timed and is_pieces(parsed) and not rising(time for time, _ in parsed)):
            raise ValueError(allowed)
        return parsed

    return WrapValidator(check)


RateCurve = Annotated[
    Rate | tuple[tuple[Time, Rate], ...],
    checked("must be in [-1, 1] (a year: 5% is 0.05), or [[until, rate], …] with rising times"),
]


def is_pieces(value: Any) -> bool:
    """Whether it is a list of (time, value), and not one number or an entry for each asset."""
    return isinstance(value, list | tuple) and all(
        isinstance(piece, list | tuple) and piece and not isinstance(piece[0], list | tuple)
        for piece in value
    )


def integral(curve: Curve, times: Tensor) -> Tensor:
    """From 0 to each time, in its dtype and on its device. The last value holds on for ever."""
    if not isinstance(curve, tuple):
        return curve * times
    ends = [0.0, *(until for until, _ in curve[:-1]), math.inf]
    total = torch.zeros_like(times)
    for start, end, (_, value) in zip(ends, ends[1:], curve, strict=False):
        total = total + value * (times.clamp(start, end) - start)
    return total


def value_at(curve: Curve, times: Tensor) -> Tensor:
    """A piece holds before its `until`, and the last one for ever."""
    if not isinstance(curve, tuple):
        return torch.full_like(times, curve)
    ends, values = times.new_tensor(curve).T
    found: Tensor = values[torch.bucketize(times + EXACT, ends[:-1].contiguous(), right=True)]
    return found


def step_integrals(curve: Curve, grid: Grid) -> Tensor:
    """Over each step, in float64."""
    if not isinstance(curve, tuple):
        return curve * grid.lengths()
    return integral(curve, grid.times()).diff()


def check_reaches(key: str, curve: Curve, horizon: float, name: str = "horizon") -> None:
    if isinstance(curve, tuple) and curve[-1][0] < horizon * (1 - 1e-9):
        raise InputError(f"{key}: ends at {curve[-1][0]:g}, and must reach {name}={horizon:g}")
