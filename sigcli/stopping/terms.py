"""A contract's states and choices as tables. They hold all its terms but the cash."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from sigcli.core.errors import InputError, listed
from sigcli.core.grid import Grid
from sigcli.stopping.contracts.instrument import Instrument
from sigcli.stopping.contracts.moves import END, Choice, Market, Move, State, States
from sigcli.stopping.recursion import HOLDER, ISSUER, PATH, Array, Tables

SIDES = {"holder": HOLDER, "issuer": ISSUER, "path": PATH}
MAX_EDGES = 10_000_000
TWIN = "the European twin"


class Turn(NamedTuple):
    """One choice on one step."""

    step: int
    moves: range
    slots: range
    """Each move's row of the cash."""


class Terms:
    """The contract's own states come first, then any European twin, and last the end."""

    def __init__(self, contract: Instrument, market: Market) -> None:
        self._contract, own = contract, list(contract.states_on(market.grid))
        self.own_states = len(own)
        self.twin = None if contract.european(market) is None else self.own_states
        self.names: list[State] = [*own, *[TWIN] * (self.twin is not None), END]
        self._places = {name: place for place, name in enumerate(self.names)}
        if len(self._places) < len(self.names) or not own:
            self._refuse(f"its states must be distinct, and none may be '{END}'")
        self.end = len(self.names) - 1
        self.start = 0 if contract.first_state is None else self._placed(contract.first_state)[0]

        choices = self.choices(contract, market)
        self.moves = [move for choice in choices for move in choice.moves]
        steps = [self._steps(choice.times, market.grid) for choice in choices]
        self.move_steps = [each for each, c in zip(steps, choices, strict=True) for _ in c.moves]
        if not self.moves:
            self._refuse("it has no moves")
        self.sides = np.array([SIDES[move.by] for move in self.moves])
        self.turns = _turns(choices, steps)
        self._can, self._targets = map(np.array, zip(*map(self._edges, self.moves), strict=True))
        self._choices = dict.fromkeys(turn.moves for turn in self.turns)
        if (edges := int(self._can.sum(1) @ [*map(len, self.move_steps)])) > MAX_EDGES:
            self._refuse(
                f"its moves times their states and dates come to {edges:,}, past the limit of "
                f"{MAX_EDGES:,}; use fewer dates, or volumes with a larger common divisor"
            )
        self._refuse_idle_moves()
        self.possible = self._reachable(self._feasible())

    def choices(self, contract: Instrument, market: Market) -> list[Choice]:
        """With the twin's, and without those that offer nothing."""
        choices = [c for c in contract.choices(market) if len(c.times) and c.moves]
        if (paid := contract.european(market)) is None:
            return choices
        settlement = Move("settle", paid[None], by="path", states=TWIN, to=END)
        return [*choices, Choice([market.grid.horizon], settlement)]

    def tables(self, rows: Array, substeps: int) -> Tables:
        """For a simulation with these `substeps`, whose steps have these `rows`."""
        columns = (
            rows,
            np.searchsorted([turn.step * substeps for turn in self.turns], range(len(rows) + 1)),
            [0, *accumulate(len(turn.moves) for turn in self.turns)],
            [move for turn in self.turns for move in turn.moves],
            [slot for turn in self.turns for slot in turn.slots],
            self.sides,
            [0, *self._can.sum(1).cumsum()],
            self._can.nonzero()[1],
            self._targets,
            self.possible,
        )
        return Tables(*(np.ascontiguousarray(column, np.int32) for column in columns))

    def sure_endings(self) -> Array:
        """(moves,): those that end the contract, in every state, wherever they can be made."""
        is_sure = (self._targets == self.end).all(1) & (self.sides == PATH)
        goes_on = (self._can & (self._targets != self.end)).any(1)
        for moves in self._choices:
            # An earlier move of the same choice may be made in its place.
            is_sure[moves] &= ~np.logical_or.accumulate(goes_on[moves])
        return np.asarray(is_sure)

    def _edges(self, move: Move) -> tuple[Array, Array]:
        """Whether it can be made in each state, and where it leads from each."""
        # What ends the contract in every state, as a barrier does, ends its twin too.
        ends_all = move.by == "path" and move.to == END
        everywhere = list(range(self.end if ends_all else self.own_states))
        sources = everywhere if move.states is None else self._placed(move.states)
        targets = sources if move.to is None else self._placed(move.to)
        if move.adds:
            if move.to is not None or any(isinstance(self.names[s], str) for s in sources):
                self._refuse(f"the move '{move.name}' needs numbers as states, and no `to`")
            sums = {s: self._places.get(int(self.names[s]) + move.adds) for s in sources}
            sources = [state for state, place in sums.items() if place is not None]
            targets = [place for place in sums.values() if place is not None]
        if len(targets) not in (1, len(sources)):
            self._refuse(f"the move '{move.name}' must lead `to` one state, or to one from each")
        can, leads = np.zeros(self.end + 1, bool), np.arange(self.end + 1)
        can[sources], leads[sources] = True, targets
        return can, leads

    def _refuse_idle_moves(self) -> None:
        """A move that can never be made is a slip, and its cash would silently be missing."""
        for moves in self._choices:
            is_left = np.ones(self.end + 1, bool)
            for place in moves:
                move, can = self.moves[place], self._can[place]
                if not can.any():
                    self._refuse(f"the move '{move.name}' leads from none of its states to another")
                if not (can & is_left).any():
                    self._refuse(
                        f"the move '{move.name}' is never made, since the path always makes an "
                        "earlier one of the same Choice; give it a Choice of its own"
                    )
                is_left &= ~(can & (move.by == "path" and move.when is True))

    def _feasible(self) -> Array:
        """(turns + 1, states): from where a final state can be reached on every path."""
        feasible = np.ones((len(self.turns) + 1, self.end + 1), bool)
        final = self._contract.final_states
        if final is None:
            return feasible
        allowed = [final] if isinstance(final, int | str) else final
        own = self.names[: self.own_states]
        feasible[-1, : len(own)] = [name in allowed for name in own]
        for place in reversed(range(len(self.turns))):
            after = feasible[place + 1]
            found = after
            for move in reversed(self.turns[place].moves):
                is_sure, leads_on = self.moves[move].when is True, after[self._targets[move]]
                if self.sides[move] == PATH:
                    found = np.where(self._can[move], leads_on & (found | is_sure), found)
                elif is_sure:
                    found = found | (self._can[move] & leads_on)
            feasible[place] = found
        if not feasible[0, self.start]:
            self._refuse("its terms cannot be met: no moves are sure to end in its final_states")
        return feasible

    def _reachable(self, feasible: Array) -> Array:
        """Those of the `feasible` states that some moves lead to."""
        possible = np.zeros_like(feasible)
        possible[0, self.start] = possible[0, self.own_states :] = True
        for place, turn in enumerate(self.turns):
            staying, after = possible[place], possible[place + 1]
            for move in turn.moves:
                after[self._targets[move, staying & self._can[move]]] = True
                if self.sides[move] == PATH and self.moves[move].when is True:
                    staying = staying & ~self._can[move]
            after |= staying
            after &= feasible[place + 1]
        return possible

    def _placed(self, states: States) -> list[int]:
        names = [states] if isinstance(states, int | str) else states
        for name in names:
            if name not in self._places:
                own = listed([str(state) for state in self.names[: self.own_states]])
                self._refuse(f"{name!r} is none of its states, which are {own}")
        return [self._places[name] for name in names]

    def _steps(self, times: Sequence[float], grid: Grid) -> Array:
        given, known = np.asarray(times, float), grid.times().numpy()
        places = np.interp(given, known, np.arange(len(known)))
        steps: Array = np.rint(places).astype(int)
        if (abs(given / grid.horizon - 0.5) > 0.5 + 1e-9).any() or (np.diff(given) <= 0).any():
            self._refuse(f"the times of a choice must rise within [0, {grid.horizon:g}] years")
        if len(between := given[abs(places - steps) > 1e-6]):
            self._refuse(
                f"the time {between[0]:g} of a choice falls between two of the "
                f"{grid.steps} steps; list it in the class's further_times"
            )
        return steps

    def _refuse(self, cause: str) -> None:
        raise InputError(f"{type(self._contract).__name__}: {cause}")


def _turns(choices: list[Choice], steps: list[Array]) -> list[Turn]:
    """In the order of time. The cash has all steps of one move, and then those of the next."""
    turns, move, slot = [], 0, 0
    for choice, own in zip(choices, steps, strict=True):
        moves, end = range(move, move + len(choice.moves)), slot + len(choice.moves) * len(own)
        for place, step in enumerate(own.tolist()):
            turns.append(Turn(step, moves, range(slot + place, end, len(own))))
        move, slot = moves.stop, end
    return sorted(turns, key=lambda turn: turn.step)
