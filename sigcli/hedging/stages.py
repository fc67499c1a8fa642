"""Trading in one asset as a problem with one state: the position, which a trade changes."""

import torch
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.hedging.market import Market
from sigcli.hedging.policies import BandPolicy
from sigcli.solving.duality.hindsight import Followed
from sigcli.solving.duality.one_state import OneState, Stage


class Positions(OneState):
    """The context is each step's gain and fee for one unit, what the claim pays, and the least and
    the greatest position."""

    def __init__(self, market: Market, policy: BandPolicy, aversion: float) -> None:
        low, high = policy.payoff.control_ends
        self.market, self.policy, self.limits = market, policy, (low, high)
        # The first trade is from no position, which may lie outside the bounds.
        farthest = max(high, 0) - min(low, 0)
        self.trust = 1.0 if aversion else None
        super().__init__(1, (-farthest, farthest), 0, aversion)

    def follow(self, batch: Batch) -> Followed:
        moves, fees, owed = self.market.ledger(batch.channels)
        strategy, delta = self.policy.act(batch.channels)
        held = torch.nn.functional.pad(strategy.position[:, 0].double(), (0, 0, 1, 0))
        edges = zip((strategy.low, strategy.high), self.limits, strict=True)
        ends = (edge[:, 0].double() + (self.trust or 1) * (end - edge[:, 0]) for edge, end in edges)
        context = torch.stack([moves[:, 0], fees[:, 0], owed.expand_as(held[1:]), *ends])
        known = torch.cat(
            [delta, strategy.low + strategy.high, self.policy.alive(batch.channels)], 1
        )
        terms = moves if self.market.is_fair else moves[:, :0]
        return Followed(known, terms, (held, held.diff(dim=0)[None], context))

    def stage(self, context: Tensor, states: Tensor, controls: Tensor) -> Stage:
        held = states + controls[0]
        return Stage(context[1] * controls[0].abs(), held, held * -context[0], held)

    def terminal(self, context: Tensor, states: Tensor) -> Tensor:
        return context[2]

    def allowed(self, context: Tensor, states: Tensor, controls: Tensor) -> Tensor:
        return (states + controls).clamp(context[3], context[4]) - states

    def typical_control(self, controls: Tensor) -> tuple[Tensor, Tensor]:
        room = self.limits[1] - self.limits[0]
        return controls.new_zeros(1), controls.std().clamp(min=room / 50)[None]
