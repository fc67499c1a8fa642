"""A policy that says how far it is from the best."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, Self

from sigcli.core.progress import Progress
from sigcli.models.base import Model
from sigcli.solving.duality.advice import advice
from sigcli.solving.duality.bound import Dual, with_gap
from sigcli.solving.duality.hindsight import Hindsight, NoBound, aversion_of
from sigcli.solving.duality.penalty import MOST_OUTPUTS, Penalty
from sigcli.solving.rule import ModuleT, PayoffT, Rule
from sigcli.solving.scoring import Evaluation
from sigcli.solving.setup import Setup

PATHS_PER_UPDATE = 2
"""A job with very few training paths is meant to be quick, and gets fewer updates."""


class BoundedRule(Rule[PayoffT, ModuleT]):
    """The penalty is no part of the stored rule. It is fitted for the model on which the policy is
    scored, so that the gap says how far the policy is from the best on that model."""

    acts_at_horizon = False
    _dual: Dual | None = None

    @abstractmethod
    def hindsight(self, aversion: float) -> Hindsight | str:
        """The inner problem, or the reason why there is no bound."""

    @abstractmethod
    def remedies(self) -> list[str]:
        """What would improve the policy, with the likeliest first."""

    @property
    def has_exact_optimum(self) -> bool:
        return False

    def inner_problem(self) -> Hindsight | str:
        setup = self.setup
        if not isinstance(setup.model, Model) or not (sources := setup.sampler.example().sources):
            return f"model={setup.model.label()} has no innovations to make a penalty of"
        if isinstance(aversion := aversion_of(setup.objective), str):
            return aversion
        hindsight = self.hindsight(aversion)
        if not isinstance(hindsight, str) and hindsight.size * sources > MOST_OUTPUTS:
            return f"its penalty would have more than {MOST_OUTPUTS:,} coefficients a step"
        return hindsight

    def dual(self, progress: Progress) -> Dual:
        """It is fitted once, and always on the CPU."""
        if self._dual is None:
            rule = self.under(self.setup.on_cpu())
            if isinstance(hindsight := rule.inner_problem(), str):
                raise NoBound(hindsight)
            usual = min(hindsight.updates, self.setup.training_paths // PATHS_PER_UPDATE)
            updates = usual if (stated := self._key("penalty_updates")) is None else stated
            (penalty := Penalty(rule.setup, hindsight, updates)).fit(progress)
            self._dual = Dual(penalty)
        return self._dual

    def bounded(self, found: Evaluation, progress: Progress) -> Evaluation:
        """With `bound` and `gap`, or a note that says why there are none."""
        setup = self.setup
        has_target = setup.accuracy or setup.target_gap
        if (wanted := self._key("bound")) is False or (
            self.has_exact_optimum and not (wanted or has_target)
        ):
            return found
        try:
            dual, is_mean = self.dual(progress), not setup.objective or setup.objective.is_mean
            found = with_gap(found, dual.tested(progress, after=found.paths), is_mean)
        except NoBound as reason:
            return replace(found, notes=[*found.notes, f"there is no bound: {reason}"])
        remedies = [*self.remedies()[:1], dual.penalty.hindsight.remedy]
        return replace(found, notes=found.notes + advice(setup, found.estimates, remedies))

    def under(self, setup: Setup[PayoffT]) -> Self:
        dual, self._dual = self._dual, None
        rule, self._dual = super().under(setup), dual
        return rule

    def _key(self, name: str) -> Any:
        return getattr(self.setup.job and self.setup.job.solver, name, None)
