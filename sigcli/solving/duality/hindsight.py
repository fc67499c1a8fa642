"""The inner problem of the bound: the least penalised cost on a path that is known in advance."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.traits import behaves_as
from sigcli.solving.approximators.training import Sample
from sigcli.solving.objectives import Entropic, Objective

LEAST_RATIO = 0.05


class Followed(NamedTuple):
    """What a policy does along some paths."""

    known: Tensor
    """(steps, count, paths): what a penalty should see at each step's start, beside the model."""
    terms: Tensor
    """(steps, count, paths): the problem's own terms with mean zero given the past, if any."""
    course: Sample
    """All that the inner problem needs."""


class Forecast(NamedTuple):
    """Of the quantities that a `Hindsight` asks for. Each is (size, steps, paths)."""

    means: Tensor
    """What is expected at the step's start."""
    surprises: Tensor
    """What the step's noise adds, with mean zero given the past."""


class Hindsight(ABC):
    """It names `size` quantities for each step, such as the value in each of some states. Its
    penalty is linear in their surprises, with weights that are known when the control is chosen.

    Its values are costs, or with an `aversion` a, exp(a · (cost − `shift`)) / a. So the least
    mean value is the least mean cost, or the least entropic risk.
    """

    size: int
    aversion: float = 0.0
    shift: float = 0.0
    footprint: int = 16
    """The numbers that `follow` holds for each path and step."""
    updates: int = 400
    samples: int = 2**12
    """The default descent, and the paths times steps of its minibatches. They suit what each
    sample costs and says."""
    remedy: str = ""
    """What else than more training would narrow its gap."""

    @abstractmethod
    def follow(self, batch: Batch) -> Followed: ...

    @abstractmethod
    def prepare(self, course: Sample) -> None:
        """Fix its scales from some training paths."""

    @abstractmethod
    def misses(self, course: Sample, forecast: Forecast) -> Tensor:
        """(size, steps, paths): by how much each quantity exceeds its forecast, once the penalties
        of the later steps have taken out their noise."""

    def tune(self, course: Sample, forecast: Forecast) -> None:  # noqa: B027
        """Choose how finely to solve, from a few training paths and the fitted forecast."""

    @abstractmethod
    def values(self, course: Sample, forecast: Forecast) -> tuple[Tensor, Tensor]:
        """On each path, the policy's penalised value, and one that no control is below."""

    def valued(self, costs: Tensor) -> Tensor:
        if not self.aversion:
            return costs
        return torch.exp(self.aversion * (costs - self.shift)) / self.aversion

    def unit(self, means: Tensor) -> Tensor | float:
        """What a unit of cost adds to a value, where the cost to come has these means."""
        return (self.aversion * means).clamp(-200, 200).exp() if self.aversion else 1.0

    def missed(self, values: Tensor, means: Tensor, surprises: Tensor) -> Tensor:
        """In units of cost, by how much values exceed a forecast of the cost to come."""
        if not self.aversion:
            return values - means - surprises
        ratios = self.aversion * (values / self.unit(means) - surprises)
        return ratios.clamp(min=LEAST_RATIO).log() / self.aversion


def aversion_of(objective: Objective | None) -> float | str:
    """0 for the mean. Other objectives than these two have no bound, and this says so."""
    if objective is None or objective.is_mean:
        return 0.0
    if behaves_as(objective, Entropic):
        return objective.aversion
    return f"objective={objective.label()} has none; mean and entropic have"
