"""The control solvers: what they accept, and their defaults."""

import math
from abc import abstractmethod
from dataclasses import replace
from typing import Annotated, Any, Literal

from sigcli.control import direct, expected_signature
from sigcli.control.descent import default_training, descend, is_gaussian
from sigcli.control.dynamics import Dynamics
from sigcli.control.evaluation import keep_the_better, risk_measure
from sigcli.control.policies import DeepPolicy, LinearPolicy, Policy, TimeVaryingPolicy
from sigcli.control.problem import ControlProblem
from sigcli.control.quadratic import Quadratic
from sigcli.control.rule import ControlRule
from sigcli.control.trading import fitting as trading
from sigcli.control.trading.problems import Trading
from sigcli.core.errors import InputError
from sigcli.core.progress import Progress
from sigcli.core.settings import within
from sigcli.signatures.words import Word, word_count
from sigcli.solving.approximators.base import Approximator, Network
from sigcli.solving.approximators.linear import Linear
from sigcli.solving.approximators.mlp import MLP
from sigcli.solving.approximators.training import LearningCurve, Training
from sigcli.solving.features import TIME
from sigcli.solving.job import Job, Solver
from sigcli.solving.memory import with_memory
from sigcli.solving.rule import Rule
from sigcli.solving.setup import Setup

Control = Setup[ControlProblem]

DEFAULT_DEPTH = 3
MAX_FEATURES = 1100
TIME_VARYING_TERMS = 8
PATHS_PER_TERM, LEAST_PATHS_PER_TERM = 256, 64
"""What a time-varying policy is fitted on, and the least that it is solved on at once."""
MAX_EXPECTED_WORDS = 2**15
SCALING_COPIES = 32 * 3
"""The least number of paths that scales are fitted on, times the copies of their features."""
MINIBATCH_COPIES = 2.5
"""Of its features, while it is put together."""


