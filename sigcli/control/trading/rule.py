"""A trading policy as a rule: scored, applied and shown."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from sigcli.control import evaluation
from sigcli.control.display import risk_quantities
from sigcli.control.trading.display import losses_panel, position_panel
from sigcli.control.trading.market import Market
from sigcli.control.trading.policies import BandPolicy
from sigcli.control.trading.problems import Trading
from sigcli.core.batch import Batch
from sigcli.core.errors import InputError
from sigcli.core.figures import Figures, learning_figure
from sigcli.core.linalg import inverse_root
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
from sigcli.solving.approximators.training import LearningCurve
from sigcli.solving.rule import Answers, References, Rule
from sigcli.solving.scoring import Evaluation, Samples, joined, score
from sigcli.solving.setup import Setup

PATHS_FOR_VARIATES = 2048
"""From so many paths on, fitting two coefficients on the same paths costs no visible bias."""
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


def risks(market: Market, samples: Samples) -> Samples:
    """Each path's part in each estimate. In a fair market, the gains are control variates."""
    assert market.setup.objective
    found = evaluation.risks(market.setup.objective, samples)
    if not market.is_fair or len(samples["cost"]) < PATHS_FOR_VARIATES:
        return found
    gains = torch.stack([samples["gains"], samples["benchmark_gains"]])
    values, centred = torch.stack(list(found.values())), gains - gains.mean(1, keepdim=True)
    root = inverse_root(centred @ centred.T, 1e-9)
    return dict(zip(found, values - values @ centred.T @ root @ root.T @ gains, strict=True))


class TradingRule(Rule[Trading, BandPolicy]):
    acts_at_horizon = False

    def __init__(self, setup: Setup[Trading], policy: BandPolicy) -> None:
        super().__init__(setup, policy, policy.features)

    def evaluate(self, progress: Progress) -> Evaluation:
        market, policy, name = Market(self.setup), self.module, self.setup.payoff.benchmark_name
        found = score(
            self.setup,
            partial(measure, market, policy),
            policy.footprint,
            progress,
            risk_quantities(name),
            pool=partial(risks, market),
        )
        if policy.scale:
            return found
        note = f"no gain showed on validation paths, so the policy is {name}"
        return replace(found, notes=[*found.notes, note])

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

    def check_serves(self, setup: Setup[Trading]) -> None:
        if setup.model.underlyings != self.module.assets:
            raise InputError(
                f"model={setup.model.label()}: has {setup.model.underlyings} assets, and the "
                f"stored rule trades {self.module.assets}"
            )
