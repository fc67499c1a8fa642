"""A control problem of your own: steady an oscillator that the driver shakes."""

import torch
from torch import Tensor

from sigcli import ControlProblem


class Damping(ControlProblem):
    """The state is (position, velocity), and the control is a force."""

    linear_quadratic = True  # which allows the direct solve and gives the exact optimum

    stiffness: float = 4.0
    force_cost: float = 0.05

    def initial_state(self, driver: Tensor) -> Tensor:
        return torch.stack([torch.ones_like(driver[0]), torch.zeros_like(driver[0])])

    def drift(self, state: Tensor, control: Tensor) -> Tensor:
        position, velocity = state
        return torch.stack([velocity, control[0] - self.stiffness * position])

    def diffusion(self, state: Tensor, move: Tensor) -> Tensor:
        return torch.stack([torch.zeros_like(move[0]), move[0]])

    def running_cost(self, time: Tensor, state: Tensor, control: Tensor) -> Tensor:
        return state[0] ** 2 + self.force_cost * control[0] ** 2
