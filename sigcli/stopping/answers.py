"""How the rule of any contract is shown: its moves along given paths, and where it makes them."""

from collections import Counter
from typing import Any

import numpy as np
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.figures import TIME, Figures, Panel, Series
from sigcli.solving.rule import Answers
from sigcli.stopping.display import SHOWN_POINTS, spread_sideways
from sigcli.stopping.estimators.scenario import Scenario
from sigcli.stopping.recursion import NO_MOVE, PATH, Array
from sigcli.stopping.replay import Replay

SHOWN_MOVES = 5
SHOWN_COURSES = 3
GREY = 5


def answers(scenario: Scenario, channels: Tensor) -> Answers:
    """On each date and each step with a choice, after both sides have followed the rule so far."""
    replay, contract = Replay(scenario, Batch(channels)), scenario.setup.payoff
    machine, terms = replay.machine, replay.machine.terms
    steps = np.union1d(date_steps(scenario), machine.turn_steps)
    names = np.array([m.name for m in terms.moves], object)
    decision = np.full(replay.states.shape, "", object)
    for step, moves in zip(machine.turn_steps, replay.moves, strict=True):
        joined = decision[step] + np.where(decision[step] == "", "", "; ") + names[moves]
        decision[step] = np.where(moves == NO_MOVE, decision[step], joined)
    decision[decision == ""] = "hold"
    decision[replay.before == machine.end] = "ended"
    columns = {
        "decision": decision,
        "cash": replay.paid / replay.discounts,
        contract.state_name: np.array(terms.names, object)[replay.states],
        "continuation": replay.fitted_values / replay.discounts,
    }
    return Answers(steps.tolist(), {k: v[steps] for k, v in columns.items()}, cumulative=True)


def outcomes(scenario: Scenario, batch: Batch) -> dict[str, Tensor]:
    replay = Replay(scenario, batch)
    return {"end_time": replay.first_time(replay.states == replay.machine.end)} | replay.outcomes()


def observe(scenario: Scenario, channels: Tensor) -> dict[str, Array]:
    """On each date: the contract's level, its state, and where each of its shown moves is made."""
    replay, steps = Replay(scenario, Batch(channels)), date_steps(scenario)
    terms = replay.machine.terms
    chosen = [move for move, side in zip(terms.moves, terms.sides, strict=True) if side != PATH]
    # Of the moves that the path makes, only an early end tells where the contract stands.
    ending = [m for m, s in zip(terms.moves, terms.move_steps, strict=True) if m.to and len(s) > 1]
    shown = dict.fromkeys(move.name for move in chosen + ending)
    found = {"level": replay.level, "before": replay.before[steps], "after": replay.states[steps]}
    return found | {f"made {name}": replay.made(name)[steps] for name in shown}


def boundary(seen: dict[str, Array]) -> dict[str, Array]:
    """For each move, the range of the level over the paths on which it is made."""
    return {
        f"{name.replace(' ', '_')}_{end}": column
        for name, made in _moves(seen).items()
        for end, column in ends_where(made, seen["level"]).items()
    }


def ends_where(made: Array, level: Array) -> dict[str, Array]:
    """On each date. They are NaN where no path makes the move."""
    masked = np.ma.masked_array(level, ~made)
    return {"low": masked.min(1).filled(np.nan), "high": masked.max(1).filled(np.nan)}


def figures(scenario: Scenario, seen: dict[str, Array], dates: Array) -> Figures:
    contract, machine, moves = scenario.setup.payoff, scenario.valuer.machine, _moves(seen)
    counts = Counter({name: made.sum() for name, made in moves.items() if made.any()})
    common = [name for name in moves if name in dict(counts.most_common(SHOWN_MOVES))]
    holds = (seen["before"] != machine.end) & ~np.any([*moves.values()], axis=0)
    few = slice(max(SHOWN_POINTS // len(dates), 1))
    level = seen["level"][:, few]
    times = spread_sideways(dates, level.shape[1])
    groups = [("no move", holds, GREY), *((name, moves[name], n) for n, name in enumerate(common))]
    points = [
        Series("points", times[made[:, few]], level[made[:, few]], name, colour)
        for name, made, colour in groups
    ]
    panels = [Panel(TIME, contract.level_name, points, "The rule's moves on test paths")]
    return {"moves": [*panels, _states_panel(scenario, seen["after"], dates)]}


def date_steps(scenario: Scenario) -> Array:
    """Those of the simulation."""
    setup = scenario.setup
    return np.multiply(setup.payoff.schedule(setup.grid).steps, setup.signature.refinement)


def _moves(seen: dict[str, Array]) -> dict[str, Array]:
    return {key.removeprefix("made "): seen[key] for key in seen if key.startswith("made ")}


def _states_panel(scenario: Scenario, states: Array, dates: Array) -> Panel:
    """A quantity's range and a few of its paths, or else the share of paths that are still live."""
    machine, name = scenario.valuer.machine, scenario.setup.payoff.state_name
    own: list[Any] = machine.terms.names[: machine.own_states]
    if any(isinstance(state, str) for state in own):
        first = 100 * (states == machine.start).mean(1)
        lines = [Series("line", dates, 100 * (states != machine.end).mean(1), colour=GREY)]
        lines += [Series("dotted line", dates, first, colour=GREY)] * (machine.own_states > 1)
        title = "Not ended" + f" (dotted: {own[machine.start]})" * (machine.own_states > 1)
        return Panel(TIME, "paths (%)", lines, title)
    held = np.array([*own, *[0] * (machine.end + 1 - len(own))])[states]
    band = Series("band", dates, np.quantile(held, [0.05, 0.95], axis=1).T, colour=GREY)
    courses = Series("line", dates, held[:, :SHOWN_COURSES])
    return Panel(TIME, name, [band, courses], "Three paths, and the range of 90% of all")
