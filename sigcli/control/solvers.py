"""The control solvers: what they accept, and their defaults."""

import math
from abc import abstractmethod
from dataclasses import replace
from typing import Annotated, Literal

from sigcli.control import direct, expected_signature
from sigcli.control.descent import default_training, descend
from sigcli.control.dynamics import Dynamics
from sigcli.control.evaluation import keep_the_better
from sigcli.control.policies import DeepPolicy, LinearPolicy, Policy, TimeVaryingPolicy
from sigcli.control.problem import ControlLayout, ControlProblem, ControlSetup, risk_measure
from sigcli.control.quadratic import Quadratic
from sigcli.control.rule import ControlRule
from sigcli.control.shape import check_claims
from sigcli.control.variates import has_gaussian_variates
from sigcli.core.errors import InputError
from sigcli.core.progress import Progress
from sigcli.core.settings import within
from sigcli.signatures.words import Word
from sigcli.solving.approximators.base import Approximator, Network
from sigcli.solving.approximators.linear import Linear
from sigcli.solving.approximators.mlp import MLP
from sigcli.solving.approximators.training import LearningCurve, Training
from sigcli.solving.duality.solver import GROWTH, PolicySolver, with_solver
from sigcli.solving.features import TIME, Features, Signature
from sigcli.solving.job import Job
from sigcli.solving.memory import with_memory

DEFAULT_DEPTH = 3
MAX_FEATURES = 1100
TIME_VARYING_TERMS = 8
"""The time-varying solve grows with the cube of the terms, so they are kept few."""
PATHS_PER_TERM, LEAST_PATHS_PER_TERM = 256, 64
"""What a time-varying policy is fitted on, and the least that it is solved on at once."""
SCALING_COPIES = 32 * 3
"""The least number of paths that scales are fitted on, times the copies of their features."""
MINIBATCH_COPIES = 2.5
"""The copies of a minibatch's features while it is put together."""
INTEGRALS = {"ito": "Itô's integral", "stratonovich": "Stratonovich's integral"}


