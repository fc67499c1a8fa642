"""A policy as a rule: scored, applied and shown."""

from dataclasses import replace
from typing import Self

import torch
from torch import Tensor

from sigcli.control import evaluation
from sigcli.control.display import SHOWN_PATHS, controls_figure
from sigcli.control.dynamics import Dynamics
from sigcli.control.policies import Policy
from sigcli.control.problem import ControlProblem, ControlSetup, has_exact_optimum
from sigcli.control.shape import inner_problem
from sigcli.core.batch import Batch
from sigcli.core.figures import Figures, learning_figure
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
from sigcli.solving.approximators.base import Network
from sigcli.solving.approximators.training import LearningCurve
from sigcli.solving.duality.hindsight import Hindsight
from sigcli.solving.duality.rule import BoundedRule
from sigcli.solving.rule import Answers, References
from sigcli.solving.scoring import Evaluation


class ControlRule(BoundedRule[ControlProblem, Policy]):
    def __init__(self, setup: ControlSetup, policy: Policy) -> None:
        super().__init__(setup, policy, policy.features)

    def evaluate(self, progress: Progress) -> Evaluation:
        found = self.bounded(evaluation.scored(self.setup, self.module, progress), progress)
        return evaluation.completed(self.setup, self.module, found)

    @property
    def has_exact_optimum(self) -> bool:
        payoff = self.setup.payoff
        return has_exact_optimum(self.setup) and not (payoff.control_bounds or payoff.has_limits)

    def hindsight(self, aversion: float) -> Hindsight | str:
        return inner_problem(self.setup, self.module, aversion)

    def remedies(self) -> list[str]:
        setup, policy = self.setup, self.module
        is_deep = isinstance(setup.approximator, Network)
        helps = {
            "fit a policy on this model": policy.features.model != setup.model,
            "use solver.time_varying=true": self.has_exact_optimum and not policy.whitens,
            "use solver.closed_loop=true": not policy.closed_loop and policy.is_stepwise,
            "use signature.fading=true": not (setup.signature.fading or setup.payoff.memoryless),
            "use solver=deep_control": not is_deep,
            "raise approximator.updates": is_deep,
        }
        return [remedy for remedy in helps if helps[remedy]]

    def apply(self, channels: Tensor) -> Answers:
        trajectory, columns = self.module(channels), {}
        controls = torch.nn.functional.pad(trajectory.controls, (0, 0, 0, 1), value=torch.nan)
        for name, components in (("state", trajectory.states), ("control", controls)):
            for number, component in enumerate(components.numpy(), start=1):
                columns[name if len(components) == 1 else f"{name}_{number}"] = component
        return Answers(list(range(0, len(channels), self.features.every)), columns, cumulative=True)

    def outcomes(self, batch: Batch) -> dict[str, Tensor]:
        return evaluation.costs(
            self.module, self.setup.payoff.benchmark(self.setup.grid.horizon), batch
        )

    def figures(self, curve: LearningCurve, references: References) -> Figures:
        """The first component of the driver, the state and the control."""
        setup, payoff = self.setup, self.setup.payoff
        paths = min(SHOWN_PATHS, setup.paths.count(Stream.TEST))
        channels = setup.sampler.sample(Stream.TEST, paths).channels
        trajectory = self.module(channels)
        samples = {
            "times": setup.grid.times(),
            "driver": channels[:: setup.signature.refinement, 0],
            "state": trajectory.states[0],
            "control": trajectory.controls[0],
        }
        if (benchmark := payoff.benchmark(setup.grid.horizon)) is not None:
            samples["benchmark"] = torch.tensor(benchmark)
        arrays = {name: values.cpu().numpy() for name, values in samples.items()}
        arrays |= {} if references.optimal is None else {"optimal": references.optimal}
        controls = controls_figure(payoff.benchmark_name, arrays)
        return {"controls": controls} | learning_figure(
            curve, "risk" if setup.objective else "cost"
        )

    def under(self, setup: ControlSetup) -> Self:
        rule = super().under(replace(setup, layout=self.setup.layout))
        rule.module.dynamics = Dynamics(rule.setup)
        return rule
