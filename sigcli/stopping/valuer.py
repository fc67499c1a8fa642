"""The fitted part of a stopping rule, whichever approximator is inside."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from torch import Tensor, nn

from sigcli.core.batch import Batch
from sigcli.core.progress import Progress
from sigcli.solving.approximators.training import LearningCurve, Sample
from sigcli.stopping.exercise import OPTION, StoppingSetup, rewards_on_dates, underlying_on_dates
from sigcli.stopping.increments import Martingale, StepNoise, step_noise


class Valuation(NamedTuple):
    """Both are (rows, claims, paths), discounted to today."""

    continuation: Tensor
    increments: Tensor
    """The martingale's change over the row's step."""


class Valuer(nn.Module, ABC):
    """Continuation values, and the coefficients of a martingale that hedges them.

    With a martingale its rows are the steps, and it values two claims: the option and its European
    twin, whose hedge sharpens that estimate. Without one its rows are the dates.
    """

    with_extras: ClassVar[bool]
    """Whether the martingale uses the model's `extra_innovations`."""
    footprint: int
    """About how many numbers a path and step need at once."""

    def __init__(self, setup: StoppingSetup, martingale: Martingale) -> None:
        super().__init__()
        self.martingale = martingale
        self.hedged = martingale != "none"
        self.claims = 2 if self.hedged else 1
        stride = setup.payoff.schedule(setup.grid).stride
        self.rows_per_date = stride if self.hedged else 1
        self.features = setup.features(stride // self.rows_per_date)
        self.term_count: int = setup.layout["terms"]
        self.normal_count: int = setup.layout["normals"]

    @abstractmethod
    def value(self, features: Tensor, noise: StepNoise) -> Valuation:
        """From (rows, size, paths) features and each row's noise."""

    @abstractmethod
    def fit(self, setup: StoppingSetup, progress: Progress) -> LearningCurve: ...

    def inputs(self, setup: StoppingSetup, batch: Batch) -> tuple[Tensor, StepNoise]:
        noise = step_noise(setup, batch, self.martingale, self.with_extras)
        return self.features(batch.channels), noise

    def training_sample(self, setup: StoppingSetup, batch: Batch) -> Sample:
        """The features, the terms, the normals, the rewards and where they are allowed, by row."""
        features, noise = self.inputs(setup, batch)
        rewards = rewards_on_dates(setup, underlying_on_dates(setup, batch.channels))
        return features, *noise, *rewards.spread(self.rows_per_date)

    def forward(self, channels: Tensor) -> Tensor:
        """From channels to the discounted continuation values on all dates but the last."""
        features = self.features(channels)
        counts = self.term_count, self.normal_count
        silence = (features.new_zeros(len(features), n, features.shape[2]) for n in counts)
        valuation = self.value(features, StepNoise(*silence))
        return valuation.continuation[:: self.rows_per_date, OPTION]
