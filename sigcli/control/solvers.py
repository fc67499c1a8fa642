"""The control solvers: what they accept, and their defaults."""

import math
from abc import abstractmethod
from dataclasses import replace
from typing import Annotated, Literal

from sigcli.approximators.base import Approximator, Network
from sigcli.approximators.linear import Linear
from sigcli.approximators.mlp import MLP
from sigcli.approximators.training import LearningCurve, Schedule
from sigcli.control import direct, expected_signature
from sigcli.control.descent import default_schedule, descend
from sigcli.control.dynamics import Dynamics
from sigcli.control.policies import DeepPolicy, LinearPolicy, Policy, TimeVaryingPolicy
from sigcli.control.quadratic import Quadratic
from sigcli.core.errors import InputError
from sigcli.core.progress import Progress
from sigcli.core.settings import within
from sigcli.features import TIME
from sigcli.job import Job, Solver
from sigcli.models.base import Model
from sigcli.payoffs.control import ControlProblem
from sigcli.problem import Problem
from sigcli.signatures.words import Word, word_count

Control = Problem[ControlProblem]

DEFAULT_DEPTH = 3
MAX_FEATURES = 1100
MAX_EXPECTED_WORDS = 2**15
SCALING_COPIES = 32 * 3
"""The least number of paths that scales are fitted on, times the copies of their features."""


