"""The terms in which a contract is stated.

A contract is in one of a few states, which are numbered from 0. On given steps it offers moves,
each of which pays cash and leads to a state or ends the contract.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from torch import Tensor

from sigcli.core.grid import Grid
from sigcli.core.source import Source

END = -1
"""Where a move leads if it ends the contract."""

States = int | Sequence[int]


@dataclass(frozen=True)
class Move:
    """One thing that can happen to a contract.

    `cash` and `when` have a column a path, and a row for each step of the grid or for each step of
    their `Choice`. A single value holds for all.
    """

    name: str
    cash: Tensor | float = 0.0
    """What the holder gets, in the money of that time."""
    to: States | None = None
    """The next state, or one for each of the `states`, or `END`. Left out, the state stays."""
    states: States | None = None
    """The states in which it can be made. Left out, all."""
    when: Tensor | bool = True
    """Where it can be made."""
    by: Literal["holder", "issuer", "path"] = "holder"
    """Who decides. A move by the path is made wherever it can be."""


class Choice:
    """On each of these steps, at most one of the moves is made: the first that its side wants.

    Choices that share a step come one after the other, in the order in which they are listed.
    """

    def __init__(self, steps: Sequence[int], *moves: Move) -> None:
        self.steps, self.moves = list(steps), moves


class Jump(NamedTuple):
    """Says that a contract's value jumps where its `price` is at this level on these steps. The
    martingale then gets terms that jump there too, without which the upper bound is loose."""

    steps: Sequence[int]
    level: float


class Margins(NamedTuple):
    """Says that a state's value is best learnt as what it adds to the value of another."""

    over: Sequence[int]
    """For each state, a later one or `END`."""
    counts: Tensor
    """(steps, states): false where the state adds nothing, as a right that cannot be used."""


@dataclass(frozen=True)
class Market:
    """What a contract sees of some paths."""

    model: Source
    grid: Grid
    channels: Tensor
    """(steps + 1, channels, paths)"""

    @property
    def prices(self) -> Tensor:
        """(steps + 1, assets, paths)"""
        return self.channels[:, : self.model.underlyings]

    @cached_property
    def discounts(self) -> Tensor:
        """(steps + 1, 1): today's value of a unit of money that is paid on each step."""
        return self.model.discounts(self.grid.times(self.channels)[:, None])
