"""A control problem with limits on its state, which reads the price."""

import torch
from torch import Tensor

from sigcli import ControlProblem, Now


class Tank(ControlProblem):
    """Buy gas into a tank, or sell from it, at the rate U. The state is the stock."""

    thread_safe = True
    default_steps = 48

    def initial_state(self, driver: Tensor) -> Tensor:
        return torch.zeros_like(driver)

    def drift(self, state: Tensor, control: Tensor) -> Tensor:
        return control

    def diffusion(self, state: Tensor, move: Tensor) -> Tensor:
        return torch.zeros_like(state)

    def running_cost(self, time: Tensor, state: Tensor, control: Tensor, now: Now) -> Tensor:
        return now.discount * now.price * control[0]
