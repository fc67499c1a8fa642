"""A stopping rule: scored, applied and shown."""

from dataclasses import replace
from types import ModuleType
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
from sigcli.stopping import answers, exercise
from sigcli.stopping.budget import priced_within_budget
from sigcli.stopping.chain import Chain
from sigcli.stopping.contracts.instrument import Instrument
from sigcli.stopping.display import QUANTITIES, chain_figure
from sigcli.stopping.estimators import ESTIMATORS
from sigcli.stopping.estimators.advice import advice
from sigcli.stopping.estimators.checks import check, plausible_european
from sigcli.stopping.estimators.findings import Findings, Note
from sigcli.stopping.estimators.price import Price, Pricer
from sigcli.stopping.estimators.scenario import Scenario
from sigcli.stopping.layout import StoppingSetup
from sigcli.stopping.learners.encoder import step_noise
from sigcli.stopping.smile import chain_notes, chain_table

SHOWN_PATHS = 2048
BOUNDARY_PATHS = 16384


class StoppingRule(Rule[Instrument, Chain]):
    def __init__(self, setup: StoppingSetup, chain: Chain) -> None:
        super().__init__(setup, chain, chain.valuers[0].encoder.features)

    @property
    def training_sampler(self) -> Sampler:
        """Paths like these are within the rule's range in every strike's unit."""
        return replace(self.module.valuers[0].sampler, unit_spread=0.0)

    def evaluate(self, progress: Progress) -> Evaluation:
        prices = [priced_within_budget(Pricer(each), progress) for each in self._scenarios]
        found = [_findings(price, progress) for price in prices]
        price, own = prices[len(prices) // 2], found[len(found) // 2]
        evaluation = Evaluation(
            own.estimates,
            own.quantities,
            max(each.paths for each in prices),
            dict(zip(("low", "high"), price.interval(), strict=True))
            if self.module.hedged
            else None,
            [*map(str, own.notes)],
            self._by_strike([each.tables for each in found]),
            self._by_strike([each.figures for each in found]),
            plausible_european(price),
        )
        if not (strikes := self.setup.payoff.strikes):
            return evaluation
        table, notes = chain_table(strikes, prices, found), [*chain_notes(strikes, found)]
        tables = {"chain": table} | evaluation.tables
        figures = {"chain": chain_figure(table)} | evaluation.figures
        return replace(evaluation, notes=notes, tables=tables, figures=figures)

    def apply(self, channels: Tensor) -> Answers:
        found: list[Answers] = [
            self._shown.answers(scenario, channels) for scenario in self._scenarios
        ]
        if not (strikes := self.setup.payoff.strikes):
            return found[0]
        columns, given = dict[str, NDArray[Any]](), list[str]()
        for strike, own in zip(strikes, found, strict=True):
            columns |= {f"{name}_{strike:.12g}": column for name, column in own.columns.items()}
            given += [f"{name}_{strike:.12g}" for name in own.given]
        return found[0]._replace(columns=columns, given=tuple(given))

    def outcomes(self, batch: Batch) -> dict[str, Tensor]:
        return self._by_strike([self._shown.outcomes(each, batch) for each in self._scenarios])

    def boundary(self) -> dict[str, NDArray[Any]]:
        """On each date, the range of the contract's level where the rule makes a move."""
        sampler, paths = self.training_sampler, BOUNDARY_PATHS
        seen = (self._observed(each, sampler, Stream.PILOT, paths) for each in self._scenarios)
        return {"time": self._dates} | self._by_strike([*map(self._shown.boundary, seen)])

    def figures(self, curve: LearningCurve, references: References) -> Figures:
        label = ("gap", 1) if self.module.hedged else ("lower bound", -1)
        if self.setup.payoff.strikes:
            return learning_figure(curve, *label)
        (scenario,), paths = self._scenarios, min(SHOWN_PATHS, self.setup.paths.count(Stream.TEST))
        seen = self._observed(scenario, self.setup.sampler, Stream.TEST, paths)
        figures: Figures = self._shown.figures(scenario, seen, self._dates)
        return figures | learning_figure(curve, *label)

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
        rule.module.setup = replace(rule.module.setup, hardware=setup.hardware)
        for valuer in rule.module.valuers:
            valuer.nearby.clear()
            valuer.encoder.features.signature = setup.signature
        return rule

    @property
    def _shown(self) -> ModuleType:
        """An option has columns and figures of its own."""
        return exercise if self.setup.payoff.only_exercises else answers

    def _observed(
        self, scenario: Scenario, sampler: Sampler, stream: Stream, paths: int
    ) -> dict[str, NDArray[Any]]:
        def observe(batch: Batch) -> Any:
            return self._shown.observe(scenario, batch.channels)

        footprint = scenario.valuer.footprint + 4 * scenario.valuer.machine.fitted_states
        parts = [*sampler.mapped(observe, stream, footprint, range(paths))]
        return {name: np.hstack([part[name] for part in parts]) for name in parts[0]}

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
