"""What the problems of control and of hedging share: a control, its bounds and a benchmark."""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from pydantic import ValidatorFunctionWrapHandler, field_validator
from torch import Tensor

from sigcli.core.settings import Real
from sigcli.solving.payoff import Payoff

Bounds = tuple[Real | None, Real | None] | None
Clip = Callable[[Tensor, Tensor], Tensor]
"""From the controls that are wanted and those that are allowed, to the latter. Descent gives them
a gradient of its own."""

LEAK, LEAKY_SHARE = 0.05, 0.5
"""The weight of a gradient beyond the bounds. It falls to 0 over this share of the updates."""


class Steered(Payoff):
    """A problem in which a control is chosen at each step."""

    takes: ClassVar[tuple[str, ...]] = ("objective",)
    benchmark_name: ClassVar[str] = "a constant control"

    control_bounds: Bounds = None
    """Each component of the control stays in [low, high]. None leaves an end open."""

    @field_validator("control_bounds", mode="wrap")
    @classmethod
    def _is_an_interval(cls, value: Any, parse: ValidatorFunctionWrapHandler) -> Any:
        allowed = "must be [low,high] with low < high, where null leaves an end open"
        try:
            low, high = parse(value) or (None, None)
        except ValueError:
            raise ValueError(allowed) from None
        if low is not None and high is not None and low >= high:
            raise ValueError(allowed)
        return None if low is None and high is None else (low, high)

    @property
    def control_ends(self) -> tuple[float, float]:
        """The bounds, with an infinity for an open end."""
        low, high = self.control_bounds or (None, None)
        return -torch.inf if low is None else low, torch.inf if high is None else high

    @property
    def control_range(self) -> float:
        return self.control_ends[1] - self.control_ends[0]

    @property
    def no_gain_note(self) -> str:
        return f"no gain showed on validation paths, so the policy is {self.benchmark_name}"

    def admissible(self, control: Tensor) -> Tensor:
        """The nearest control within the bounds."""
        return control.clamp(*self.control_bounds) if self.control_bounds else control


def allowed_only(wanted: Tensor, allowed: Tensor) -> Tensor:
    return allowed


class LeakyBounds:
    """A clip for descent, whose gradient does not vanish beyond the bounds.

    The true gradient is zero there, so a policy that has left the bounds would never come back.
    This one keeps the cost's slope at the bound, and adds a spring that pulls towards the bound.
    The two balance beyond it only where the cost does press against it: Robinson's normal map,
    whose zeros are the optimal controls. The leak fades, so that descent ends on the true gradient.
    """

    def __init__(self, payoff: Steered, scale: Tensor, updates: int) -> None:
        """`scale` is a typical size of the control."""
        self._scale = scale.clamp(1e-30, payoff.control_range / 2)
        self._leak, self._fading = scale.new_full((), LEAK), LEAK / (LEAKY_SHARE * updates)

    def fade(self) -> None:
        """Once for each update."""
        self._leak.sub_(self._fading).relu_()

    def clip(self, wanted: Tensor, allowed: Tensor) -> Tensor:
        if allowed is wanted:
            return wanted
        excess = (wanted - allowed).detach() / self._scale

        def leaking(slope: Tensor) -> Tensor:
            spring = slope.square().mean().sqrt() * excess
            return (excess != 0) * self._leak * (slope + spring)

        # The difference is zero. It only passes the gradient on.
        through = wanted - wanted.detach()
        through.register_hook(leaking)
        return allowed + through


def best_size(costs: Callable[[Tensor], Tensor]) -> float:
    """The positive size with the lowest cost, to about 10%: a coarse scan, then a fine one."""
    best = 1.0
    for decades, points in ((12.0, 25), (1.0, 21)):
        sizes = best * torch.logspace(-decades, decades, points, dtype=torch.float64)
        best = float(sizes[int(costs(sizes).argmin())])
    return best
