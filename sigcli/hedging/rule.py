"""A trading policy as a rule: scored, applied and shown."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.errors import InputError
from sigcli.core.figures import Figures, learning_figure
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
from sigcli.hedging.display import losses_panel, position_panel
from sigcli.hedging.layout import HedgingSetup
from sigcli.hedging.market import Market
from sigcli.hedging.policies import BandPolicy, NetworkPolicy
from sigcli.hedging.problems import Trading
from sigcli.hedging.stages import Positions
from sigcli.models.base import TradedModel
from sigcli.solving.approximators.training import LearningCurve
from sigcli.solving.comparison import is_convincing, validated_gain
from sigcli.solving.duality.hindsight import Hindsight
from sigcli.solving.duality.rule import BoundedRule
from sigcli.solving.risks import risks, score_risks
from sigcli.solving.rule import Answers, References
from sigcli.solving.scoring import Evaluation, Samples, joined
from sigcli.solving.variates import ControlVariates

PATHS_FOR_VARIATES = 2048
"""From this many paths on, fitting two coefficients on the same paths costs no visible bias."""
SHOWN_LOSSES = 2**14


def measure(market: Market, policy: BandPolicy, batch: Batch) -> Samples:
    ledger, (strategy, delta) = market.ledger(batch.channels), policy.act(batch.channels)
    found = {"payoff": ledger.owed}
    for prefix, positions in (("", strategy.position), ("benchmark_", delta)):
        found[f"{prefix}gains"] = ledger.gains(positions)
        found[f"{prefix}trading_costs"] = ledger.costs(positions)
    return {
        "cost": ledger.owed - found["gains"] + found["trading_costs"],
        "benchmark": ledger.owed - found["benchmark_gains"] + found["benchmark_trading_costs"],
    } | found


def contributions(market: Market, samples: Samples) -> Samples:
    """Each path's part in each estimate. In a fair market, the gains are control variates."""
    assert market.setup.objective
    found = risks(market.setup.objective, samples)
    if not market.is_fair or len(samples["cost"]) < PATHS_FOR_VARIATES:
        return found
    gains = torch.stack([samples["gains"], samples["benchmark_gains"]])
    return ControlVariates(gains, found).subtracted(gains, found)


class HedgingRule(BoundedRule[Trading, BandPolicy]):
    def __init__(self, setup: HedgingSetup, policy: BandPolicy) -> None:
        super().__init__(setup, policy, policy.features)

    def beats_benchmark(self) -> bool:
        setup, policy, market = self.setup, self.module, Market(self.setup)
        gain = validated_gain(
            setup,
            partial(measure, market, policy),
            policy.footprint,
            most_paths=setup.paths.count(Stream.TEST) // 8,
            gains=lambda samples: contributions(market, samples)["risk_reduction"],
        )
        return is_convincing(gain, setup)

    def evaluate(self, progress: Progress) -> Evaluation:
        setup, policy, market = self.setup, self.module, Market(self.setup)
        measured, pool = partial(measure, market, policy), partial(contributions, market)
        found = self.bounded(
            score_risks(setup, measured, policy.footprint, progress, pool), progress
        )
        if policy.scale:
            return found
        return replace(found, notes=[*found.notes, setup.payoff.no_gain_note])

    def hindsight(self, aversion: float) -> Hindsight | str:
        if self.module.assets > 1:
            return "it trades several assets"
        if self.setup.payoff.control_range == torch.inf:
            return "the position has an open range; set both ends of payoff.control_bounds"
        return Positions(Market(self.setup), self.module, aversion)

    def remedies(self) -> list[str]:
        if self.features.model != self.setup.model:
            return ["fit a policy on this model"]
        is_deep = isinstance(self.module, NetworkPolicy)
        return ["raise approximator.updates" if is_deep else "use approximator=mlp"]

    def apply(self, channels: Tensor) -> Answers:
        (strategy, delta), columns = self.module.act(channels), {}
        series = {"position": strategy.position}
        series |= {"low": strategy.low, "high": strategy.high} if self.module.has_band else {}
        series |= {"delta": delta} if self.setup.claim else {}
        for name, values in series.items():
            padded = torch.nn.functional.pad(values.transpose(0, 1), (0, 0, 0, 1), value=torch.nan)
            for number, asset in enumerate(padded.numpy(), start=1):
                columns[name if len(padded) == 1 else f"{name}_{number}"] = asset
        steps = list(range(0, len(channels), self.features.every))
        # Without costs, a position owes nothing to the one before.
        return Answers(steps, columns, cumulative=self.module.has_band)

    def outcomes(self, batch: Batch) -> dict[str, Tensor]:
        return measure(Market(self.setup), self.module, batch)

    def figures(self, curve: LearningCurve, references: References) -> Figures:
        setup, name = self.setup, self.setup.payoff.benchmark_name
        paths = range(min(SHOWN_LOSSES, setup.paths.count(Stream.TEST)))
        batches = list(setup.sampler.batches(Stream.TEST, self.module.footprint, paths))
        outcomes = joined([self.outcomes(batch) for batch in batches])
        strategy, delta = self.module.act(batches[0].channels[..., :1])
        first = (values[:, 0, 0].cpu().numpy() for values in (*strategy, delta))
        panels = [
            losses_panel(outcomes["cost"].cpu().numpy(), outcomes["benchmark"].cpu().numpy(), name),
            position_panel(setup.grid.times().numpy(), *first),
        ]
        return {"positions": panels} | learning_figure(curve, "risk")

    def check_serves(self, setup: HedgingSetup) -> None:
        if setup.model.underlyings != self.module.assets:
            raise InputError(
                f"model={setup.model.label()}: has {setup.model.underlyings} assets, and the "
                f"stored rule trades {self.module.assets}"
            )
        if Market(self.setup).pays_dividends and not isinstance(setup.model, TradedModel):
            raise InputError(
                f"model={setup.model.label()}: has no dividends, which the stored rule's shares "
                "earn; score it on a model, or fit a rule on prices that include the dividends"
            )
