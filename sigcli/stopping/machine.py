"""A contract's states and choices as tables, and the recursion that runs on them."""

from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sigcli.core.errors import NumericalError
from sigcli.stopping import recursion
from sigcli.stopping.contracts.instrument import Instrument
from sigcli.stopping.contracts.moves import END, Choice, Market, Move
from sigcli.stopping.recursion import CLOSED, HOLDER, ISSUER, NO_MOVE, PATH, Array, Tables

SIDES = {"holder": HOLDER, "issuer": ISSUER, "path": PATH}
START = 0


class Valuation(NamedTuple):
    """All that the recursion needs of some paths, on the processor and in today's money."""

    cash: Array
    """(slots, paths)"""
    fitted: Array
    """(2, rows, states, paths): the continuation values, and the martingale's increments."""
    fitted_martingale: Array = np.empty(0)
    """(paths,): where that of the first state ends, but for the gains of any shares."""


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
    """Its steps are the simulation's, of which the contract may see only each `substeps`-th.

    The contract's own states come first, then any European twin, and last the end.
    """

    def __init__(self, contract: Instrument, market: Market, substeps: int, hedged: bool) -> None:
        """With a martingale, each step is a row of fitted values. Without one, the rows are the
        coarsest even grid that holds the dates and the decisions."""
        choices = contract.choices(market)
        named = [
            s for c in choices for move in c.moves for s in _listed(move.states) + _listed(move.to)
        ]
        self.own_states = max([START, *named]) + 1
        self.twin = None if contract.european(market) is None else self.own_states
        self.end = self.own_states + (self.twin is not None)
        self.fitted_states = self.end if hedged else self.own_states
        self.steps, self.substeps = market.grid.steps * substeps, substeps

        choices = self._with_twin(choices, contract, market)
        self.moves = [move for choice in choices for move in choice.moves]
        self.move_steps = [np.array(c.steps, int) for c in choices for _ in c.moves]
        self.slot_steps = np.concatenate(self.move_steps)
        self.slots = len(self.slot_steps)
        turns, offers = self._turns(choices)
        self.turn_steps = np.array(turns, int) * substeps
        moves, slots = np.array([offer for turn in offers for offer in turn]).reshape(-1, 2).T
        sides = np.array([SIDES[move.by] for move in self.moves])
        self.slot_sides = sides[moves[slots.argsort()]]

        decisions = self.slot_steps[self.slot_sides != PATH]
        stride = np.gcd.reduce([contract.schedule(market.grid).stride, *decisions]) * substeps
        self.every = 1 if hedged else int(stride)
        self.rows = self.steps // self.every
        rows = np.full(self.steps + 1, -1)
        rows[: -1 : self.every] = range(self.rows)

        sources, targets = self._edges()
        columns = (
            rows,
            np.searchsorted(self.turn_steps, range(self.steps + 2)),
            [0, *accumulate(map(len, offers))],
            moves,
            slots,
            sides,
            [0, *accumulate(map(len, sources))],
            [state for own in sources for state in own],
            targets,
        )
        self.tables = Tables(*(np.ascontiguousarray(column, np.int32) for column in columns))
        ends_all = (targets == self.end).all(1) & (sides == PATH)
        self._ending_slots = np.flatnonzero(ends_all[moves[slots.argsort()]])

    def cash(self, contract: Instrument, market: Market) -> Tensor:
        """(slots, paths), discounted: a row for each move on each of its steps."""
        choices = self._with_twin(contract.choices(market), contract, market)
        paths, slot = market.channels.shape[2], 0
        cash = market.channels.new_empty(len(self.slot_steps), paths)
        for choice in choices:
            discounts = market.discounts[choice.steps]
            for move in choice.moves:
                own = cash[slot : (slot := slot + len(choice.steps))]
                own[:] = _on_steps(move.cash, choice) * discounts
                if move.when is not True:
                    is_open = torch.as_tensor(_on_steps(move.when, choice), device=own.device)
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
            np.empty((self.rows if record else 1, fitted.shape[2], paths)),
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
        recursion.compiled(recursion.follow)(self.tables, taken, START, restarts, *course)
        return course

    @cached_property
    def states_today(self) -> list[int]:
        """Those that the contract can be in after today's moves."""
        tables, states = self.tables, {START}
        for turn in range(tables.first_turns[1]):
            moves = tables.moves[tables.first_offers[turn] : tables.first_offers[turn + 1]]
            states |= {int(tables.targets[move, state]) for move in moves for state in states}
        return sorted(states - {self.end})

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

    def _with_twin(
        self, choices: list[Choice], contract: Instrument, market: Market
    ) -> list[Choice]:
        if (paid := contract.european(market)) is None:
            return choices
        settlement = Move("settle", paid[None], END, self.twin, by="path")
        return [*choices, Choice([market.grid.steps], settlement)]

    def _turns(self, choices: list[Choice]) -> tuple[list[int], list[list[tuple[int, int]]]]:
        """In the order of time: each turn's step, and the move and slot of each of its offers."""
        turns, first_move, first_slot = [], 0, 0
        for choice in choices:
            count, moves = len(choice.steps), range(len(choice.moves))
            for place, step in enumerate(choice.steps):
                offers = [(first_move + n, first_slot + n * count + place) for n in moves]
                turns.append((step, offers))
            first_move, first_slot = first_move + len(moves), first_slot + len(moves) * count
        turns.sort(key=lambda turn: turn[0])
        return [step for step, _ in turns], [offers for _, offers in turns]

    def _edges(self) -> tuple[list[list[int]], Array]:
        """The states in which each move can be made, and where it leads from each."""
        sources, targets = [], np.tile(np.arange(self.end + 1), (len(self.moves), 1))
        for move, leads in zip(self.moves, targets, strict=True):
            # What ends the contract in every state, as a barrier does, ends its twin too.
            ends_all = move.by == "path" and _listed(move.to) == [END]
            everywhere = range(self.end if ends_all else self.own_states)
            sources.append(list(everywhere) if move.states is None else _listed(move.states))
            if move.to is not None:
                leads[sources[-1]] = [self.end if to == END else to for to in _listed(move.to)]
        return sources, targets


def _listed(states: object) -> list[int]:
    return [] if states is None else np.ravel(states).tolist()  # type: ignore[call-overload]


def _on_steps(series: Tensor | float, choice: Choice) -> Tensor | float:
    has_all_steps = isinstance(series, Tensor) and len(series) not in (1, len(choice.steps))
    return series[choice.steps] if isinstance(series, Tensor) and has_all_steps else series
