"""The one recursion behind every rule, both bounds and every fit.

It runs backwards through a contract's moves, along each path. Beside the value that is wanted it
carries the fitted value, by which the rule decides. A side that has foresight decides by the wanted
value itself, which gives the dual bound of Rogers (2002) and, for many states, of Schoenmakers
(2012). Each step takes off the increment of the martingale of the state that is held, so any
martingales keep the bounds valid.

It does a few operations a number, so it runs on the processor wherever the networks are.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from sigcli.core.compiling import compile_kernel
from sigcli.core.vectors import Pointer, advance, helper, pointer

Array = NDArray[Any]

HOLDER, PATH, ISSUER = 1, 0, -1
CLOSED = -np.inf
"""The cash of a move on a path on which it cannot be made."""
NO_MOVE = -1
TILE = 64
"""Paths at a time, so that the values of all states stay in the cache."""


class Tables(NamedTuple):
    """A contract's terms, but for the cash. A turn is one choice on one step, and an offer is one
    move in one turn. The last state is the end of the contract."""

    rows: Array
    """For each step, its row of the fitted values, or −1."""
    first_turns: Array
    """For each step and one more."""
    first_offers: Array
    """For each turn and one more."""
    moves: Array
    """For each offer."""
    slots: Array
    """For each offer, its row of the cash."""
    sides: Array
    """For each move."""
    first_edges: Array
    """For each move and one more."""
    sources: Array
    """For each edge, a state in which its move can be made."""
    targets: Array
    """(moves, states + 1): where each move leads."""
    possible: Array
    """(turns + 1, states + 1): whether the contract can be in a state before each turn, and still
    meet its terms. Other states have no value, and cost no work."""


def induct(
    tables: Tables,
    cash: Array,
    fitted: Array,
    values: Array,
    held: Array,
    taken: Array,
    scratch: Array,
    first: int,
    last: int,
    foresight: int,
    decay: float,
) -> None:
    """Takes (states + 1, paths) `values` from just after the step `last` to just before `first`.

    `fitted` has the continuation values and the martingale's increments, as (2, rows, states,
    paths). At each row, a value moves to the continuation value by 1 − `decay`. `held` gets the
    values of holding on before that, and `taken` the offer that is taken in each turn and state.
    If one of these three has a single row, that stands for all.
    """
    states, paths = values.shape
    size = states * TILE
    wanted = pointer(scratch)
    guide, before = advance(wanted, size), advance(wanted, 2 * size)
    possible, first_turns = tables.possible, tables.first_turns
    for start in range(0, paths, TILE):
        count = min(TILE, paths - start)
        for state in range(states):
            if possible[first_turns[last + 1], state]:
                source = advance(pointer(values), state * paths + start)
                _copy(advance(wanted, state * TILE), source, count)
                _copy(advance(guide, state * TILE), source, count)
        for step in range(last, first - 1, -1):
            row = tables.rows[step]
            for state in range(fitted.shape[2] if row >= 0 else 0):
                if possible[first_turns[step + 1], state]:
                    continuation = _line(fitted, 1, row, state, start)
                    _hold(
                        advance(wanted, state * TILE),
                        advance(guide, state * TILE),
                        _line(held, 0, row, state, start),
                        continuation,
                        advance(continuation, fitted.size // 2),
                        decay,
                        count,
                    )
            for turn in range(first_turns[step + 1] - 1, first_turns[step] - 1, -1):
                for state in range(states):
                    own, kept = advance(wanted, state * TILE), advance(before, state * TILE)
                    if possible[turn + 1, state]:
                        _copy(kept, own, count)
                        _copy(advance(kept, size), advance(own, size), count)
                    elif possible[turn, state]:
                        _close(own, size, count)
                    if possible[turn, state]:
                        _fill(_line(taken, 0, turn, state, start), NO_MOVE, count)
                # The first move has the last word.
                offers = tables.first_offers[turn], tables.first_offers[turn + 1]
                for offer in range(offers[1] - 1, offers[0] - 1, -1):
                    move = tables.moves[offer]
                    for edge in range(tables.first_edges[move], tables.first_edges[move + 1]):
                        state = tables.sources[edge]
                        if not possible[turn, state]:
                            continue
                        target = tables.targets[move, state]
                        if not possible[turn + 1, target]:
                            if tables.sides[move] != PATH:
                                continue
                            _close(advance(before, target * TILE), size, count)
                        _offer(
                            advance(wanted, state * TILE),
                            advance(before, target * TILE),
                            size,
                            advance(pointer(cash), tables.slots[offer] * paths + start),
                            _line(taken, 0, turn, state, start),
                            offer,
                            tables.sides[move],
                            foresight,
                            count,
                        )
        for state in range(states):
            if possible[first_turns[first], state]:
                result = advance(pointer(values), state * paths + start)
                _copy(result, advance(wanted, state * TILE), count)


@helper
def _line(array: Array, axis: int, row: int, state: int, path: int) -> Pointer:
    """Into an array whose axes from this one on are rows, states and paths."""
    row = min(row, array.shape[axis] - 1)
    return advance(pointer(array), (row * array.shape[axis + 1] + state) * array.shape[-1] + path)


@helper
def _copy(target: Pointer, source: Pointer, count: int) -> None:
    for place in range(count):
        target[place] = source[place]


@helper
def _fill(target: Pointer, value: float, count: int) -> None:
    for place in range(count):
        target[place] = value


@helper
def _close(values: Pointer, to_guide: int, count: int) -> None:
    """For a state that must be left."""
    _fill(values, CLOSED, count)
    _fill(advance(values, to_guide), CLOSED, count)


@helper
def _hold(
    wanted: Pointer,
    guide: Pointer,
    held: Pointer,
    continuation: Pointer,
    increment: Pointer,
    decay: float,
    count: int,
) -> None:
    for path in range(count):
        value, fitted = wanted[path] - increment[path], continuation[path]
        held[path], guide[path] = value, fitted
        wanted[path] = decay * value + (1 - decay) * fitted


@helper
def _offer(
    own: Pointer,
    after: Pointer,
    to_guide: int,
    cash: Pointer,
    taken: Pointer,
    offer: int,
    side: int,
    foresight: int,
    count: int,
) -> None:
    """`own` has a state's values without the move, and `after` those of the state that it leads
    to. The fitted values of each lie `to_guide` further on."""
    guide, after_guide = advance(own, to_guide), advance(after, to_guide)
    for path in range(count):
        paid, value, fitted = cash[path], own[path], guide[path]
        moved, moved_fitted = paid + after[path], paid + after_guide[path]
        is_open, is_forced = paid != CLOSED, (side == PATH) | (fitted == CLOSED)
        by_rule = is_open & (is_forced | (side * (moved_fitted - fitted) >= 0))
        with_foresight = is_open & (is_forced | (side * (moved - value) >= 0))
        takes = with_foresight if side == foresight else by_rule
        own[path] = moved if takes else value
        # The other side's rule reads this, so it must know nothing of the foresight.
        guide[path] = moved_fitted if by_rule else fitted
        taken[path] = offer if takes else taken[path]


def follow(
    tables: Tables, taken: Array, start: int, restarts: bool, states: Array, made: Array
) -> None:
    """From the offers that are `taken` in each state, `states` gets each path's state after each
    step, and `made` its offer in each turn. If it `restarts`, each step begins in the `start`."""
    for step in range(len(states)):
        for path in range(states.shape[1]):
            states[step, path] = start if restarts or step == 0 else states[step - 1, path]
        for turn in range(tables.first_turns[step], tables.first_turns[step + 1]):
            for path in range(states.shape[1]):
                state = states[step, path]
                made[turn, path] = offer = taken[turn, state, path]
                if offer != NO_MOVE:
                    states[step, path] = tables.targets[tables.moves[offer], state]


@cache
def compiled(kernel: Any, dtype: str = "float32") -> Any:
    index, real, exact = types.int32, getattr(types, dtype), types.float64
    tables = types.NamedTuple([*[index[::1]] * 8, index[:, ::1], index[:, ::1]], Tables)
    if kernel is follow:
        own = index[:, :, ::1], types.intp, types.boolean, index[:, ::1], index[:, ::1]
        return compile_kernel(kernel, types.void(tables, *own), _nrt=False)
    arrays = real[:, ::1], real[:, :, :, ::1], exact[:, ::1], exact[:, :, ::1], index[:, :, ::1]
    numbers = types.intp, types.intp, types.intp, exact
    return compile_kernel(kernel, types.void(tables, *arrays, exact[::1], *numbers), _nrt=False)
