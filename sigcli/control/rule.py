"""A policy as a rule: scored, applied and shown."""

from dataclasses import replace
from typing import Self

import torch
from torch import Tensor

from sigcli.control import evaluation
from sigcli.control.display import SHOWN_PATHS, controls_figure
from sigcli.control.dynamics import Dynamics
from sigcli.control.policies import Policy
from sigcli.control.problem import ControlProblem, ControlSetup
from sigcli.core.batch import Batch
from sigcli.core.figures import Figures, learning_figure
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
from sigcli.solving.approximators.training import LearningCurve
from sigcli.solving.rule import Answers, References, Rule
from sigcli.solving.scoring import Evaluation


class ControlRule(Rule[ControlProblem, Policy]):
    acts_at_horizon = False

    def __init__(self, setup: ControlSetup, policy: Policy) -> None:
        super().__init__(setup, policy, policy.features)

    def evaluate(self, progress: Progress) -> Evaluation:
        return evaluation.evaluate(self.setup, self.module, progress)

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
