"""A job as the user states it, and the solver interface that turns it into a fitted rule."""

from abc import abstractmethod
from typing import Annotated, Any, TypeVar

import torch
from torch import nn

from sigcli.approximators.base import Approximator
from sigcli.approximators.training import LearningCurve
from sigcli.core.grid import Grid
from sigcli.core.hardware import Hardware
from sigcli.core.progress import Progress
from sigcli.core.settings import Positive, Settings, Steps, within
from sigcli.features import Signature
from sigcli.models.base import Model
from sigcli.payoffs.base import Payoff
from sigcli.problem import Paths, Problem

PayoffT = TypeVar("PayoffT", bound=Payoff)


class Solver(Settings):
    @abstractmethod
    def plan(self, job: "Job") -> Problem[Any]:
        """Settle the job's defaults, and raise an `InputError` if it cannot be solved."""

    @abstractmethod
    def build(self, problem: Problem[Any]) -> nn.Module:
        """The rule before fitting, on the CPU. A stored rule is loaded into this."""

    @abstractmethod
    def fit_rule(self, problem: Problem[Any], rule: Any, progress: Progress) -> LearningCurve:
        """Fit `rule` in place, on the training and validation paths."""

    @abstractmethod
    def describe(self, problem: Problem[Any]) -> str:
        """The method, in a few words."""

    def new_rule(self, problem: Problem[Any]) -> nn.Module:
        """`build`, with the job's seed, dtype and device."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(problem.seed)
            rule = self.build(problem)
        dtype = getattr(rule, "required_dtype", problem.hardware.torch_dtype)
        return rule.to(problem.hardware.device, dtype)


class Job(Settings):
    """The whole config of one run. A key that is None is left to the solver."""

    model: Model
    payoff: Payoff
    solver: Solver
    approximator: Approximator | None = None
    hardware: Hardware = Hardware()
    signature: Signature = Signature()
    paths: Paths = Paths()
    seed: Annotated[int, within("[0, 1e18]")] = 0
    horizon: Annotated[float, within("[1e-9, 100]", "years")] = 1.0
    steps: Steps | None = None
    tolerance: Positive | None = None
    plots: bool | None = None

    def problem(
        self, payoff: PayoffT, steps: int, signature: Signature, approximator: Approximator
    ) -> Problem[PayoffT]:
        """The checked problem with a solver's choices. Its path counts are not yet settled."""
        problem = Problem(
            model=self.model,
            payoff=payoff,
            grid=Grid(self.horizon, steps),
            signature=signature.with_defaults(channels=self.model.signature_channels),
            approximator=approximator,
            paths=self.paths,
            hardware=self.hardware,
            seed=self.seed,
            tolerance=self.tolerance,
        )
        problem.check()
        return problem
