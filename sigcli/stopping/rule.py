"""What a fitted stopping rule offers, whichever approximator is inside."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from torch import Tensor, nn

from sigcli.approximators.training import LearningCurve, Sample
from sigcli.core.batch import Batch
from sigcli.core.errors import InputError
from sigcli.core.progress import Progress
from sigcli.stopping.contract import StoppingProblem, offers, steps_per_date, underlying_on_dates
from sigcli.stopping.increments import Martingale, StepNoise, step_noise

AMERICAN, EUROPEAN = 0, 1


class Valuation(NamedTuple):
    """Both are (rows, claims, paths), discounted to today."""

    continuation: Tensor
    increments: Tensor
    """The martingale's change over the row's step."""


class StoppingRule(nn.Module, ABC):
    """Continuation values, and the coefficients of a martingale that hedges them.

    With a martingale its rows are the steps, and it values two claims: the option and its European
    twin, whose hedge sharpens that estimate. Without one its rows are the dates.
    """

    with_extras: ClassVar[bool]
    """Whether the martingale uses the model's `extra_innovations`."""
    width: int
    """About how many numbers a path and step need at once."""

    def __init__(self, problem: StoppingProblem, martingale: Martingale) -> None:
        super().__init__()
        self.martingale = martingale
        self.hedged = martingale != "none"
        self.claims = 2 if self.hedged else 1
        self.rows_per_date = steps_per_date(problem) if self.hedged else 1
        self.features = problem.features(steps_per_date(problem) // self.rows_per_date)
        noise = step_noise(problem, problem.example, martingale, self.with_extras)
        self.term_count, self.normal_count = noise.terms.shape[1], noise.normals.shape[1]

    @abstractmethod
    def value(self, features: Tensor, noise: StepNoise) -> Valuation:
        """From (rows, size, paths) features and each row's noise."""

    @abstractmethod
    def fit(self, problem: StoppingProblem, progress: Progress) -> LearningCurve: ...

    def check_noise(self, problem: StoppingProblem) -> None:
        """Refuse another problem whose model does not feed this rule's martingale."""
        noise = step_noise(problem, problem.example, self.martingale, self.with_extras)
        if (noise.terms.shape[1], noise.normals.shape[1]) != (self.term_count, self.normal_count):
            raise InputError(
                f"model={problem.model.label()}: has other innovations than the stored martingale "
                "was fitted on; a rule from solver=primal can be scored on it"
            )

    def inputs(self, problem: StoppingProblem, batch: Batch) -> tuple[Tensor, StepNoise]:
        noise = step_noise(problem, batch, self.martingale, self.with_extras)
        return self.features(batch.channels), noise

    def training_sample(self, problem: StoppingProblem, batch: Batch) -> Sample:
        """The features, the terms, the normals, the rewards and where they are allowed, by row."""
        features, noise = self.inputs(problem, batch)
        offered = offers(problem, underlying_on_dates(problem, batch.channels))
        return features, *noise, *offered.spread(self.rows_per_date)

    def forward(self, channels: Tensor) -> Tensor:
        """From channels to the discounted continuation values on all dates but the last."""
        features = self.features(channels)
        counts = self.term_count, self.normal_count
        silence = (features.new_zeros(len(features), n, features.shape[2]) for n in counts)
        valuation = self.value(features, StepNoise(*silence))
        return valuation.continuation[:: self.rows_per_date, AMERICAN]
