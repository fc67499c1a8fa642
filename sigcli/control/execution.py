"""Case study 2 of "Stochastic Control with Signatures"."""

import torch
from torch import Tensor

from sigcli.control.problem import ControlProblem
from sigcli.core.errors import InputError
from sigcli.core.grid import Grid
from sigcli.core.settings import Positive, Real
from sigcli.core.source import Source


class Execution(ControlProblem):
    """Sell an inventory Q at the rate U and the price X. The cost is minus the proceeds,
    ∫ X U − impact · U² dt + Q_T X_T − terminal_penalty · Q_T²."""

    trusted = thread_safe = True
    linear_quadratic = convex = True
    benchmark_name = "TWAP"

    impact: Positive = 0.001
    """The price's temporary drop for each unit of the rate of selling: the paper's κ."""
    terminal_penalty: Positive = 0.1
    """The cost of the squared inventory that is left at the horizon: the paper's κ_T."""
    inventory: Real = 1.0
    """The amount to sell. A negative one is an order to buy, at rates that are negative too."""

    def initial_state(self, driver: Tensor) -> Tensor:
        return torch.cat([torch.full_like(driver, self.inventory), driver])

    def drift(self, state: Tensor, control: Tensor) -> Tensor:
        return torch.cat([-control, torch.zeros_like(control)])

    def diffusion(self, state: Tensor, move: Tensor) -> Tensor:
        return torch.cat([torch.zeros_like(move), move])

    def running_cost(self, time: Tensor, state: Tensor, control: Tensor) -> Tensor:
        price, rate = state[1], control[0]
        return rate * (self.impact * rate - price)

    def terminal_cost(self, state: Tensor) -> Tensor:
        inventory, price = state.unbind()
        return inventory * (self.terminal_penalty * inventory - price)

    def benchmark(self, horizon: float) -> float:
        """TWAP: the best constant rate when the price has no drift."""
        penalty = self.terminal_penalty
        return self.inventory * penalty / (self.impact + horizon * penalty)

    def check(self, model: Source, grid: Grid) -> None:
        self.require_one_underlying(model)
        low, high = self.control_bounds or (None, None)
        limit = high if self.inventory > 0 else low
        if self.inventory and limit is not None and limit * self.inventory <= 0:
            order, bounds = ("sell", "[0,null]") if self.inventory > 0 else ("buy", "[null,0]")
            raise InputError(
                f"payoff.control_bounds: allow none of the order to {order}, since the control is "
                f"the rate of selling; to only {order}, use 'payoff.control_bounds={bounds}'"
            )
