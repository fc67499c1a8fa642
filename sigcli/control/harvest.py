"""A problem with a nonlinear drift and noise that depends on the state."""

import torch
from torch import Tensor

from sigcli.control.problem import ControlProblem
from sigcli.core.settings import NonNegative, Positive
from sigcli.solving.steered import Bounds


class Harvest(ControlProblem):
    """Harvest a population with effort U: dY = Y (growth · (1 − Y) − U) dt + noise · Y Σ dXⁱ.

    Y is in units of the carrying capacity. The cost is ∫ effort_cost · U² − U Y dt, less
    stock_value · Y_T.
    """

    trusted = thread_safe = True

    control_bounds: Bounds = (0.0, 2.0)
    """The effort stays in [low, high]. None leaves an end open."""
    y0: Positive = 0.5
    """The population at the start, in units of the carrying capacity."""
    growth: NonNegative = 2.0
    """The growth rate of a small population."""
    noise: NonNegative = 0.3
    """The population's relative response to the driver."""
    effort_cost: Positive = 0.2
    """The cost of the squared effort."""
    stock_value: NonNegative = 0.5
    """What a unit that is left at the horizon is worth."""

    def initial_state(self, driver: Tensor) -> Tensor:
        return torch.full_like(driver[:1], self.y0)

    def drift(self, state: Tensor, control: Tensor) -> Tensor:
        return state * (self.growth * (1 - state) - control)

    def diffusion(self, state: Tensor, move: Tensor) -> Tensor:
        return self.noise * state * move.sum(0)

    def running_cost(self, time: Tensor, state: Tensor, control: Tensor) -> Tensor:
        return control[0] * (self.effort_cost * control[0] - state[0])

    def terminal_cost(self, state: Tensor) -> Tensor:
        return -self.stock_value * state[0]
