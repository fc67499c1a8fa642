"""The primal and dual solvers, and their defaults."""

import math
from abc import abstractmethod
from dataclasses import replace
from typing import Literal

from sigcli.approximators.base import Approximator, Network
from sigcli.approximators.linear import Linear
from sigcli.approximators.mlp import MLP
from sigcli.approximators.training import LearningCurve
from sigcli.core.errors import InputError
from sigcli.core.hardware import Hardware
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
from sigcli.job import Job, Solver
from sigcli.payoffs.stopping import StoppingPayoff
from sigcli.stopping.contract import StoppingProblem
from sigcli.stopping.increments import Martingale
from sigcli.stopping.network import NetworkRule, batch_paths
from sigcli.stopping.regression import RegressionRule
from sigcli.stopping.rule import StoppingRule

DEFAULT_DEPTH = 2
MAX_FEATURES = 1100
HEDGING_STEPS = 50
"""A martingale needs this many steps to be tight, however few the dates."""
HELD_NUMBERS = 2**27
"""A bound on the training set that a regression holds by default."""


class StoppingSolver(Solver):
    @property
    @abstractmethod
    def increments(self) -> Martingale: ...

    def describe(self, problem: StoppingProblem) -> str:
        plain = " with α·ΔW" * (self.increments == "brownian")
        return f"{self.label()}{plain} ({problem.approximator.label()})"

    def plan(self, job: Job) -> StoppingProblem:
        payoff, hedged = job.payoff, self.increments != "none"
        if not isinstance(payoff, StoppingPayoff):
            raise InputError(
                f"solver={self.label()} cannot solve payoff={payoff.label()}: it takes the "
                "options or identity; for control, use solver=linear_control, deep_control or "
                "expected_signature"
            )
        if job.signature.refinement != 1:
            raise InputError(
                f"signature.refinement={job.signature.refinement}: must be 1 for stopping, where "
                "`steps` sets the grid that the signature sees"
            )
        least = max(job.model.least_steps(job.horizon), HEDGING_STEPS if hedged else 1)
        steps = math.ceil(least / payoff.exercise_dates) * payoff.exercise_dates
        signature = job.signature.with_defaults(depth=DEFAULT_DEPTH, with_state=True)
        problem = job.problem(
            payoff, job.steps or job.model.fixed_steps() or steps, signature, Linear()
        )
        if hedged and problem.example.innovations is None:
            raise InputError(
                f"solver=dual: needs the innovations of each step, and model={job.model.label()} "
                "has none; use solver=primal for the lower bound"
            )
        states = problem.features(every=1, words=((0,),)).states
        approximator = job.approximator or (Linear() if states == 1 else MLP())
        kind = "logsignature" if isinstance(approximator, Network) else "signature"
        problem = replace(problem, signature=problem.signature.with_defaults(kind=kind))
        if (size := len(problem.signature.words)) > MAX_FEATURES:
            raise InputError(
                f"signature.depth={signature.depth}: gives a rule {size:,} terms, past the "
                f"limit of {MAX_FEATURES:,}; use a lower depth or fewer signature.channels"
            )
        if isinstance(approximator, Network):
            return self._plan_network(problem, approximator, states)
        return self._plan_regression(problem, approximator, states)

    def _plan_network(
        self, problem: StoppingProblem, network: Network, states: int
    ) -> StoppingProblem:
        hedged = self.increments != "none"
        # A value of one or two variables is learnt sooner, and noisy targets repay less training.
        updates = 3000 if hedged and states > 2 else 1600
        network = network.with_defaults(width=64, layers=3, updates=updates, learning_rate=0.005)
        assert network.updates
        rows = problem.grid.steps if hedged else problem.payoff.exercise_dates
        problem.hardware.require(*network.training_memory(rows * batch_paths(rows)))
        test = 2**15 if hedged else 2**19
        train = min(network.updates * batch_paths(rows), 2**26 // problem.grid.steps)
        return replace(problem, approximator=network).with_paths(
            train, 2048 if hedged else 2**14, test
        )

    def _plan_regression(
        self, problem: StoppingProblem, basis: Approximator, states: int
    ) -> StoppingProblem:
        hedged = self.increments != "none"
        if isinstance(basis, Linear):
            # A noisy target supports fewer splines than one that the martingale has cleaned.
            knots = 64 if self.increments == "full" else 8
            basis = basis.with_defaults(knots=max(knots // max(states, 1), 4))
        problem = replace(problem, approximator=basis)
        rule = self.new_rule(replace(problem, hardware=Hardware()))
        assert isinstance(rule, RegressionRule)
        affordable = max(HELD_NUMBERS // rule.stored_per_path // 1024, 4) * 1024
        train = min(3 * 2**14 if hedged else 2**18, affordable)
        problem = problem.with_paths(train, 2, 2**16 if hedged else 2**20)
        train = problem.paths.count(Stream.TRAIN)
        problem.hardware.require(
            train * rule.stored_per_path * problem.hardware.torch_dtype.itemsize,
            f"paths.train={train}",
            "a regression holds them all at once, so use fewer",
        )
        return problem

    def build(self, problem: StoppingProblem) -> StoppingRule:
        rule = NetworkRule if isinstance(problem.approximator, Network) else RegressionRule
        return rule(problem, self.increments)

    def fit_rule(
        self, problem: StoppingProblem, rule: StoppingRule, progress: Progress
    ) -> LearningCurve:
        return rule.fit(problem, progress)


class Primal(StoppingSolver):
    """Longstaff and Schwartz's lower bound. It needs only paths."""

    @property
    def increments(self) -> Martingale:
        return "none"


class Dual(StoppingSolver):
    """Both bounds, from a martingale in the model's innovations."""

    martingale: Literal["full", "brownian"] = "full"

    @property
    def increments(self) -> Martingale:
        return self.martingale
