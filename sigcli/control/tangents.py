"""A value that a convex function of the controls is never below, from its tangents.

Projected gradient steps with Barzilai and Borwein's lengths look for the least value on each path.
Wherever they end, the least value of the tangent there is a lower bound.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from sigcli.control.problem import ControlProblem
from sigcli.core.errors import InputError
from sigcli.solving.duality.hindsight import NoBound

ROUND, MOST_ROUNDS = 10, 40
"""The steps between two looks at the progress."""
ENOUGH = 0.01
"""It stops once the search can narrow the gap by no more than this share, or no longer does."""
FAR = 100.0
"""An open range is cut at this multiple of a typical size plus the way that the search has come."""
ROUNDING = 1e-9


def not_convex(payoff: ControlProblem) -> InputError:
    return InputError(
        f"payoff={payoff.label()}: declares convex, but the mean of two controls costs more than "
        "the mean of their costs"
    )


class Limits(NamedTuple):
    states: list[int]
    low: Tensor
    high: Tensor
    """Each is (limited states, steps, paths)."""

    def excess(self, states: Tensor) -> Tensor:
        """(2, limited states, steps, paths): positive where a limit is passed."""
        limited = states[self.states, 1:]
        return torch.stack([self.low - limited, limited - self.high]).clamp(min=-1e100)


def lowest_value(
    states_under: Callable[[Tensor], Tensor],
    value_of: Callable[[Tensor, Tensor], Tensor],
    start: Tensor,
    scale: Tensor,
    payoff: ControlProblem,
    limits: Limits | None,
) -> tuple[Tensor, Tensor]:
    """That value for each path, and the last (controls, steps, paths) controls.

    Limits enter by an augmented Lagrangian, which is at most the value wherever they are kept.
    """
    multipliers = stiffness = start.new_zeros(())

    def tangent(controls: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            controls = controls.detach().requires_grad_()
            value = value_of(states := states_under(controls), controls)
            if limits and stiffness.any():
                forces = (multipliers + stiffness * limits.excess(states)).relu()
                value = value + ((forces**2 - multipliers**2) / (2 * stiffness)).sum((0, 1, 2))
            return value.detach(), torch.autograd.grad(value.sum(), controls)[0]

    def floor(controls: Tensor, value: Tensor, slope: Tensor) -> Tensor:
        reach = FAR * (scale + (controls - start).abs().amax(1, keepdim=True))
        low, high = (
            end - controls if math.isfinite(end) else sign * reach
            for sign, end in zip((-1, 1), payoff.control_ends, strict=True)
        )
        found = value + _inner(slope, torch.where(slope > 0, low, high))
        return found.nan_to_num(-math.inf, -math.inf, -math.inf)

    controls, (value, slope) = start, tangent(start)
    first, least = value, floor(controls, value, slope)
    length = 0.1 / ((slope * scale).square().mean((0, 1)).sqrt() + 1e-100)
    if limits:
        spreads = states_under(start)[limits.states].std((1, 2), keepdim=True) + 1e-12
        stiffness = 1 / (length.median() * spreads**2)
    history, gone = [(math.inf, math.inf)] * 2, scale
    for _ in range(MOST_ROUNDS):
        ceiling = value
        for _ in range(ROUND):
            trial = payoff.admissible(controls - length * scale**2 * slope)
            new_value, new_slope = tangent(trial)
            move = trial - controls
            shortfall = value + _inner(slope, move) - new_value
            if (
                shortfall
                > ROUNDING * (value.abs() + first.abs() + 1e3 * (first - value).abs()) + 1e-12
            ).any():
                raise not_convex(payoff) if payoff.convex else NoBound("its cost is not convex")
            # The values may rise for a while, which such steps need in order to be fast.
            good = (new_value <= ceiling) & new_slope.sum((0, 1)).isfinite()
            bend, size = _inner(move, new_slope - slope), _inner(move / scale, move / scale)
            secant = torch.where(bend > 0, size / bend, (4 * length).clamp(max=1e100))
            length = torch.where(good, secant, secant.minimum(length / 4))
            controls, slope = trial.where(good, controls), new_slope.where(good, slope)
            value = new_value.where(good, value)
            ceiling = ceiling.lerp(value, 0.15)
            least = least.maximum(floor(controls, value, slope))
        if payoff.control_range == math.inf:
            # A floor says nothing of controls beyond its own cut, which the search may have passed.
            before, gone = gone, scale + (controls - start).abs().amax(1, keepdim=True)
            least = least.where((gone < 2 * before).all(0)[0], floor(controls, value, slope))
        history.append((float(least.mean()), float(value.mean())))
        tolerance = ENOUGH * float((first - value).mean()) + ROUNDING * float(first.abs().mean())
        if (
            max(abs(now - then) for now, then in zip(history[-1], history[-3], strict=True))
            <= tolerance
        ):
            break
        if limits:
            multipliers = (multipliers + stiffness * limits.excess(states_under(controls))).relu()
            value, slope = tangent(controls)
        elif (value - least).mean() <= tolerance:
            break
    return least, controls


def _inner(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum((0, 1))
