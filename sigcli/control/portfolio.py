"""Merton's problem."""

import math
from typing import TYPE_CHECKING, Annotated

import torch
from torch import Tensor

from sigcli.control.now import Now
from sigcli.control.problem import ControlProblem, ControlSetup
from sigcli.core.curve import checked
from sigcli.core.errors import InputError
from sigcli.core.grid import Grid
from sigcli.core.linalg import running_sum
from sigcli.core.settings import Rate, within
from sigcli.core.source import Source
from sigcli.core.traits import behaves_as
from sigcli.solving.carry import Carry, refuse_random_rates
from sigcli.solving.steered import Bounds

if TYPE_CHECKING:
    from sigcli.control.policies import Policy
    from sigcli.solving.duality.hindsight import Hindsight

Premiums = Annotated[
    Rate | tuple[Rate, ...],
    checked("must be in [-1, 1] (6% is 0.06), or a list with one for each asset", timed=False),
]
RUIN = 1e-6
"""A step that would lose all the wealth leaves this share, so that the cost stays finite."""


class Portfolio(ControlProblem):
    """Invest a wealth of 1 for the greatest expected utility of the final wealth W.

    The control is the share of wealth in each asset, held over a step, and the rest earns the
    model's rate. The cost is −W^(1−γ) / (1−γ), or −log W at γ = 1. The state is the logarithm of
    the discounted wealth.
    """

    trusted = thread_safe = memoryless = True
    takes = ()
    calculus = "ito"
    default_steps = 50

    control_bounds: Bounds = (0.0, 1.0)
    """Each share stays in [low, high], and their sum is at most `high`."""
    risk_aversion: Annotated[float, within("(0, 50]")] = 3.0
    """The relative risk aversion γ."""
    premium: Premiums = 0.06
    """What each asset earns a year beyond its return in the model, or a list with each asset's."""

    def controls(self, drivers: int) -> int:
        return drivers

    def driver(self, underlying: Tensor, model: Source, grid: Grid) -> Tensor:
        """The logarithm of each asset's worth over that of cash, with its dividends reinvested."""
        returns = (Carry(model, grid).excess_gains(underlying) / underlying[:-1]).nan_to_num_(
            0, 0, 0
        )
        return running_sum(returns.clamp_(min=RUIN - 1).log1p_() + self.premiums(returns) * grid.dt)

    def premiums(self, like: Tensor) -> Tensor:
        """(assets or 1, 1)"""
        return like.new_tensor(self.premium).view(-1, 1)

    def initial_state(self, driver: Tensor) -> Tensor:
        return torch.zeros_like(driver[:1])

    def drift(self, state: Tensor, control: Tensor) -> Tensor:
        return torch.zeros_like(state)

    def controlled_diffusion(self, state: Tensor, control: Tensor, move: Tensor) -> Tensor:
        return (control * move.expm1()).sum(0, keepdim=True).clamp(min=RUIN - 1).log1p()

    def running_cost(self, time: Tensor, state: Tensor, control: Tensor) -> Tensor:
        return torch.zeros_like(time)

    def terminal_cost(self, state: Tensor, now: Now) -> Tensor:  # type: ignore[override]
        growth, power = state[0] - now.discount.log(), 1 - self.risk_aversion
        return -torch.exp(power * growth) / power if power else -growth

    def certainty_equivalent(self, cost: Tensor) -> Tensor:
        power = 1 - self.risk_aversion
        return (-power * cost) ** (1 / power) if power else torch.exp(-cost)

    def admissible(self, control: Tensor) -> Tensor:
        """All shares fall by one amount, each at most to its bound, until their sum is allowed."""
        low, high = self.control_ends
        if control.ndim and len(control) > 1 and high < math.inf:
            kept = torch.ones_like(control).cumsum(0)
            excess = control.sort(0, descending=True).values.cumsum(0) - high
            if low > -math.inf:
                control = control - ((excess + (len(control) - kept) * low) / kept).amax(0).relu()
            else:
                control = control - excess[-1].relu() / len(control)
        return super().admissible(control)

    def doubts(self, states: Tensor) -> list[str]:
        low, high = self.control_ends
        if (low >= 0 and high <= 1) or states.diff(dim=1).min() > -math.log(2):
            return []
        return [
            "a step can lose over half the wealth, and borrowing can lose all of it, on paths too "
            "rare for the cost and its error to show; take more steps, or narrower bounds"
        ]

    def hindsight(self, setup: ControlSetup, policy: "Policy") -> "Hindsight | str | None":
        from sigcli.control.shares import Shares

        if not behaves_as(self, Portfolio):
            return None
        if self.control_range == math.inf:
            return "the shares have an open range; set both ends of payoff.control_bounds"
        return Shares(self, policy)

    def check(self, model: Source, grid: Grid) -> None:
        if not model.traded or getattr(model, "rebase", None) == "difference":
            raise InputError(
                f"payoff=portfolio: needs prices, which model={model.label()} lacks; try model=gbm"
            )
        refuse_random_rates(model)
        assets, (low, high) = model.underlyings, self.control_ends
        if isinstance(self.premium, tuple) and len(self.premium) != assets:
            raise InputError(f"payoff.premium: has {len(self.premium)} entries for {assets} assets")
        if assets * low > high:
            raise InputError(
                f"payoff.control_bounds: {assets} shares of at least {low:g} exceed {high:g}"
            )
        if self.state_bounds:
            raise InputError("payoff.state_bounds: no shares can keep a wealth within limits")
