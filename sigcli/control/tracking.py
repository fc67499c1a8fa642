"""Case study 1 of "Stochastic Control with Signatures"."""

import torch
from torch import Tensor

from sigcli.control.problem import ControlProblem
from sigcli.core.settings import Positive, Real


class Tracking(ControlProblem):
    """Follow the driver at a cost in speed: dY = U dt − dX, with cost ½ ∫ |Y|² + κ |U|² dt."""

    trusted = thread_safe = True
    linear_quadratic = convex = True
    default_steps = 1000

    control_penalty: Positive = 0.1
    """The cost of the squared speed: the paper's κ."""
    y0: Real = 0.0
    """The tracking error at the start."""

    def controls(self, drivers: int) -> int:
        return drivers

    def initial_state(self, driver: Tensor) -> Tensor:
        return torch.full_like(driver, self.y0)

    def drift(self, state: Tensor, control: Tensor) -> Tensor:
        return control

    def diffusion(self, state: Tensor, move: Tensor) -> Tensor:
        return -move

    def running_cost(self, time: Tensor, state: Tensor, control: Tensor) -> Tensor:
        return (state * state + self.control_penalty * control * control).sum(0) / 2
