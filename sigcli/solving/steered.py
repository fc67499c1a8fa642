"""What the problems of control and of hedging share: a control, its bounds and a benchmark."""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from pydantic import ValidatorFunctionWrapHandler, field_validator
from torch import Tensor

from sigcli.core.settings import Real
from sigcli.solving.payoff import Payoff

Bounds = tuple[Real | None, Real | None] | None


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
    def control_range(self) -> float:
        """The distance between the bounds, which is infinite if an end is open."""
        low, high = self.control_bounds or (None, None)
        return torch.inf if low is None or high is None else high - low

    @property
    def no_gain_note(self) -> str:
        return f"no gain showed on validation paths, so the policy is {self.benchmark_name}"

    def admissible(self, control: Tensor) -> Tensor:
        return control.clamp(*self.control_bounds) if self.control_bounds else control


def best_size(costs: Callable[[Tensor], Tensor]) -> float:
    """The positive size with the lowest cost, to about 10%: a coarse scan, then a fine one."""
    best = 1.0
    for decades, points in ((12.0, 25), (1.0, 21)):
        sizes = best * torch.logspace(-decades, decades, points, dtype=torch.float64)
        best = float(sizes[int(costs(sizes).argmin())])
    return best
