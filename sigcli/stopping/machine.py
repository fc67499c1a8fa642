"""A contract's terms on a simulation's grid, and the recursion that runs on them."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sigcli.core.errors import NumericalError
from sigcli.stopping import recursion
from sigcli.stopping.contracts.instrument import Instrument
from sigcli.stopping.contracts.moves import Market
from sigcli.stopping.recursion import CLOSED, NO_MOVE, PATH, Array
from sigcli.stopping.terms import Terms


class Valuation(NamedTuple):
    """All that the recursion needs of some paths, on the processor and in today's money."""

    cash: Array
    """(slots, paths)"""
    fitted: Array
    """(2, rows, states, paths): the continuation values, and the martingale's increments."""
    fitted_martingale: Array = np.empty(0)
    """(paths,): where that of the leading states ends, but for the gains of any shares."""


class Induction(NamedTuple):
    values: Array
    """(states + 1, paths), before the moves of the first step."""
    held: Array
    """(rows, states, paths), after the moves of each row; or only of the first."""
    taken: Array
    """(turns, states + 1, paths)"""


class Course(NamedTuple):
    """What happens to a contract along each path."""

    states: Array
    """(steps + 1, paths), after each step's moves."""
    offers: Array
    """(turns, paths): the one that is taken, or `NO_MOVE`."""


class StateMachine:
    """Its steps are the simulation's, of which the contract may see only each `substeps`-th."""

    def __init__(self, contract: Instrument, market: Market, substeps: int, hedged: bool) -> None:
        """With a martingale, each step is a row of fitted values. Without one, the rows are the
        coarsest even grid that holds the dates and the decisions."""
        self.terms = terms = Terms(contract, market)
        self.start, self.twin, self.end = terms.start, terms.twin, terms.end
        self.own_states = terms.own_states
        self.fitted_states = self.end if hedged else self.own_states
        self.steps, self.substeps = market.grid.steps * substeps, substeps

        self.slot_steps = np.concatenate(terms.move_steps)
        self.slot_moves = np.repeat(range(len(terms.moves)), [*map(len, terms.move_steps)])
        self.slot_sides, self.slots = terms.sides[self.slot_moves], len(self.slot_steps)
        self.turn_steps = np.array([turn.step for turn in terms.turns]) * substeps

        decisions = self.slot_steps[self.slot_sides != PATH]
        stride = np.gcd.reduce([contract.schedule(market.grid).stride, *decisions]) * substeps
        self.every = 1 if hedged else int(stride)
        self.rows = self.steps // self.every
        rows = np.full(self.steps + 1, -1)
        rows[: -1 : self.every] = range(self.rows)
        self.tables = terms.tables(rows, substeps)

        after_rows = self.tables.first_turns[1 : -1 : self.every]
        self.holdable = terms.possible[after_rows, : self.fitted_states]
        """(rows, fitted states): those that the contract can be in after each row's moves."""
        self.leading = self.holdable.argmax(1)
        """(rows,): the first of them, which stands for all where one is enough."""
        self._ending_slots = np.flatnonzero(terms.sure_endings()[self.slot_moves])

    def cash(self, contract: Instrument, market: Market) -> Tensor:
        """(slots, paths), discounted: a row for each move on each of its steps."""
        moves = (move for choice in self.terms.choices(contract, market) for move in choice.moves)
        cash = market.channels.new_empty(self.slots, market.channels.shape[2])
        steps = [*map(torch.from_numpy, self.terms.move_steps)]
        for move, rows, own in zip(moves, steps, cash.split([*map(len, steps)]), strict=True):
            own[:] = _on_steps(move.cash, rows) * market.discounts[rows]
            if move.when is not True:
                is_open = torch.as_tensor(_on_steps(move.when, rows), device=own.device)
                own.masked_fill_(~is_open, CLOSED)
        if not cash.amax() < torch.inf:
            raise NumericalError(
                "the contract's cash is not finite on some paths: the model overflows; try milder "
                "parameters, more steps or hardware.dtype=float64"
            )
        return cash

    def induct(
        self,
        valuation: Valuation,
        foresight: int = PATH,
        decay: float = 1.0,
        record: bool = False,
        steps: range | None = None,
        values: Array | None = None,
    ) -> Induction:
        """See `recursion.induct`. With no martingale's increments and no foresight, `values` are
        what the rule earns. Only a `record` has the rows and turns after the first."""
        cash, fitted = map(np.ascontiguousarray, valuation[:2])
        states, paths = self.end + 1, cash.shape[1]
        steps = range(self.steps + 1) if steps is None else steps
        found = Induction(
            np.zeros((states, paths)) if values is None else values,
            np.zeros((self.rows if record else 1, fitted.shape[2], paths)),
            np.empty((len(self.turn_steps) if record else 1, states, paths), np.int32),
        )
        scratch = np.empty(4 * states * recursion.TILE)
        kernel = recursion.compiled(recursion.induct, cash.dtype.name)
        kernel(self.tables, cash, fitted, *found, scratch, steps[0], steps[-1], foresight, decay)
        return found

    def follow(self, taken: Array, restarts: bool = False, steps: int | None = None) -> Course:
        """If it `restarts`, each step shows what would be done if nothing had happened yet."""
        shape = (steps or self.steps + 1, taken.shape[2]), (len(taken), taken.shape[2])
        course = Course(np.empty(shape[0], np.int32), np.full(shape[1], NO_MOVE, np.int32))
        recursion.compiled(recursion.follow)(self.tables, taken, self.start, restarts, *course)
        return course

    @cached_property
    def states_today(self) -> list[int]:
        """Those that the contract can be in after today's moves."""
        after = self.terms.possible[self.tables.first_turns[1], : self.own_states]
        return np.flatnonzero(after).tolist()

    def live(self, cash: Tensor) -> Tensor:
        """(rows, paths): false where the path ends the contract, so that nothing is left to fit."""
        live = ~self._on_rows(cash, self._ending_slots)
        if self.every < self.substeps:
            # It stays ended through the steps that the contract does not see.
            live = live[:: self.substeps].repeat_interleave(self.substeps, dim=0)
        return live

    def decides(self, cash: Tensor) -> Tensor:
        """(rows, paths): where either side has a move."""
        return self._on_rows(cash, np.flatnonzero(self.slot_sides != PATH)) & self.live(cash)

    def _on_rows(self, cash: Tensor, slots: Array) -> Tensor:
        """Whether any of these slots is open."""
        rows = self.tables.rows[self.slot_steps[slots] * self.substeps]
        counts = torch.zeros(self.rows, cash.shape[1], dtype=torch.int16)
        is_open = cash[torch.from_numpy(slots[rows >= 0])] != CLOSED
        return counts.index_add_(0, torch.from_numpy(rows[rows >= 0]), is_open.short()) > 0


def _on_steps(series: Tensor | float, steps: Tensor) -> Tensor | float:
    if isinstance(series, Tensor) and series.ndim and len(series) not in (1, len(steps)):
        return series[steps]
    return series
