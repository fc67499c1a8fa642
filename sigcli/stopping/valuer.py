"""The fitted part of a stopping rule, whichever approximator is inside."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn

from sigcli.core.batch import Batch
from sigcli.core.grid import Grid
from sigcli.core.progress import Progress
from sigcli.solving.approximators.training import LearningCurve, Sample
from sigcli.solving.sampler import Sampler
from sigcli.stopping.exercise import StoppingSetup, rewards_on_dates, underlying_of
from sigcli.stopping.increments import Martingale, StepNoise, step_noise
from sigcli.stopping.rights import Rights


class Valuation(NamedTuple):
    """Both are (rows, claims, paths), in the terms of `Rewards`."""

    continuation: Tensor
    increments: Tensor
    """The martingale's change over the row's step."""

    def until_the_end(self, alive: Tensor) -> "Valuation":
        """Zero where the contract has ended, which is known when the step starts."""
        return Valuation(*(part * alive[:, None] for part in self))


class Valuer(nn.Module, ABC):
    """Continuation values, and the coefficients of a martingale that hedges them.

    With a martingale its rows are the steps, and beside the claims of `Rights` it values the
    European twin, whose hedge sharpens that estimate. Without one its rows are the coarsest even
    grid that holds the dates.
    """

    with_extras: ClassVar[bool]
    """Whether the martingale uses the model's `extra_innovations`."""
    footprint: int
    """About how many numbers a path and step need at once."""
    correction: Tensor
    """What validation paths showed today's continuation value to be short by."""
    waits: Tensor
    """Whether they showed that exercise between today and the horizon loses."""

    def __init__(self, setup: StoppingSetup, martingale: Martingale) -> None:
        super().__init__()
        self.setup, self.martingale = setup, martingale
        self.hedged = martingale != "none"
        schedule = setup.payoff.schedule(setup.grid)
        self.features = setup.features(1 if self.hedged else schedule.stride)
        self.schedule = schedule.coarsened(self.features.every)
        """The dates among the rows."""
        self.rights = Rights(self.schedule, setup.payoff.rights, setup.payoff.waiting, self.hedged)
        self.claims = self.rights.claims
        self.term_count: int = setup.layout["terms"]
        self.normal_count: int = setup.layout["normals"]
        self.adapted: dict[Grid, Valuer] = {}
        """Its fits on other grids, which all the strikes of a chain share."""
        self.register_buffer("correction", torch.zeros(()))
        self.register_buffer("waits", torch.zeros((), dtype=torch.bool))

    @abstractmethod
    def value(self, features: Tensor, noise: StepNoise, alive: Tensor) -> Valuation:
        """From (rows, size, paths) features, each row's noise, and where the contract is alive."""

    @abstractmethod
    def fit(self, progress: Progress, start: Self | None = None) -> LearningCurve:
        """`start` is a fit of the same problem on another grid, which may shorten this one."""

    def fitted_on(self, allowed: Tensor, continuation: Tensor) -> Tensor:
        """Where the continuation values are estimates, and not only a reason to hold."""
        return torch.ones_like(allowed)

    @property
    def bytes_per_training_path(self) -> int:
        """What the fit holds of each, if it holds them all at once."""
        return 0

    @property
    def sampler(self) -> Sampler:
        """The training paths."""
        spreads = {key: self.setup.layout.get(key, 0.0) for key in ("start_spread", "unit_spread")}
        # A full martingale explains nearly all of a step, so its fit hardly depends on the law.
        return replace(self.setup.sampler, enriched=self.martingale == "full", **spreads)

    def inputs(self, setup: StoppingSetup, batch: Batch) -> tuple[Tensor, StepNoise, Tensor]:
        noise = step_noise(setup, batch, self.martingale, self.with_extras, self.features.bounded)
        return self.features(batch.channels), noise, self.alive(batch.channels)

    def alive(self, channels: Tensor) -> Tensor:
        """(rows, paths)"""
        alive = self.setup.payoff.alive(underlying_of(self.setup, channels), self.setup.grid)
        return alive[: -1 : self.features.every]

    def training_sample(self, batch: Batch) -> Sample:
        """The features, the terms, the normals, `alive` and the parts of `Rewards`, by row."""
        features, noise, alive = self.inputs(self.setup, batch)
        rewards = rewards_on_dates(self.setup, batch.channels)
        return features, *noise, alive, *map(self.schedule.spread, rewards)

    def on_dates(self, valuation: Valuation) -> Tensor:
        """(dates, claims, paths): the continuation values on all dates but the last."""
        continuation = self.schedule.on_dates(valuation.continuation).clone()
        continuation[0] += self.correction
        return continuation

    def stops(self, channels: Tensor, continuation: Tensor) -> Tensor:
        """(dates + 1, rights, paths): the decisions, by the rights used before. They are taken in
        the model of the fit, at its rate and dividend, whichever model the paths come from."""
        stops = rewards_on_dates(self.setup, channels).exercised(self.rights.forgone(continuation))
        stops[1:-1] &= ~self.waits
        return stops

    def forward(self, channels: Tensor) -> Tensor:
        """`on_dates`, from the channels alone."""
        features = self.features(channels)
        counts = self.term_count, self.normal_count
        silence = (features.new_zeros(len(features), n, features.shape[2]) for n in counts)
        return self.on_dates(self.value(features, StepNoise(*silence), self.alive(channels)))
