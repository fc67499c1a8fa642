"""Control problems as users write them, on the public interface alone."""

from typing import Any

import torch
from torch import Tensor

from sigcli import ControlProblem


class Particle(ControlProblem):
    """One state, with wells in its drift and its cost, and a prize for ending on the right."""

    calculus = "ito"

    y0: float = 0.0
    pull: float = 0.0
    wells: float = 0.0
    kink: float = 0.0
    prize: float = 0.0
    effort: float = 0.0
    fee: float = 0.0
    fixed: float = 0.0
    state_noise: float = 0.0
    second_lever: float = 0.0
    """How hard a second control pushes, if there is one."""

    def controls(self, drivers: int) -> int:
        return 2 if self.second_lever else 1

    def initial_state(self, driver: Tensor) -> Tensor:
        return torch.full_like(driver, self.y0)

    def drift(self, state: Tensor, control: Tensor) -> Tensor:
        push = control[0] + self.second_lever * control[-1]
        return self.pull * (1.5 * (2 * state).tanh() - state) + push

    def diffusion(self, state: Tensor, move: Tensor) -> Tensor:
        return (1 + self.state_noise * state.tanh()) * move

    def running_cost(self, time: Tensor, state: Tensor, control: Tensor) -> Tensor:
        y = state[0]
        paid = self.effort * control**2 + self.fee * control.abs() + self.fixed * (control != 0)
        wells = self.wells * (y**2 - 1) ** 2 / (1 + y**2) ** 1.5
        return paid.sum(0) + wells + self.kink * (y - 0.5).abs()

    def terminal_cost(self, state: Tensor) -> Tensor:
        return -self.prize * torch.sigmoid(4 * state[0])


class ShakenParticle(Particle):
    """A push changes its noise too."""

    control_noise: float = 0.0

    def controlled_diffusion(self, state: Tensor, control: Tensor, move: Tensor) -> Tensor:
        return self.diffusion(state, move) + self.control_noise * control * move


class Stores(ControlProblem):
    """Each control is the rate at which one store buys at the model's price."""

    capacities: tuple[int, ...] = (1,)
    stock: int = 0
    spread: float = 0.0
    friction: float = 0.0
    salvage: float = 0.0
    ends_empty: bool = False

    def controls(self, drivers: int) -> int:
        return len(self.capacities)

    def state_limits(self, time: Tensor, horizon: float) -> Any:
        if not self.ends_empty:
            return self.state_bounds
        sellable = -self.control_bounds[0] * (horizon - time)
        return [(0, sellable.clamp(max=capacity)) for capacity in self.capacities]

    def initial_state(self, driver: Tensor) -> Tensor:
        return torch.cat([torch.full_like(driver, self.stock)] * len(self.capacities))

    def drift(self, state: Tensor, control: Tensor) -> Tensor:
        return control

    def diffusion(self, state: Tensor, move: Tensor) -> Tensor:
        return 0 * state

    def running_cost(self, time: Tensor, state: Tensor, control: Tensor, now: Any) -> Tensor:
        paid = now.price * control + self.spread * control.abs() + self.friction * control**2
        return now.discount * paid.sum(0)

    def terminal_cost(self, state: Tensor, now: Any) -> Tensor:
        return -now.discount * self.salvage * now.price * state.sum(0)


class ConvexStores(Stores):
    convex = True


class Liquidation(ControlProblem):
    """Sell one unit at a price with a trend. The state is the inventory and a fading discount."""

    convex = True

    impact: float = 0.02
    push: float = 0.02
    resilience: float = 2.0
    trend: float = 0.0
    leftover: float = 0.1

    def initial_state(self, driver: Tensor) -> Tensor:
        return torch.cat([1 + 0 * driver, 0 * driver])

    def drift(self, state: Tensor, control: Tensor) -> Tensor:
        return torch.stack([-control[0], self.push * control[0] - self.resilience * state[1]])

    def diffusion(self, state: Tensor, move: Tensor) -> Tensor:
        return 0 * state

    def running_cost(self, time: Tensor, state: Tensor, control: Tensor, now: Any) -> Tensor:
        return (state[1] + self.impact * control[0] - now.x - self.trend * time) * control[0]

    def terminal_cost(self, state: Tensor, now: Any) -> Tensor:
        return state[0] * (self.leftover * state[0] - now.x - self.trend * now.time)
