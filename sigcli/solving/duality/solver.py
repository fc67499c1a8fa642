"""The solver of a policy with a bound. With a target, it works on until the gap is that narrow."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated, Any

from sigcli.core.errors import InputError
from sigcli.core.progress import Progress, silent
from sigcli.core.settings import within
from sigcli.solving.approximators.base import Network
from sigcli.solving.approximators.training import LearningCurve
from sigcli.solving.duality.hindsight import NoBound
from sigcli.solving.duality.rule import BoundedRule
from sigcli.solving.job import Job, Solver
from sigcli.solving.setup import Setup

GROWTH, MOST_WORK = 3, 45
"""Each longer attempt takes this multiple of the last. All take at most so many default fits."""
LEAST_GAIN = 0.15
"""A change that narrows the gap by a smaller share is not made again."""


@dataclass(frozen=True)
class Attempt:
    rule: BoundedRule[Any, Any]
    curve: LearningCurve
    gap: float
    """On validation paths, with two errors to spare."""
    size: float
    """Of the cost."""


class PolicySolver(Solver):
    has_gap = True

    bound: bool | None = None
    """Whether to give `bound` and `gap`. Left out, it does unless the exact optimum is known."""
    penalty_updates: Annotated[int, within("[0, 1e8]")] | None = None
    """The steps of descent that fit the bound's penalty. With 0, the bound is that of foresight."""

    @abstractmethod
    def plan_policy(self, job: Job) -> Setup[Any]: ...

    @abstractmethod
    def fit_policy(self, rule: Any, progress: Progress) -> LearningCurve: ...

    def plan(self, job: Job) -> Setup[Any]:
        setup = self.plan_policy(job)
        for key in ("accuracy", "target_gap"):
            if getattr(job, key):
                rule: Any = self.new_rule(setup.on_cpu())
                reason = "solver.bound=false" if self.bound is False else rule.inner_problem()
                if isinstance(reason, str):
                    raise InputError(f"{key}={getattr(job, key):g}: needs a bound, and {reason}")
        return setup

    def fit_rule(self, rule: BoundedRule[Any, Any], progress: Progress) -> LearningCurve:
        """Each further attempt changes one thing in the best so far."""
        stated, setup = rule.setup.job, rule.setup
        if not (targets := [target for target in (setup.accuracy, setup.target_gap) if target]):
            return self.fit_policy(rule, progress)
        assert stated is not None
        best, effort, work = _attempt(rule, progress), 1, MOST_WORK - 1
        for change, growth in ((self.richer, 1), (self.longer, GROWTH)):
            while best.gap > min(targets) * best.size and growth * effort <= work:
                if (job := change(stated, best.rule)) == best.rule.setup.job:
                    break
                effort, work = growth * effort, work - growth * effort
                found = _attempt(job.solver.new_rule(job.solver.plan(job)), progress)
                helps = found.gap < (1 - LEAST_GAIN) * best.gap
                best = min(best, found, key=lambda attempt: attempt.gap)
                if not helps:
                    break
        vars(rule).update(vars(best.rule))
        return best.curve

    def richer(self, stated: Job, rule: Any) -> Job:
        """The rule's job with a policy that sees more, if the stated job leaves that open."""
        job: Job = rule.setup.job
        return job

    def longer(self, stated: Job, rule: Any) -> Job:
        """The rule's job with more of all the training that the stated job leaves open."""
        setup = rule.setup
        job: Job = setup.job
        if self.penalty_updates is None:
            job = with_solver(job, penalty_updates=GROWTH * rule.dual(silent).penalty.updates)
        if isinstance(network := setup.approximator, Network):
            if getattr(stated.approximator, "updates", None) is None and network.updates:
                network = network.model_copy(update={"updates": GROWTH * network.updates})
                job = job.model_copy(update={"approximator": network})
        elif stated.paths.train is None:
            paths = job.paths.model_copy(update={"train": GROWTH * setup.training_paths})
            job = job.model_copy(update={"paths": paths})
        return job


def with_solver(job: Job, **keys: Any) -> Job:
    return job.model_copy(update={"solver": job.solver.model_copy(update=keys)})


def _attempt(rule: Any, progress: Progress) -> Attempt:
    curve = rule.setup.job.solver.fit_policy(rule, progress)
    rule.module.eval()
    try:
        found = rule.dual(progress).validated
    except NoBound:
        # No work would help. The summary gives the reason.
        return Attempt(rule, curve, 0.0, 0.0)
    if found is None:
        return Attempt(rule, curve, math.inf, 0.0)
    return Attempt(rule, curve, found.highest, abs(found.policy.value))
