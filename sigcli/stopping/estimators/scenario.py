"""A frozen rule at some inputs, and its two bounds on each path."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.noise import Stream
from sigcli.core.source import Source
from sigcli.models.base import TradedModel
from sigcli.solving.scoring import Means, Samples
from sigcli.stopping.layout import StoppingSetup, market_of
from sigcli.stopping.learners.valuer import Valuer
from sigcli.stopping.machine import Valuation
from sigcli.stopping.recursion import HOLDER, ISSUER, NO_MOVE, Array


class Bounds(NamedTuple):
    """Each path's part in the estimates."""

    lower: Tensor
    """(branches, paths). See `Scenario.branches`."""
    upper: Tensor
    """The same as `lower` if there is no martingale."""
    european: Tensor | None
    martingale: Tensor
    """Where the fitted martingale of the first state ends."""


class Opening(NamedTuple):
    """What is done today."""

    slots: tuple[int, ...]
    """Those of the moves that are made."""
    cash: float
    branch: int | None
    """Where they lead, unless they end the contract."""

    def worth(self, held: Sequence[float]) -> float:
        return self.cash + (0.0 if self.branch is None else held[self.branch])


@dataclass(frozen=True)
class Scenario:
    """The setup has the model, the contract and the grid. The valuer may have been fitted on
    others: the bounds hold for any rule."""

    setup: StoppingSetup
    valuer: Valuer
    unit: float = 1.0
    """The factor that takes this contract's prices to those of the valuer's."""
    start: float = 1.0
    """The factor on today's prices."""

    @property
    def source(self) -> Source:
        """What its paths are simulated from."""
        model = self.setup.model
        if self.start != 1 and isinstance(model, TradedModel) and not model.scalable:
            return model.started_at(self.start)
        return model

    def valuation(self, batch: Batch) -> Valuation:
        if self.start != 1 and self.source is self.setup.model:
            batch = batch.scaled(self.start, self.setup.model.underlyings)
        return self.valuer.valuation(self.setup, batch, self.unit)

    def bounds(self, batch: Batch) -> Bounds:
        machine, valuation, branches = self.valuer.machine, self.valuation(batch), self.branches
        lower = machine.induct(valuation, ISSUER)
        upper = machine.induct(valuation, HOLDER) if self.valuer.hedged else lower
        ends = (
            torch.from_numpy(found.values[:1] if branches is None else found.held[0, branches])
            for found in (lower, upper)
        )
        european = None if machine.twin is None else torch.from_numpy(lower.values[machine.twin])
        martingale = torch.from_numpy(valuation.fitted_martingale)
        return Bounds(next(ends), next(ends), european, martingale)

    @cached_property
    def first_values(self) -> Tensor | None:
        """(channels, 1), if all paths start alike."""
        model, first = self.setup.model, self.setup.sampler.example(16).channels[0].double()
        if (first != first[:, :1]).any():
            return None
        if isinstance(model, TradedModel):
            # The paths hold the spot only to their own precision.
            spots, prices = first.new_tensor(model.spots)[:, None], first[: model.underlyings]
            prices[:] = spots.where((prices / spots - 1).abs() < 1e-6, prices)
        return first[:, :1]

    @property
    def branches(self) -> list[int] | None:
        """The states that today's moves can lead to, each of which is valued apart.

        Where all paths start alike, today's moves need only be weighed against those values. That
        is far tighter than weighing them on each path, and keeps the kink of today's choice out of
        all differences. Where they do not, the one branch is the whole contract.
        """
        return None if self.first_values is None else self.valuer.machine.states_today

    def todays_cash(self, model: Source | None = None, start: float = 1.0) -> Array:
        """(slots, 1), in a model that starts where this one does, times `start`."""
        assert self.first_values is not None
        flat = self.first_values.repeat(self.setup.fine_grid.steps + 1, 1, 1)
        flat[:, : self.setup.model.underlyings] *= start
        market = replace(market_of(self.setup, flat), model=model or self.setup.model)
        return self.valuer.machine.cash(self.setup.payoff, market).numpy()

    def opening(self, held: Sequence[float], cash: Array | None = None) -> Opening:
        """The best moves for today, if the branches are worth this much, for its cash or this."""
        if (branches := self.branches) is None:
            return Opening((), 0.0, 0)
        machine, cash = self.valuer.machine, self._cash if cash is None else cash
        fitted = np.zeros((2, 1, machine.fitted_states, 1))
        fitted[0, 0, branches, 0] = held
        found = machine.induct(Valuation(cash, fitted), decay=0, record=True, steps=range(1))
        course = machine.follow(found.taken, steps=1)
        slots = machine.tables.slots[course.offers[course.offers != NO_MOVE]]
        state = int(course.states[0, 0])
        branch = branches.index(state) if state in branches else None
        return Opening(tuple(slots.tolist()), float(cash[slots].sum()), branch)

    def worth(self, held: Sequence[float]) -> float:
        """What the contract is worth, if the branches are worth this much."""
        return self.opening(held).worth(held)

    @cached_property
    def _cash(self) -> Array:
        return self.todays_cash()


def on_common_noise(
    scenarios: Sequence[Scenario],
    combine: Callable[[list[Bounds]], Samples],
    stream: Stream = Stream.TEST,
) -> Means:
    """The means of what `combine` makes of the scenarios' bounds on each path. Scenarios on one
    grid share their random numbers, so differences between them have little noise."""
    sources = [scenario.source for scenario in scenarios]
    distinct = [source for place, source in enumerate(sources) if sources.index(source) == place]

    def measure(*batches: Batch) -> Samples:
        pairs = zip(scenarios, sources, strict=True)
        return combine([s.bounds(batches[distinct.index(source)]) for s, source in pairs])

    first = scenarios[0]
    return Means(first.setup, measure, first.valuer.footprint, stream, distinct)
