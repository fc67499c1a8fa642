"""A frozen rule at some inputs, and its two bounds on each path."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.models.base import TradedModel
from sigcli.stopping.contracts.moves import Jump
from sigcli.stopping.layout import StoppingSetup, market_of
from sigcli.stopping.learners.encoder import watched
from sigcli.stopping.learners.valuer import Valuer
from sigcli.stopping.machine import Induction, Valuation
from sigcli.stopping.recursion import HOLDER, ISSUER, NO_MOVE, Array


class Bounds(NamedTuple):
    """Each path's part in the estimates."""

    lower: Tensor
    """(branches, paths). See `Scenario.branches`."""
    upper: Tensor
    """The same as `lower` if there is no martingale."""
    european: Tensor | None
    martingale: Tensor
    """Where the fitted martingale of the leading states ends."""
    crossings: Tensor
    """(jumps, paths): whether the price gets to the other side of each of the contract's jumps."""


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

    def valuation(self, batch: Batch) -> Valuation:
        return self.valuer.valuation(self.setup, batch, self.unit)

    def bounds(self, batch: Batch) -> Bounds:
        machine, valuation = self.valuer.machine, self.valuation(batch)
        lower = machine.induct(valuation, ISSUER)
        upper = machine.induct(valuation, HOLDER) if self.valuer.hedged else lower
        european = None if machine.twin is None else torch.from_numpy(lower.values[machine.twin])
        martingale = torch.from_numpy(valuation.fitted_martingale)
        low, high = (torch.from_numpy(self.held(found)) for found in (lower, upper))
        return Bounds(low, high, european, martingale, self._crossings(batch))

    def held(self, found: Induction) -> Array:
        """(branches, paths)"""
        start, branches = self.valuer.machine.start, self.branches
        return found.values[[start]] if branches is None else found.held[0, branches]

    def _crossings(self, batch: Batch) -> Tensor:
        setup = self.setup
        if not (jumps := setup.payoff.jumps(setup.grid)):
            return torch.empty(0, len(batch))
        price = setup.payoff.price(batch.channels[:, : setup.model.underlyings])
        crossings = []
        for jump in jumps:
            is_across = (price[1:] > jump.level) != (price[0] > jump.level)
            crossings.append((is_across * watched(setup, jump, price)).amax(0))
        return torch.stack(crossings).cpu()

    def stake(self, jump: Jump) -> float:
        """How much more a path pays that stays on one side of the jump than on the other."""
        assert self.first_values is not None
        prices = self.first_values[None, : self.setup.model.underlyings]
        today = float(self.setup.payoff.price(prices))
        if not today or jump.level / today <= 0:
            return 0.0
        cash = self.todays_cash([side * jump.level / today for side in (0.999, 1.001)])
        machine = self.valuer.machine
        nothing = np.zeros((2, 1, machine.fitted_states, 2))
        below, above = machine.induct(Valuation(cash, nothing), HOLDER).values[machine.start]
        return float(abs(below - above))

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

    def todays_cash(self, starts: Sequence[float] = (1.0,), assets: slice = slice(None)) -> Array:
        """(slots, starts), on paths that stay at today's values, with these prices times each."""
        assert self.first_values is not None
        flat = self.first_values.repeat(self.setup.fine_grid.steps + 1, 1, len(starts))
        flat[:, : self.setup.model.underlyings][:, assets] *= flat.new_tensor(starts)
        return self.valuer.machine.cash(self.setup.payoff, market_of(self.setup, flat)).numpy()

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