class ControlSolver(Solver):
    @property
    @abstractmethod
    def method(self) -> str:
        """Its block in the paper's tables."""

    @property
    def sees_state(self) -> bool:
        return False

    def describe(self, problem: Control) -> str:
        return f"{self.method.replace('_', ' ')} policy{' in closed loop' * self.sees_state}"

    def _problem(self, job: Job, approximator: Approximator, kind: str) -> Control:
        if not isinstance(job.payoff, ControlProblem):
            raise InputError(
                f"solver={self.label()} cannot solve payoff={job.payoff.label()}: it takes "
                "tracking, execution or harvest; for stopping, use solver=primal or dual"
            )
        fixed = job.model.fixed_steps()
        steps = max(job.payoff.default_steps, job.model.least_steps(job.horizon))
        steps = job.steps or (max(fixed // job.signature.refinement, 1) if fixed else steps)
        signature = job.signature.with_defaults(depth=DEFAULT_DEPTH, kind=kind, with_state=False)
        problem = job.problem(job.payoff, steps, signature, approximator)
        dynamics = Dynamics(problem)
        if job.payoff.linear_quadratic:
            Quadratic(dynamics)
        size, depth = len(self._words(problem)), f"signature.depth={signature.depth}"
        if size > MAX_FEATURES:
            raise InputError(
                f"{depth}: gives a policy {size:,} terms, past the limit of {MAX_FEATURES:,}"
            )
        per_step = size * (SCALING_COPIES + 5 * size * (self.method in ("deep", "time_varying")))
        job.hardware.require(
            8 * steps * per_step, depth, f"use a lower depth or fewer than {steps} steps"
        )
        return problem

    def _linear(self, job: Job) -> Approximator:
        if job.approximator is not None and not isinstance(job.approximator, Linear):
            raise InputError(
                f"solver={self.label()} cannot use approximator={job.approximator.label()}: it is "
                "linear; solver=deep_control takes mlp or resnet"
            )
        return job.approximator or Linear()

    def _words(self, problem: Control) -> tuple[Word, ...]:
        return problem.signature.words

    def _with_paths(self, problem: Control, train: int) -> Control:
        """Long paths say more each and cost more each, so the counts fall with the steps."""
        steps = problem.grid.steps
        # A Gaussian driver has control variates, which are worth hundreds of paths each.
        sharpened = type(problem.model).gaussian_law is not Model.gaussian_law
        test = 2**23 if sharpened else 2**25
        return problem.with_paths(train, _paths(2**19, steps, 256), _paths(test, steps, 4096))

    def _prepare(self, problem: Control, policy: Policy, whiten: bool) -> None:
        channels = problem.scaling_sample(policy.features.size).channels
        policy.features.fit(channels)
        if whiten:
            policy.fit_scaling(channels)


class LinearControl(ControlSolver):
    """A policy that is linear in the signature."""

    fit: Literal["auto", "direct", "sgd"] = "auto"
    time_varying: bool = False
    closed_loop: bool = False
    updates: Annotated[int, within("[1, 1e8]")] | None = None
    learning_rate: Annotated[float, within("(0, 1e6]")] | None = None

    @property
    def method(self) -> str:
        return "time_varying" if self.time_varying else "linear"

    @property
    def sees_state(self) -> bool:
        return self.closed_loop

    def describe(self, problem: Control) -> str:
        how = "solved directly" if self._is_direct(problem) else "by gradient descent"
        return f"{super().describe(problem)} {how}"

    def plan(self, job: Job) -> Control:
        problem = self._problem(job, self._linear(job), "signature")
        if not self._is_direct(problem):
            schedule = self._schedule(problem)
            return self._with_paths(problem, schedule.updates * schedule.batch_paths)
        if self.time_varying:
            features = problem.features(problem.signature.refinement, self._words(problem))
            size = problem.grid.steps * (1 + features.size) * Dynamics(problem).controls
            job.hardware.require(
                8 * (1.5 * size**2 + 2 * problem.grid.steps**2),
                f"steps={problem.grid.steps}",
                f"the direct time_varying solve has {size:,} unknowns, so try solver.fit=sgd",
            )
        return self._with_paths(problem, _paths(2**22, problem.grid.steps, 2048))

    def build(self, problem: Control) -> Policy:
        features = problem.features(problem.signature.refinement, self._words(problem))
        policy = TimeVaryingPolicy if self.time_varying else LinearPolicy
        return policy(Dynamics(problem), features, self.closed_loop)

    def fit_rule(self, problem: Control, rule: Policy, progress: Progress) -> LearningCurve:
        is_direct = self._is_direct(problem)
        self._prepare(problem, rule, whiten=self.time_varying or not is_direct)
        if not is_direct:
            return descend(problem, rule, self._schedule(problem), progress)
        if isinstance(rule, TimeVaryingPolicy):
            direct.fit_time_varying(problem, rule, progress)
        else:
            direct.fit_constant(problem, rule, progress)
        return []

    def _words(self, problem: Control) -> tuple[Word, ...]:
        """With time-varying coefficients, the terms that are linear in the path. Of those with a
        given length and channel, one is enough: the others follow from it and from the time."""
        words = problem.signature.words
        if not self.time_varying:
            return words
        end = -1 if problem.signature.kind == "logsignature" else 0
        return tuple(w for w in words if w[end] != TIME and w.count(TIME) == len(w) - 1)

    def _is_direct(self, problem: Control) -> bool:
        obstacle = (
            "solver.closed_loop=true is not quadratic in its gain" if self.closed_loop else None
        )
        obstacle = _obstacle(problem.payoff) or obstacle
        if obstacle and self.fit == "direct":
            raise InputError(f"solver.fit=direct: {obstacle}; use solver.fit=sgd")
        return not obstacle and self.fit != "sgd"

    def _schedule(self, problem: Control) -> Schedule:
        schedule = default_schedule(problem, self.closed_loop, learning_rate=0.08)
        rate = self.learning_rate or schedule.learning_rate
        return replace(schedule, updates=self.updates or schedule.updates, learning_rate=rate)


class DeepControl(ControlSolver):
    """The paper's network on the log-signature: two hidden layers of 30 plus its dimension."""

    closed_loop: bool = False

    @property
    def method(self) -> str:
        return "deep"

    @property
    def sees_state(self) -> bool:
        return self.closed_loop

    def describe(self, problem: Control) -> str:
        return f"{super().describe(problem)} ({problem.approximator.label()})"

    def plan(self, job: Job) -> Control:
        network = job.approximator or MLP()
        problem = self._problem(job, network, "logsignature")
        if not isinstance(network, Network):
            raise InputError(
                f"solver=deep_control cannot use approximator={network.label()}: it takes mlp or "
                "resnet; solver=linear_control is the linear policy"
            )
        schedule = default_schedule(problem, self.closed_loop, learning_rate=0.01)
        network = network.with_defaults(
            width=30 + len(problem.signature.words),
            layers=2,
            updates=schedule.updates,
            learning_rate=schedule.learning_rate,
        )
        assert network.updates
        samples = problem.grid.steps * schedule.batch_paths
        job.hardware.require(*network.training_memory(samples))
        problem = replace(problem, approximator=network)
        return self._with_paths(problem, network.updates * schedule.batch_paths)

    def build(self, problem: Control) -> Policy:
        return DeepPolicy(problem, problem.features(problem.signature.refinement), self.closed_loop)

    def fit_rule(self, problem: Control, rule: Policy, progress: Progress) -> LearningCurve:
        network = problem.approximator
        assert isinstance(network, Network) and network.updates and network.learning_rate
        self._prepare(problem, rule, whiten=True)
        schedule = default_schedule(problem, self.closed_loop, network.learning_rate)
        return descend(problem, rule, replace(schedule, updates=network.updates), progress)


class ExpectedSignature(ControlSolver):
    """The linear policy that is best according to the expected signature."""

    @property
    def method(self) -> str:
        return "expected_signature"

    def plan(self, job: Job) -> Control:
        problem = self._problem(job, self._linear(job), "signature")
        dynamics, signature = Dynamics(problem), problem.signature
        assert signature.channels and signature.depth
        drivers = set(job.model.channel_names[: dynamics.drivers])
        starts = problem.example.channels[0, : dynamics.drivers]
        obstacles = {
            _obstacle(problem.payoff): True,
            "the drift depends on the state": dynamics.drift_sees_state,
            "signature.kind=logsignature has no shuffle identity": signature.kind != "signature",
            "signature.with_state=true adds features outside the signature": signature.with_state,
            "signature.channels leaves out the driver": not drivers <= set(signature.channels),
            "the paths start at different values": not starts[:, 0].equal(starts[:, 1]),
        }
        if obstacle := next((text for text, holds in obstacles.items() if text and holds), None):
            raise InputError(
                f"solver=expected_signature: has no linearisation, since {obstacle}; "
                "use solver=linear_control"
            )
        depth = expected_signature.required_depth(Quadratic(dynamics), signature.depth)
        if (words := word_count(1 + len(signature.channels), depth)) > MAX_EXPECTED_WORDS:
            raise InputError(
                f"signature.depth={signature.depth}: needs the expected signature to depth "
                f"{depth}, with {words:,} terms, past the limit of {MAX_EXPECTED_WORDS:,}"
            )
        return self._with_paths(problem, _paths(2**22, problem.grid.steps, 2048))

    def build(self, problem: Control) -> Policy:
        features = problem.features(problem.signature.refinement)
        return LinearPolicy(Dynamics(problem), features, closed_loop=False)

    def fit_rule(self, problem: Control, rule: LinearPolicy, progress: Progress) -> LearningCurve:
        self._prepare(problem, rule, whiten=False)
        expected_signature.fit(problem, rule, progress)
        return []


def _obstacle(payoff: ControlProblem) -> str | None:
    """Why the cost is not a quadratic in a linear policy's coefficients, if it is not."""
    if not payoff.linear_quadratic:
        return f"payoff={payoff.label()} is not linear-quadratic"
    return "payoff.control_bounds clips the control" if payoff.control_bounds else None


def _paths(path_steps: int, steps: int, least: int) -> int:
    """The power of two nearest to so many path-steps."""
    return max(1 << round(math.log2(path_steps / max(steps, 64))), least)
