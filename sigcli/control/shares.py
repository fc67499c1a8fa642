"""The inner problem of a portfolio. The best shares do not depend on wealth, so it has no state.

The quantities are the cost to come, as minus the logarithm of the sure wealth that is as good, and
its derivatives in the shares. The penalty is linear in the shares, so each step is convex.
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
    """Its course is the (assets, steps, paths) excess returns and shares, and the final value."""

    updates = 1200

    def __init__(self, payoff: Portfolio, policy: Policy) -> None:
        self.payoff, self.policy, self.aversion = payoff, policy, payoff.risk_aversion - 1
        assets, (low, high) = policy.dynamics.controls, payoff.control_ends
        self.trust = 1.0 if self.aversion > 0 else None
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
        (returns, shares, final), (means, surprises) = course, forecast
        growth, level = _growth(returns, shares), surprises[0]
        if self.aversion:
            # The errors of costs add up over the steps, where those of values would multiply.
            level = (self.aversion * level).clamp(min=-0.5).log1p() / self.aversion
            final = (self.aversion * final).log() / self.aversion
        missed = final - (growth.log() + level).flip(0).cumsum(0).flip(0) - means[0]
        slopes = -self.unit(missed + level) / growth * returns
        return torch.cat([missed[None], slopes - means[1:] - surprises[1:]])

    def values(self, course: Sample, forecast: Forecast) -> tuple[Tensor, Tensor]:
        returns, shares, ours = course
        least, growth = ours, _growth(returns, shares)
        charges = forecast.surprises * self.unit(forecast.means[0])
        trust = self.trust or 1
        fixed = charges[0] - trust * (charges[1:] * shares).sum(0)
        bases = 1 + (1 - trust) * (returns * shares).sum(0)
        for step in reversed(range(returns.shape[1])):
            scaled = trust * returns[:, step], trust * charges[1:, step]
            least = self._least(least, bases[step], *scaled) - fixed[step]
            ours = self._grown(ours, growth[step]) - charges[0, step]
        return ours, least

    def _grown(self, value: Tensor, growth: Tensor) -> Tensor:
        return value * growth**-self.aversion if self.aversion else value - growth.log()

    def _cheapest(self, prices: Tensor, returns: Tensor) -> tuple[Tensor, Tensor]:
        """The least price of any shares, and their return."""
        low = self.payoff.control_ends[0]
        best, assets = prices.topk(len(self._fills), 0, largest=False)
        amounts = self._fills * (best < 0)
        gains = low * returns.sum(0) + (amounts * returns.gather(0, assets)).sum(0)
        return low * prices.sum(0) + (amounts * best).sum(0), gains

    def _least(self, value: Tensor, base: Tensor, returns: Tensor, charges: Tensor) -> Tensor:
        """The value lies above its tangent at any growth, and a tangent is linear in the shares.
        The highest such bound is at the growth that its own cheapest shares have."""
        ends = (base + self._cheapest(sign * returns, returns)[1] for sign in (1, -1))
        low, high = (end.clamp(min=RUIN) for end in ends)
        # This holds also where a poor penalty has left a value whose sign makes it concave.
        least = self._grown(value, low).minimum(self._grown(value, high))
        least = least + self._cheapest(-charges, returns)[0]
        weight = self.aversion * value if self.aversion else torch.ones_like(value)
        for _ in range(BISECTIONS):
            growth = (low + high) / 2
            slope = -weight * growth ** (-self.aversion - 1)
            price, gains = self._cheapest(slope * returns - charges, returns)
            tangent = self._grown(value, growth) + slope * (base - growth) + price
            least = least.maximum(tangent).where(weight > 0, least)
            is_above = base + gains > growth
            low, high = growth.where(is_above, low), high.where(is_above, growth)
        return least


def _growth(returns: Tensor, shares: Tensor) -> Tensor:
    return (1 + (returns * shares).sum(0)).clamp_(min=RUIN)
