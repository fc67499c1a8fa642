"""The terms in which a contract is stated.

A contract is in one of a few states. At given times it offers moves, each of which pays cash and
leads to a state or ends the contract.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from sigcli.core.errors import InputError
from sigcli.core.grid import EXACT, Grid
from sigcli.core.source import Source

END = "ended"
"""Where a move leads if it ends the contract."""

State = int | str
States = State | Sequence[State]


@dataclass(frozen=True)
class Move:
    """One thing that can happen to a contract.

    `cash` and `when` are single values, or tensors with a column for each path. Their rows are the
    steps + 1 times of the market, or the times of their `Choice`.
    """

    name: str
    """What `apply` and the figures call it."""
    cash: Tensor | float = 0.0
    """What the holder gets, in the money of that time."""
    _: KW_ONLY
    by: Literal["holder", "issuer", "path"] = "holder"
    """Who decides. A move by the path is made wherever it can be."""
    when: Tensor | bool = True
    """Where it can be made."""
    states: States | None = None
    """The states in which it can be made. Left out, all."""
    to: States | None = None
    """The next state, or one for each of the `states`, or `END`. Left out, the state stays."""
    adds: int = 0
    """In place of `to`, where states are numbers: what it adds to the state. It can be made only
    where the sum is a state too."""


class Choice:
    """At each of these times, at most one of the moves is made: the first that its side wants.

    Choices that share a time come one after the other, in the order in which they are listed.
    """

    def __init__(self, times: Sequence[float], *moves: Move) -> None:
        self.times, self.moves = times, moves


class Jump(NamedTuple):
    """Says that a contract's value jumps where its `price` is at this level, at these times or at
    all. The martingale then gets terms that jump there too, which the upper bound needs."""

    level: float
    times: Sequence[float] | None = None


class Margins(NamedTuple):
    """Says that a state's value is best learnt as what it adds to the value of another."""

    over: Sequence[int | None]
    """For each state, the place of a later one in the list of states, if any."""
    counts: Tensor
    """(steps, states): false where the state adds nothing, as a right that cannot be used."""


@dataclass(frozen=True)
class Market:
    """What a contract sees of some paths. Each tensor has a row for each of the `times`."""

    model: Source
    grid: Grid
    simulated: Tensor
    """The channels on all simulated steps, which may be finer than the grid's."""

    @cached_property
    def times(self) -> list[float]:
        """Today's 0, and the end of each step, in years."""
        return self.grid.times().tolist()

    @property
    def channels(self) -> Tensor:
        """(steps + 1, channels, paths): all that the model shows."""
        return self._on_grid(self.simulated)

    @property
    def prices(self) -> Tensor:
        """(steps + 1, assets, paths)"""
        return self.channels[:, : self.model.underlyings]

    @cached_property
    def discounts(self) -> Tensor:
        """(steps + 1, paths or 1): what takes money of each time back to today, along the path."""
        return self._on_grid(self.model.discounts_along(self.simulated, self._simulated_grid))

    def bond(self, maturity: float) -> Tensor:
        """(steps + 1, paths or 1): the price of 1 that is paid at the maturity, and 0 from then."""
        model, times = self.model, self.grid.times()[:, None]
        model.check_curves(maturity, "maturity")
        if model.bond_prices:
            prices = self._on_grid(
                model.bond_prices(self.simulated, self._simulated_grid, maturity)
            )
        elif model.path_discounts:
            raise InputError(
                f"model={model.label()}: has random rates, and must define bond_prices"
            )
        else:
            prices = model.discounts(times.new_tensor(maturity)) / model.discounts(times)
        is_due = times >= maturity - EXACT * self.grid.horizon
        return torch.where(is_due.to(self.simulated.device), 0, prices.to(self.simulated))

    @cached_property
    def _simulated_grid(self) -> Grid:
        return self.grid.refined((len(self.simulated) - 1) // self.grid.steps)

    def _on_grid(self, series: Tensor) -> Tensor:
        return series[:: (len(self.simulated) - 1) // self.grid.steps]
