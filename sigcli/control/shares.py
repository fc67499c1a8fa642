"""The inner problem of a portfolio. The best shares do not depend on the wealth, so it has no state.

The quantities are the cost to come, as minus the logarithm of the sure wealth that is as good, and
its derivatives in the shares. The penalty is linear in the shares, so each step's problem is convex.
"""

import torch
from torch import Tensor

from sigcli.control.policies import Policy
from sigcli.control.portfolio import RUIN, Portfolio
from sigcli.core.batch import Batch
from sigcli.solving.approximators.training import Sample
from sigcli.solving.carry import is_fair
from sigcli.solving.duality.hindsight import Followed, Forecast, Hindsight

BISECTIONS = 16


class Shares(Hindsight):
    """Its course is the (assets, steps, paths) returns over cash and shares, and the final value."""

    updates = 1200

    def __init__(self, payoff: Portfolio, policy: Policy) -> None:
        self.payoff, self.policy, self.aversion = payoff, policy, payoff.risk_aversion - 1
        assets, (low, high) = policy.dynamics.controls, payoff.control_ends
        self.size, self.footprint = 1 + assets, 16 * (1 + assets)
        spare = high - assets * low - (high - low) * torch.arange(assets, dtype=torch.float64)
        self._fills = spare.clamp(max=high - low)[spare > 0, None]
        """What the best asset may get above its least share, and then the next best, and so on."""

    def follow(self, batch: Batch) -> Followed:
        dynamics = self.policy.dynamics
        start, moves = dynamics.drive(batch.channels)
        states, shares, _ = self.policy.steer(self.policy.inputs(batch.channels), start, moves)
        growth = moves[: len(shares)].transpose(0, 1)
        fair = (growth - self.payoff.premiums(growth) * dynamics.grid.dt).expm1()
        final = dynamics.terminal_cost(states[:, 0], moves[:, -1])
        course = growth.expm1().transpose(0, 1), shares, final
        return Followed(
            shares.transpose(0, 1), fair if is_fair(dynamics.model) else fair[:, :0], course
        )

    def prepare(self, course: Sample) -> None:
        pass

    def misses(self, course: Sample, forecast: Forecast) -> Tensor:
        (returns, shares, _), (means, surprises) = course, forecast
        unit, growth = self.unit(means[0]), _growth(returns, shares)
        values = self._of_policy(course, unit * surprises[0])[:-1] + unit * surprises[0]
        slopes = -(self.aversion * values / unit if self.aversion else 1) / growth * returns
        level = self.missed(values, means[0], surprises[0])
        return torch.cat([level[None], slopes - means[1:] - surprises[1:]])

    def values(self, course: Sample, forecast: Forecast) -> tuple[Tensor, Tensor]:
        returns, shares, least = course
        charges = forecast.surprises * self.unit(forecast.means[0])
        fixed = charges[0] - (charges[1:] * shares).sum(0)
        for step in reversed(range(returns.shape[1])):
            least = self._least(least, returns[:, step], charges[1:, step]) - fixed[step]
        return self._of_policy(course, charges[0])[0], least

    def _grown(self, value: Tensor, growth: Tensor) -> Tensor:
        return value * growth**-self.aversion if self.aversion else value - growth.log()

    def _of_policy(self, course: Sample, charges: Tensor) -> Tensor:
        """(steps + 1, paths): the penalised value from each step on, for a wealth of 1 there."""
        logs, final = (
            torch.nn.functional.pad(_growth(*course[:2]).log().cumsum(0), (0, 0, 1, 0)),
            course[2],
        )
        wealth = logs.exp()
        weights = wealth**-self.aversion
        later = torch.nn.functional.pad(
            (weights[:-1] * charges).flip(0).cumsum(0).flip(0), (0, 0, 0, 1)
        )
        return self._grown(final, wealth[-1] / wealth) - later / weights

    def _cheapest(self, prices: Tensor, returns: Tensor) -> tuple[Tensor, Tensor]:
        """The least price of any shares, and their growth."""
        low = self.payoff.control_ends[0]
        best, assets = prices.topk(len(self._fills), 0, largest=False)
        amounts = self._fills * (best < 0)
        gains = low * returns.sum(0) + (amounts * returns.gather(0, assets)).sum(0)
        return low * prices.sum(0) + (amounts * best).sum(0), 1 + gains

    def _least(self, value: Tensor, returns: Tensor, charges: Tensor) -> Tensor:
        """The value lies above its tangent at any growth, and a tangent is linear in the shares.
        The highest such bound is at the growth that its own cheapest shares have."""
        low, high = (self._cheapest(sign * returns, returns)[1].clamp(min=RUIN) for sign in (1, -1))
        # This holds also where a poor penalty has left a value whose sign makes it concave.
        least = self._grown(value, low).minimum(self._grown(value, high))
        least = least + self._cheapest(-charges, returns)[0]
        weight = self.aversion * value if self.aversion else torch.ones_like(value)
        for _ in range(BISECTIONS):
            growth = (low + high) / 2
            slope = -weight * growth ** (-self.aversion - 1)
            price, reached = self._cheapest(slope * returns - charges, returns)
            tangent = self._grown(value, growth) + slope * (1 - growth) + price
            least = least.maximum(tangent).where(weight > 0, least)
            low, high = growth.where(reached > growth, low), high.where(reached > growth, growth)
        return least


def _growth(returns: Tensor, shares: Tensor) -> Tensor:
    return (1 + (returns * shares).sum(0)).clamp_(min=RUIN)