class ControlSolver(PolicySolver):
    layout_type = ControlLayout

    @property
    def policy(self) -> str:
        return self.label()

    def method(self, setup: ControlSetup) -> str:
        return f"{self.policy}_fading" if setup.signature.fading else self.policy

    def describe(self, setup: ControlSetup) -> str:
        """It names the integral where the two differ."""
        policy = f"{self.policy.replace('_', ' ')} policy{self._manner(setup)}"
        if (dynamics := Dynamics(setup)).noise_sees_state or dynamics.noise_sees_channels:
            return f"{policy}, {INTEGRALS[setup.layout.calculus]}"
        return policy

    def fit_policy(self, rule: ControlRule, progress: Progress) -> LearningCurve:
        setup, policy = rule.setup, rule.module
        channels = setup.sampler.scaling_sample(policy.features.size).channels
        policy.features.fit(channels)
        if policy.whitens or not self._is_direct(setup):
            policy.fit_scaling(channels)
        del channels
        curve = self._fit(setup, policy, progress)
        keep_the_better(setup, policy.eval())
        return curve

    @abstractmethod
    def _fit(self, setup: ControlSetup, policy: Policy, progress: Progress) -> LearningCurve: ...

    @abstractmethod
    def _is_direct(self, setup: ControlSetup) -> bool:
        """Whether it solves equations, in place of descent."""

    def _manner(self, setup: ControlSetup) -> str:
        return ""

    def _setup(self, job: Job, approximator: Approximator, signature: Signature) -> ControlSetup:
        """`signature` has the solver's own defaults. Whoever sets a depth gets the paper's features
        of that depth. Otherwise fading terms join them, since a control rests on past moves, and
        the model's state does if the problem reads its channels."""
        payoff, is_open = job.payoff_as(ControlProblem), job.signature.depth is None
        if is_open and payoff.memoryless and job.model.sufficient_state:
            signature = signature.with_defaults(depth=0, with_state=True, fading=False)
        signature = signature.with_defaults(
            depth=DEFAULT_DEPTH, with_state=is_open and payoff.reads_channels, fading=is_open
        )
        setup = job.setup(payoff, job.steps_for(payoff.default_steps), signature, approximator)
        calculus = payoff.calculus or ("ito" if job.model.traded else "stratonovich")
        setup = replace(setup, layout=ControlLayout(calculus))
        # These two refuse a scheme that has no limit, and a false claim.
        dynamics = Dynamics(setup)
        if payoff.linear_quadratic:
            Quadratic(dynamics)
        check_claims(setup)
        if self.policy == "time_varying" and signature.fading is True:
            channels = len(setup.signature.channels)
            setup = setup.with_fading(TIME_VARYING_TERMS // channels - setup.signature.depth)
        setup = with_memory(setup, by_default=False, linear=True)
        self._check_size(setup)
        return setup

    def _check_size(self, setup: ControlSetup) -> None:
        size, steps = self._terms(setup), setup.grid.steps
        depth = f"signature.depth={setup.signature.depth}"
        if size > MAX_FEATURES:
            raise InputError(
                f"{depth}: gives a policy {size:,} terms, past the limit of {MAX_FEATURES:,}"
            )
        whitening = 5 * size if self.policy in ("deep", "time_varying") else 0
        setup.hardware.require(
            8 * steps * size * (SCALING_COPIES + whitening),
            depth,
            f"use a lower depth or fewer than {steps} steps",
        )

    def _linear(self, job: Job) -> Approximator:
        if job.approximator is not None and not isinstance(job.approximator, Linear):
            raise InputError(
                f"solver={self.label()} cannot use approximator={job.approximator.label()}: it is "
                "linear; solver=deep_control takes a network"
            )
        return job.approximator or Linear()

    def _words(self, setup: ControlSetup) -> tuple[Word, ...]:
        return setup.signature.words

    def _terms(self, setup: ControlSetup) -> int:
        signature = setup.signature
        return len(self._words(setup)) + len(signature.channels) * len(signature.fading or ())

    def _features(self, setup: ControlSetup) -> Features:
        return setup.features(setup.signature.refinement, self._words(setup))

    def _with_paths(self, setup: ControlSetup, train: int, closed_loop: bool) -> ControlSetup:
        """Long paths say more each and cost more each, so the counts fall with the steps."""
        steps = setup.grid.steps
        validation, test = _paths(2**19, steps, 256), _paths(2**25, steps, 4096)
        if has_gaussian_variates(setup):
            # Control variates are worth hundreds of paths each, and most where the cost of the
            # policy is all but a quadratic in the path.
            test = _paths(2**23, steps, 4096)
            if not _obstacle(setup, closed_loop) and setup.model.underlyings == 1:
                validation = max(validation // 2, 256)
                test = max(test // 4, 2048) if self._is_direct(setup) else test
        return setup.with_paths(train, validation, test)


class FeedbackSolver(ControlSolver):
    closed_loop: bool | None = None
    """Whether the policy also sees the controlled state. Left out, it does where bounds or limits
    make the best control depend on it, or if it takes that to reach an `accuracy`."""

    def richer(self, stated: Job, rule: ControlRule) -> Job:
        assert rule.setup.job
        is_open = self.closed_loop is None and not rule.module.closed_loop
        if is_open and getattr(self, "fit", None) != "direct":
            return with_solver(rule.setup.job, closed_loop=True)
        return rule.setup.job

    def _is_closed(self, setup: ControlSetup) -> bool:
        return bool(getattr(setup.job and setup.job.solver, "closed_loop", self.closed_loop))

    def _setup(self, job: Job, approximator: Approximator, signature: Signature) -> ControlSetup:
        setup = super()._setup(job, approximator, signature)
        if self.closed_loop is not None:
            return setup
        # Whoever sets a depth gets the paper's open loop. A Taylor scheme makes a closed one slow.
        payoff, is_open = setup.payoff, job.signature.depth is None and Dynamics(setup).order == 1
        is_closed = payoff.has_limits or (
            is_open and payoff.control_bounds and not payoff.memoryless
        )
        return replace(setup, job=with_solver(job, closed_loop=bool(is_closed)))


class LinearControl(FeedbackSolver):
    """A policy that is linear in the signature."""

    fit: Literal["auto", "direct", "sgd"] = "auto"
    """A direct solve, or stochastic gradient descent. `auto` is direct wherever possible."""
    time_varying: bool = False
    """Whether each step has its own coefficients, on the terms that are linear in the path."""
    updates: Annotated[int, within("[1, 1e8]")] | None = None
    """The steps of `fit=sgd`."""
    learning_rate: Annotated[float, within("(0, 1e6]")] | None = None
    """The learning rate of `fit=sgd`."""

    @property
    def policy(self) -> str:
        return "time_varying" if self.time_varying else "linear"

    def plan_policy(self, job: Job) -> ControlSetup:
        signature = job.signature.with_defaults(kind="signature")
        if self.time_varying and signature.fading is not False:
            # The level and fading terms do more than as many plain terms.
            signature = signature.with_defaults(depth=1)
        setup = self._setup(job, self._linear(job), signature)
        train = self._direct_paths(setup) if self._is_direct(setup) else self._descent_paths(setup)
        return self._with_paths(setup, train, self._is_closed(setup))

    def build(self, setup: ControlSetup) -> ControlRule:
        policy = TimeVaryingPolicy if self.time_varying else LinearPolicy
        return ControlRule(setup, policy(setup, self._features(setup), self._is_closed(setup)))

    def longer(self, stated: Job, rule: ControlRule) -> Job:
        job = super().longer(stated, rule)
        solver = job.solver
        assert isinstance(solver, LinearControl)
        if self.updates or solver._is_direct(rule.setup):
            return job
        return with_solver(job, updates=GROWTH * solver._training(rule.setup).updates)

    def _fit(self, setup: ControlSetup, policy: Policy, progress: Progress) -> LearningCurve:
        if not self._is_direct(setup):
            return descend(setup, policy, self._training(setup), progress)
        fit = direct.fit_time_varying if self.time_varying else direct.fit_constant
        fit(setup, policy, progress)
        return []

    def _manner(self, setup: ControlSetup) -> str:
        if self._is_closed(setup):
            return " in closed loop by gradient descent"
        return " solved directly" if self._is_direct(setup) else " by gradient descent"

    def _words(self, setup: ControlSetup) -> tuple[Word, ...]:
        """With time-varying coefficients, the terms that are linear in the path. Of those with a
        given length and channel, one is enough: the others follow from it and from the time."""
        words = setup.signature.words
        if not self.time_varying:
            return words
        end = -1 if setup.signature.kind == "logsignature" else 0
        return tuple(w for w in words if w[end] != TIME and w.count(TIME) == len(w) - 1)

    def _is_direct(self, setup: ControlSetup) -> bool:
        obstacle = _obstacle(setup, self._is_closed(setup))
        if obstacle and self.fit == "direct":
            raise InputError(f"solver.fit=direct: {obstacle}; use solver.fit=sgd")
        return not obstacle and self.fit != "sgd"

    def _training(self, setup: ControlSetup) -> Training:
        training = default_training(setup, self._is_closed(setup), rate=0.16)
        rate = self.learning_rate or training.learning_rate
        return replace(training, updates=self.updates or training.updates, learning_rate=rate)

    def _descent_paths(self, setup: ControlSetup) -> int:
        training, steps = self._training(setup), setup.grid.steps
        setup.hardware.require(
            8 * MINIBATCH_COPIES * steps * self._terms(setup) * training.batch_paths,
            f"signature.depth={setup.signature.depth}",
            f"use a lower depth or fewer than {steps} steps",
        )
        return training.updates * training.batch_paths

    def _direct_paths(self, setup: ControlSetup) -> int:
        steps, size = setup.grid.steps, self._features(setup).size
        # The gradient's control variate takes out most noise, and less with more channels.
        enough = _paths(2**20, steps, 1024) * setup.model.underlyings
        if self.time_varying:
            enough = max(enough, PATHS_PER_TERM * (1 + size))
            least = LEAST_PATHS_PER_TERM * (1 + size)
            setup.hardware.require(
                direct.time_varying_bytes(steps, size, Dynamics(setup).controls, least),
                f"steps={steps}",
                f"the direct time_varying solve holds {least:,} paths, so try solver.fit=sgd",
            )
        most = _paths(2**22, steps, 2048)
        return min(most, enough) if has_gaussian_variates(setup) else most


class DeepControl(FeedbackSolver):
    """The paper's network on the log-signature: two hidden layers of 30 plus its dimension.

    For `hedge` and `trading`, `deep_hedging` stands in.
    """

    @property
    def policy(self) -> str:
        return "deep"

    def plan_policy(self, job: Job) -> ControlSetup:
        network = job.approximator or MLP()
        setup = self._setup(job, network, job.signature.with_defaults(kind="logsignature"))
        if not isinstance(network, Network):
            raise InputError(
                f"solver=deep_control cannot use approximator={network.label()}: it takes a "
                "network; solver=linear_control is the linear policy"
            )
        training = self._training(setup)
        network = network.with_defaults(
            width=30 + len(setup.signature.words),
            layers=2,
            updates=training.updates,
            learning_rate=training.learning_rate,
        )
        job.hardware.require(*network.training_memory(setup.grid.steps * training.batch_paths))
        train = training.updates * training.batch_paths
        return self._with_paths(replace(setup, approximator=network), train, self._is_closed(setup))

    def build(self, setup: ControlSetup) -> ControlRule:
        return ControlRule(setup, DeepPolicy(setup, self._features(setup), self._is_closed(setup)))

    def _fit(self, setup: ControlSetup, policy: Policy, progress: Progress) -> LearningCurve:
        return descend(setup, policy, self._training(setup), progress)

    def _is_direct(self, setup: ControlSetup) -> bool:
        return False

    def _manner(self, setup: ControlSetup) -> str:
        network = f" ({setup.approximator.label()})"
        return f" in closed loop{network}" if self._is_closed(setup) else network

    def _training(self, setup: ControlSetup) -> Training:
        network, training = (
            setup.approximator,
            default_training(setup, self._is_closed(setup), rate=0.02),
        )
        assert isinstance(network, Network)
        rate = network.learning_rate or training.learning_rate
        return replace(training, updates=network.updates or training.updates, learning_rate=rate)


class ExpectedSignature(ControlSolver):
    """The linear policy that is best according to the expected signature."""

    def plan_policy(self, job: Job) -> ControlSetup:
        signature = job.signature.with_defaults(kind="signature", fading=False)
        setup = self._setup(job, self._linear(job), signature)
        if obstacle := _obstacle(setup, closed_loop=False) or expected_signature.obstacle(setup):
            raise InputError(
                f"solver=expected_signature: has no linearisation, since {obstacle}; "
                "use solver=linear_control"
            )
        expected_signature.check_size(setup)
        return self._with_paths(setup, _paths(2**22, setup.grid.steps, 2048), closed_loop=False)

    def build(self, setup: ControlSetup) -> ControlRule:
        return ControlRule(setup, LinearPolicy(setup, self._features(setup), closed_loop=False))

    def _fit(self, setup: ControlSetup, policy: Policy, progress: Progress) -> LearningCurve:
        expected_signature.fit(setup, policy, progress)
        return []

    def _is_direct(self, setup: ControlSetup) -> bool:
        return True


def _obstacle(setup: ControlSetup, closed_loop: bool) -> str | None:
    """Why the cost is not a quadratic in a linear policy's coefficients, if it is not."""
    payoff = setup.payoff
    if objective := risk_measure(setup):
        return f"objective={objective.label()} is not a mean"
    if not payoff.linear_quadratic:
        return f"payoff={payoff.label()} is not linear-quadratic"
    if payoff.control_bounds:
        return "payoff.control_bounds clips the control"
    if payoff.has_limits:
        return "limits on the state cut back the control"
    return "solver.closed_loop=true is not quadratic in its gain" if closed_loop else None


def _paths(path_steps: int, steps: int, least: int) -> int:
    """The power of two of paths that comes nearest to `path_steps`."""
    return max(1 << round(math.log2(path_steps / max(steps, 64))), least)