class ControlSolver(Solver):
    @property
    def sees_state(self) -> bool:
        return False

    @property
    def policy(self) -> str:
        return self.label()

    def method(self, setup: Control) -> str:
        return self.policy + "_fading" * bool(setup.signature.fading)

    def describe(self, setup: Control) -> str:
        return f"{self.policy.replace('_', ' ')} policy{' in closed loop' * self.sees_state}"

    def fit_rule(self, rule: ControlRule, progress: Progress) -> LearningCurve:
        curve = self._fit(rule.setup, rule.module, progress)
        keep_the_better(rule.setup, rule.module.eval())
        return curve

    @abstractmethod
    def _fit(self, setup: Control, policy: Policy, progress: Progress) -> LearningCurve: ...

    def _setup(self, job: Job, approximator: Approximator, kind: str) -> Control:
        payoff = job.payoff_as(ControlProblem)
        signature = job.signature.with_defaults(depth=DEFAULT_DEPTH, kind=kind, with_state=False)
        setup = job.setup(payoff, job.steps_for(payoff.default_steps), signature, approximator)
        dynamics, steps = Dynamics(setup), setup.grid.steps
        if payoff.linear_quadratic:
            Quadratic(dynamics)
        setup = self._with_memory(job, setup)
        size, depth = self._terms(setup), f"signature.depth={signature.depth}"
        if size > MAX_FEATURES:
            raise InputError(
                f"{depth}: gives a policy {size:,} terms, past the limit of {MAX_FEATURES:,}"
            )
        per_step = size * (SCALING_COPIES + 5 * size * (self.policy in ("deep", "time_varying")))
        job.hardware.require(
            8 * steps * per_step, depth, f"use a lower depth or fewer than {steps} steps"
        )
        return setup

    def _with_memory(self, job: Job, setup: Control) -> Control:
        return with_memory(setup, job.signature.fading is None, linear=True)

    def _terms(self, setup: Control) -> int:
        signature = setup.signature
        return len(self._words(setup)) + len(signature.channels) * len(signature.fading or ())

    def _linear(self, job: Job) -> Approximator:
        if job.approximator is not None and not isinstance(job.approximator, Linear):
            raise InputError(
                f"solver={self.label()} cannot use approximator={job.approximator.label()}: it is "
                "linear; solver=deep_control takes a network"
            )
        return job.approximator or Linear()

    def _words(self, setup: Control) -> tuple[Word, ...]:
        return setup.signature.words

    def _with_paths(self, setup: Control, train: int) -> Control:
        """Long paths say more each and cost more each, so the counts fall with the steps."""
        steps = setup.grid.steps
        validation, test = _paths(2**19, steps, 256), _paths(2**25, steps, 4096)
        if is_gaussian(setup) and not risk_measure(setup):
            # Control variates are worth hundreds of paths each, and most where the cost of the
            # policy is all but a quadratic in the path.
            test = _paths(2**23, steps, 4096)
            if not (_obstacle(setup) or self.sees_state) and setup.model.underlyings == 1:
                validation = max(validation // 2, 256)
                test = max(test // 4, 2048) if self._is_direct(setup) else test
        return setup.with_paths(train, validation, test)

    def _is_direct(self, setup: Control) -> bool:
        return False

    def _prepare(self, setup: Control, policy: Policy, whiten: bool) -> None:
        channels = setup.sampler.scaling_sample(policy.features.size).channels
        policy.features.fit(channels)
        if whiten:
            policy.fit_scaling(channels)


class LinearControl(ControlSolver):
    """A policy that is linear in the signature."""

    fit: Literal["auto", "direct", "sgd"] = "auto"
    """A direct solve, or stochastic gradient descent. `auto` is direct wherever possible."""
    time_varying: bool = False
    """Whether each step has its own coefficients, on the terms that are linear in the path."""
    closed_loop: bool = False
    """Whether the policy also sees the controlled state."""
    updates: Annotated[int, within("[1, 1e8]")] | None = None
    """The steps of `fit=sgd`."""
    learning_rate: Annotated[float, within("(0, 1e6]")] | None = None
    """The learning rate of `fit=sgd`."""

    @property
    def policy(self) -> str:
        return "time_varying" if self.time_varying else "linear"

    @property
    def sees_state(self) -> bool:
        return self.closed_loop

    def describe(self, setup: Control) -> str:
        how = "solved directly" if self._is_direct(setup) else "by gradient descent"
        return f"{super().describe(setup)} {how}"

    def plan(self, job: Job) -> Control:
        if self.time_varying and job.signature.depth is None and job.signature.fading is not False:
            # The level and fading terms do more than as many plain terms.
            signature = job.signature.with_defaults(depth=1, fading=True)
            job = job.model_copy(update={"signature": signature})
        setup = self._setup(job, self._linear(job), "signature")
        if not self._is_direct(setup):
            training = self._training(setup)
            terms = setup.grid.steps * self._terms(setup) * training.batch_paths
            job.hardware.require(
                8 * MINIBATCH_COPIES * terms,
                f"signature.depth={setup.signature.depth}",
                f"use a lower depth or fewer than {setup.grid.steps} steps",
            )
            return self._with_paths(setup, training.updates * training.batch_paths)
        steps, dynamics = setup.grid.steps, Dynamics(setup)
        size = setup.features(setup.signature.refinement, self._words(setup)).size
        train = _paths(2**22, steps, 2048)
        if is_gaussian(setup):
            # `Hindsight` takes most of the noise out of these paths, and less with more channels.
            enough = _paths(2**20, steps, 1024) * dynamics.drivers
            train = min(train, max(enough, PATHS_PER_TERM * (1 + size) * self.time_varying))
        if self.time_varying:
            least = LEAST_PATHS_PER_TERM * (1 + size)
            job.hardware.require(
                direct.time_varying_bytes(steps, size, dynamics.controls, least),
                f"steps={steps}",
                f"the direct time_varying solve holds {least:,} paths, so try solver.fit=sgd",
            )
        return self._with_paths(setup, train)

    def build(self, setup: Control) -> ControlRule:
        features = setup.features(setup.signature.refinement, self._words(setup))
        policy = TimeVaryingPolicy if self.time_varying else LinearPolicy
        return ControlRule(setup, policy(Dynamics(setup), features, self.closed_loop))

    def _fit(self, setup: Control, policy: Policy, progress: Progress) -> LearningCurve:
        is_direct = self._is_direct(setup)
        self._prepare(setup, policy, whiten=self.time_varying or not is_direct)
        if not is_direct:
            return descend(setup, policy, self._training(setup), progress)
        if isinstance(policy, TimeVaryingPolicy):
            direct.fit_time_varying(setup, policy, progress)
        else:
            direct.fit_constant(setup, policy, progress)
        return []

    def _with_memory(self, job: Job, setup: Control) -> Control:
        """The time-varying solve grows with the cube of the terms, so they are kept few."""
        if not self.time_varying:
            return super()._with_memory(job, setup)
        if job.signature.fading is True:
            signature = setup.signature
            setup = setup.with_fading(
                TIME_VARYING_TERMS // len(signature.channels) - signature.depth
            )
        return with_memory(setup, by_default=False, linear=True)

    def _words(self, setup: Control) -> tuple[Word, ...]:
        """With time-varying coefficients, the terms that are linear in the path. Of those with a
        given length and channel, one is enough: the others follow from it and from the time."""
        words = setup.signature.words
        if not self.time_varying:
            return words
        end = -1 if setup.signature.kind == "logsignature" else 0
        return tuple(w for w in words if w[end] != TIME and w.count(TIME) == len(w) - 1)

    def _is_direct(self, setup: Control) -> bool:
        obstacle = (
            "solver.closed_loop=true is not quadratic in its gain" if self.closed_loop else None
        )
        obstacle = _obstacle(setup) or obstacle
        if obstacle and self.fit == "direct":
            raise InputError(f"solver.fit=direct: {obstacle}; use solver.fit=sgd")
        return not obstacle and self.fit != "sgd"

    def _training(self, setup: Control) -> Training:
        training = default_training(setup, self.closed_loop, rate=0.08, is_deep=False)
        rate = self.learning_rate or training.learning_rate
        return replace(training, updates=self.updates or training.updates, learning_rate=rate)


class DeepControl(ControlSolver):
    """The paper's network on the log-signature: two hidden layers of 30 plus its dimension.

    For `hedge` and `trading`, the network gives a band of no trading.
    """

    closed_loop: bool = False
    """Whether the policy also sees the controlled state."""

    @property
    def policy(self) -> str:
        return "deep"

    @property
    def sees_state(self) -> bool:
        return self.closed_loop

    def describe(self, setup: Setup[Any]) -> str:
        kind = "band policy" if isinstance(setup.payoff, Trading) else super().describe(setup)
        return f"{kind} ({setup.approximator.label()})"

    def plan(self, job: Job) -> Setup[Any]:
        if isinstance(job.payoff, Trading):
            if self.closed_loop:
                raise InputError(
                    f"solver.closed_loop=true: payoff={job.payoff.label()} always sees its "
                    "position, through its band; leave this key out"
                )
            return trading.plan(job)
        network = job.approximator or MLP()
        setup = self._setup(job, network, "logsignature")
        if not isinstance(network, Network):
            raise InputError(
                f"solver=deep_control cannot use approximator={network.label()}: it takes a "
                "network; solver=linear_control is the linear policy"
            )
        training = default_training(setup, self.closed_loop, rate=0.01, is_deep=True)
        network = network.with_defaults(
            width=30 + len(setup.signature.words),
            layers=2,
            updates=training.updates,
            learning_rate=training.learning_rate,
        )
        assert network.updates
        samples = setup.grid.steps * training.batch_paths
        job.hardware.require(*network.training_memory(samples))
        setup = replace(setup, approximator=network)
        return self._with_paths(setup, network.updates * training.batch_paths)

    def build(self, setup: Setup[Any]) -> Rule[Any, Any]:
        if isinstance(setup.payoff, Trading):
            return trading.build(setup)
        features = setup.features(setup.signature.refinement)
        return ControlRule(setup, DeepPolicy(setup, features, self.closed_loop))

    def fit_rule(self, rule: Any, progress: Progress) -> LearningCurve:
        if isinstance(rule.setup.payoff, Trading):
            return trading.fit(rule.setup, rule.module, progress)
        return super().fit_rule(rule, progress)

    def _fit(self, setup: Control, policy: Policy, progress: Progress) -> LearningCurve:
        network = setup.approximator
        assert isinstance(network, Network) and network.updates and network.learning_rate
        self._prepare(setup, policy, whiten=True)
        training = default_training(setup, self.closed_loop, rate=0, is_deep=True)
        training = replace(training, updates=network.updates, learning_rate=network.learning_rate)
        return descend(setup, policy, training, progress)


class ExpectedSignature(ControlSolver):
    """The linear policy that is best according to the expected signature."""

    def plan(self, job: Job) -> Control:
        job = job.model_copy(update={"signature": job.signature.with_defaults(fading=False)})
        setup = self._setup(job, self._linear(job), "signature")
        dynamics, signature = Dynamics(setup), setup.signature
        drivers = set(job.model.channel_names[: dynamics.drivers])
        starts = setup.sampler.example().channels[0, : dynamics.drivers]
        obstacles = {
            _obstacle(setup): True,
            "the drift depends on the state": dynamics.drift_sees_state,
            "signature.kind=logsignature has no shuffle identity": signature.kind != "signature",
            "signature.with_state=true adds features outside the signature": signature.with_state,
            "signature.fading adds features outside the signature": signature.fading,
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
        return self._with_paths(setup, _paths(2**22, setup.grid.steps, 2048))

    def _is_direct(self, setup: Control) -> bool:
        return True

    def build(self, setup: Control) -> ControlRule:
        features = setup.features(setup.signature.refinement)
        return ControlRule(setup, LinearPolicy(Dynamics(setup), features, closed_loop=False))

    def _fit(self, setup: Control, policy: Policy, progress: Progress) -> LearningCurve:
        self._prepare(setup, policy, whiten=False)
        expected_signature.fit(setup, policy, progress)
        return []


def _obstacle(setup: Control) -> str | None:
    """Why the cost is not a quadratic in a linear policy's coefficients, if it is not."""
    payoff = setup.payoff
    if objective := risk_measure(setup):
        return f"objective={objective.label()} is not a mean"
    if not payoff.linear_quadratic:
        return f"payoff={payoff.label()} is not linear-quadratic"
    return "payoff.control_bounds clips the control" if payoff.control_bounds else None


def _paths(path_steps: int, steps: int, least: int) -> int:
    """The power of two nearest to so many path-steps."""
    return max(1 << round(math.log2(path_steps / max(steps, 64))), least)
