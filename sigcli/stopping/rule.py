"""A stopping rule: scored, applied and shown."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.errors import InputError
from sigcli.core.figures import Figures, learning_figure
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
from sigcli.solving.approximators.training import LearningCurve
from sigcli.solving.rule import Answers, References, Rule
from sigcli.solving.sampler import Sampler
from sigcli.solving.scoring import Evaluation, missed_tolerance
from sigcli.stopping.answers import answers, decisions, outcomes
from sigcli.stopping.budget import priced_within_budget
from sigcli.stopping.chain import Chain
from sigcli.stopping.contracts.instrument import Instrument
from sigcli.stopping.display import QUANTITIES, chain_figure, exercise_figure
from sigcli.stopping.estimators import ESTIMATORS
from sigcli.stopping.estimators.advice import advice
from sigcli.stopping.estimators.checks import check, plausible_european
from sigcli.stopping.estimators.findings import Findings, Note
from sigcli.stopping.estimators.price import Price, Pricer
from sigcli.stopping.estimators.scenario import Scenario
from sigcli.stopping.layout import StoppingSetup, market_of
from sigcli.stopping.learners.encoder import step_noise
from sigcli.stopping.smile import chain_notes, chain_table

SHOWN_PATHS = 2048
SHOWN_POINTS = 20_000
BOUNDARY_PATHS = 16384


class StoppingRule(Rule[Instrument, Chain]):
    def __init__(self, setup: StoppingSetup, chain: Chain) -> None:
        super().__init__(setup, chain, chain.valuers[0].encoder.features)

    @property
    def training_sampler(self) -> Sampler:
        """Paths like these are within the rule's range in every strike's unit."""
        return replace(self.module.valuers[0].sampler, unit_spread=0.0)

    def evaluate(self, progress: Progress) -> Evaluation:
        prices = priced_within_budget([*map(Pricer, self._scenarios)], progress)
        found = [_findings(price, progress) for price in prices]
        price, own = prices[len(prices) // 2], found[len(found) // 2]
        evaluation = Evaluation(
            own.estimates,
            own.quantities,
            price.paths,
            dict(zip(("low", "high"), price.interval(), strict=True))
            if self.module.hedged
            else None,
            [*map(str, own.notes)],
            plausible=plausible_european(price),
        )
        if not (strikes := self.setup.payoff.strikes):
            return evaluation
        table, notes = chain_table(strikes, prices, found), [*chain_notes(strikes, found)]
        figures = {"chain": chain_figure(table)}
        return replace(evaluation, notes=notes, tables={"chain": table}, figures=figures)

    def apply(self, channels: Tensor) -> Answers:
        found = [answers(scenario, channels) for scenario in self._scenarios]
        if not (strikes := self.setup.payoff.strikes):
            return found[0]
        columns, given = dict[str, NDArray[Any]](), list[str]()
        for strike, own in zip(strikes, found, strict=True):
            columns |= {f"{name}_{strike:.12g}": column for name, column in own.columns.items()}
            given += [f"{name}_{strike:.12g}" for name in own.given]
        return found[0]._replace(columns=columns, given=tuple(given))

    def outcomes(self, batch: Batch) -> dict[str, Tensor]:
        return self._by_strike([outcomes(scenario, batch) for scenario in self._scenarios])

    def boundary(self) -> dict[str, NDArray[Any]]:
        """On each date, the range of the payoff's level over the paths on which the rule would
        exercise. A put's boundary is the high end, and a call's the low end."""
        ends = []
        for scenario in self._scenarios:
            level, stops = _exercises(scenario, self.training_sampler, Stream.PILOT, BOUNDARY_PATHS)
            masked = np.ma.masked_array(level, ~stops)
            ends.append({"low": masked.min(1).filled(np.nan), "high": masked.max(1).filled(np.nan)})
        return {"time": self._dates} | self._by_strike(ends)

    def figures(self, curve: LearningCurve, references: References) -> Figures:
        label = ("gap", 1) if self.module.hedged else ("lower bound", -1)
        if self.setup.payoff.strikes:
            return learning_figure(curve, *label)
        (scenario,), paths = self._scenarios, min(SHOWN_PATHS, self.setup.paths.count(Stream.TEST))
        level, stop = _exercises(scenario, self.setup.sampler, Stream.TEST, paths)
        # One past the last date stands for "never".
        first = np.where(stop.any(0), stop.argmax(0), len(stop))
        exercised = np.bincount(first, minlength=len(stop) + 1) / paths
        shown, name = slice(max(SHOWN_POINTS // len(stop), 1)), self.setup.payoff.level_name
        panels = exercise_figure(name, self._dates, level[:, shown], stop[:, shown], exercised)
        if scenario.valuer.machine.own_states > 1:
            panels = [
                replace(p, title=f"First right: {p.title[0].lower()}{p.title[1:]}") for p in panels
            ]
        return {"exercise": panels} | learning_figure(curve, *label)

    def check_serves(self, setup: StoppingSetup) -> None:
        fitted, counts = self.setup.layout, (0, 0)
        if self.module.hedged:
            noise = step_noise(
                self.setup, setup.model, setup.sampler.example(), self.module.martingale
            )
            counts = noise[0].shape[1], noise[1].shape[1]
        if (fitted.terms, fitted.normals) != counts or (
            self.module.hedged
            and fitted.nets_shares
            and not getattr(setup.model, "risk_neutral", False)
        ):
            raise InputError(
                f"model={setup.model.label()}: has other innovations than the stored martingale "
                "was fitted on; a rule from solver=primal can be scored on it"
            )

    def under(self, setup: StoppingSetup) -> Self:
        rule = super().under(setup)
        for valuer in rule.module.valuers:
            valuer.nearby.clear()
            valuer.encoder.features.signature = setup.signature
        return rule

    @property
    def _scenarios(self) -> list[Scenario]:
        return self.module.scenarios(self.setup)

    @property
    def _dates(self) -> NDArray[Any]:
        return self.setup.payoff.schedule(self.setup.grid).on_dates(self.setup.grid.times()).numpy()

    def _by_strike(self, found: list[dict[str, Any]]) -> dict[str, Any]:
        if not (strikes := self.setup.payoff.strikes):
            return found[0]
        pairs = zip(strikes, found, strict=True)
        return {
            f"{name}_{strike:.12g}": column for strike, own in pairs for name, column in own.items()
        }


def _findings(price: Price, progress: Progress) -> Findings:
    check(price)
    found = Findings(price.estimates, QUANTITIES)
    if price.scenario.valuer.hedged:
        for estimator in ESTIMATORS:
            found |= estimator(price, progress)
    if bias := price.grid_bias:
        found |= Findings({"grid_bias": bias})
    missed = missed_tolerance(price.scenario.setup, price.paths, price.error)
    return found | Findings(
        notes=[Note(text, topic="tolerance") for text in missed] + advice(price)
    )


def _exercises(
    scenario: Scenario, sampler: Sampler, stream: Stream, paths: int
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The payoff's level on each date of some paths, and whether the rule would exercise if it had
    all its rights left."""
    setup, contract = scenario.setup, scenario.setup.payoff

    def measure(batch: Batch) -> tuple[NDArray[Any], NDArray[Any]]:
        on_dates = contract.schedule(setup.grid).on_dates(market_of(setup, batch.channels).prices)
        valuation = scenario.valuation(Batch(batch.channels))
        return contract.level(on_dates).cpu().numpy(), decisions(
            scenario, valuation, True
        ).exercises

    levels, stops = zip(
        *sampler.mapped(measure, stream, scenario.valuer.footprint, range(paths)), strict=True
    )
    return np.hstack(levels), np.hstack(stops)
