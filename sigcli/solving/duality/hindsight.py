"""The inner problem of the bound: the least penalised cost on a path that is known in advance."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.errors import InputError
from sigcli.core.traits import behaves_as
from sigcli.solving.approximators.training import Sample
from sigcli.solving.objectives import Entropic, Objective


class NoBound(InputError):
    """Its text is the reason, which shows only once the paths are solved."""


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

    Its values are costs less `shift`, or with an `aversion` a, exp(a · (cost − `shift`)) / a.
    So the least mean value is the least mean cost, or the least entropic risk.
    """

    size: int
    aversion: float = 0.0
    shift: float = 0.0
    footprint: int = 16
    """The numbers that `follow` holds for each path and step."""
    starts_neutral: bool = False
    """Whether its quantities are nearly those without aversion, and are fitted so at first."""
    updates: int = 400
    samples: int = 2**12
    """The default descent, and the paths times steps of its minibatches. They suit what each
    sample costs and says."""
    trust: float | None = None
    """With an aversion, whoever knows that a forecast will prove too high gains by first losing
    money, and that gain compounds. A convex problem can prevent it: its `values` then let controls
    go only this share of the way from the policy to any other, and the gap is at most theirs over
    this share. None says that it cannot."""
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

    @contextmanager
    def neutral(self) -> Iterator[None]:
        """As if it had no aversion."""
        aversion, self.aversion = self.aversion, 0.0
        try:
            yield
        finally:
            self.aversion = aversion

    def valued(self, costs: Tensor) -> Tensor:
        if not self.aversion:
            return costs - self.shift
        return torch.exp(self.aversion * (costs - self.shift)) / self.aversion

    def unit(self, means: Tensor) -> Tensor | float:
        """What a unit of cost adds to a value, where the cost to come has these means."""
        return (self.aversion * means).clamp(-200, 200).exp() if self.aversion else 1.0


def aversion_of(objective: Objective | None) -> float | str:
    """0 for the mean. Other objectives than these two have no bound, and this says so."""
    if objective is None or objective.is_mean:
        return 0.0
    if behaves_as(objective, Entropic):
        return objective.aversion
    return f"objective={objective.label()} has none; mean and entropic have"
