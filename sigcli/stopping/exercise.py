"""How the rule of an option is shown: whether to exercise, and where."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.figures import Figures
from sigcli.models.base import TradedModel
from sigcli.solving.rule import Answers
from sigcli.stopping.answers import date_steps, ends_where
from sigcli.stopping.display import SHOWN_POINTS, exercise_figure
from sigcli.stopping.estimators.scenario import Scenario
from sigcli.stopping.replay import Replay

Column = NDArray[Any]


def answers(scenario: Scenario, channels: Tensor) -> Answers:
    """With one right, each row answers as if it were still unused. With several, the holder is
    taken to have followed the rule."""
    columns = _columns(scenario, channels)
    if _has_hedge_ratio(scenario, channels):
        columns["hedge_ratio"] = _hedge_ratios(scenario, channels, columns["decision"])
    steps = date_steps(scenario).tolist()
    return Answers(steps, columns, given=("payoff",), cumulative="rights_left" in columns)


def outcomes(scenario: Scenario, batch: Batch) -> dict[str, Tensor]:
    """For each path: the first `exercise_time`, NaN if there is none, and `Replay.outcomes`."""
    replay, contract = Replay(scenario, batch), scenario.setup.payoff
    exercised = replay.made("exercise")
    columns = {"exercise_time": replay.first_time(exercised)}
    if getattr(contract, "rights", 1) > 1:
        columns["exercises"] = torch.from_numpy(exercised.sum(0))
    return columns | replay.outcomes()


def observe(scenario: Scenario, channels: Tensor) -> dict[str, Column]:
    """On each date: the payoff's level, and whether the rule would use its first right."""
    replay = Replay(scenario, Batch(channels), restarts=True)
    return {"level": replay.level, "stops": replay.made("exercise")[date_steps(scenario)]}


def boundary(seen: dict[str, Column]) -> dict[str, Column]:
    """The range of the level where the rule exercises. A put's boundary is the high end."""
    return ends_where(seen["stops"], seen["level"])


def figures(scenario: Scenario, seen: dict[str, Column], dates: Column) -> Figures:
    level, stops = seen["level"], seen["stops"]
    # One past the last date stands for "never".
    first = np.where(stops.any(0), stops.argmax(0), len(stops))
    exercised = np.bincount(first, minlength=len(stops) + 1) / len(first)
    few, name = slice(max(SHOWN_POINTS // len(stops), 1)), scenario.setup.payoff.level_name
    panels = exercise_figure(name, dates, level[:, few], stops[:, few], exercised)
    if scenario.valuer.machine.own_states > 1:
        panels = [
            replace(p, title=f"First right: {p.title[0].lower()}{p.title[1:]}") for p in panels
        ]
    return {"exercise": panels}


def _columns(scenario: Scenario, channels: Tensor) -> dict[str, Column]:
    setup, machine, steps = scenario.setup, scenario.valuer.machine, date_steps(scenario)
    contract: Any = setup.payoff
    swings = contract.rights > 1
    replay = Replay(scenario, Batch(channels), restarts=not swings)
    valuation, prices = replay.valuation, replay.market.prices
    payoff = contract.rewards(prices, setup.grid).double().cpu().numpy()
    before, exercises = replay.before[steps], replay.made("exercise")[steps]
    alive = contract.schedule(setup.grid).on_dates(contract.alive(prices, setup.grid)).cpu().numpy()
    used = exercises.cumsum(0) - exercises if swings else np.zeros_like(before)
    is_free = ~replay.made("wait")[steps] & ((before != machine.end) | ~alive)
    is_free &= used < contract.rights

    decision = np.where(exercises, "exercise", np.where(is_free, "hold", "wait")).astype(object)
    decision[-1, ~exercises[-1]] = "lapse"
    decision[~alive] = "knocked out"
    decision[used == contract.rights] = "used up"

    rows = steps[:-1] // machine.every
    forgone = _forgone(scenario, valuation.fitted[0, rows], before[:-1]) * alive[:-1]
    forgone /= replay.discounts[steps[:-1]]
    known = scenario.valuer.has_learnt(valuation).numpy()[rows] & is_free[:-1]
    continuation = np.full(payoff.shape, np.nan)
    continuation[:-1] = np.where(
        known, forgone.clip(min=0) if contract.may_lapse else forgone, np.nan
    )

    columns = {"payoff": payoff, "continuation": continuation}
    if swings:
        columns["rights_left"] = contract.rights - used
    return columns | {"decision": decision}


def _forgone(scenario: Scenario, continuation: Column, states: Column) -> Column:
    """(dates, paths): what exercise gives up, from (dates, states, paths) values."""
    machine, steps = scenario.valuer.machine, date_steps(scenario)
    exercises = [n for n, move in enumerate(machine.terms.moves) if move.name == "exercise"]
    # Before the first exercise date, that date's move stands in.
    own_steps = [(machine.terms.move_steps[n] * machine.substeps) for n in exercises]
    moves = [
        next((n for n, own in zip(exercises, own_steps, strict=True) if step in own), exercises[0])
        for step in steps[:-1]
    ]
    after = machine.tables.targets[np.array(moves)[:, None], states]
    # What is left once the contract has ended is worth 0.
    padding = ((0, 0), (0, machine.end + 1 - continuation.shape[1]), (0, 0))
    values = np.pad(continuation.astype(float), padding)
    held, exercised = (np.take_along_axis(values, s[:, None], 1)[:, 0] for s in (states, after))
    return np.asarray(held - exercised)


def _has_hedge_ratio(scenario: Scenario, channels: Tensor) -> bool:
    """Only a martingale makes the fitted values smooth enough, and only a value that the earlier
    prices do not enter can be bumped on all dates at once."""
    setup, model, valuer = scenario.setup, scenario.setup.model, scenario.valuer
    if not (
        isinstance(model, TradedModel)
        and (model.proportional or model.restartable)
        and model.underlyings == 1
        and valuer.martingale == "full"
        and setup.layout.start_spread > 0
        and setup.layout.memoryless
        and valuer.machine.own_states == 1
        and not setup.payoff.watches_steps
    ):
        return False
    moved = channels.clone()
    moved[1:, 0] *= 2
    states = (valuer.encoder.features.model_state(paths)[1:] for paths in (channels, moved))
    return all(map(torch.equal, *states))


def _hedge_ratios(scenario: Scenario, channels: Tensor, decision: Column) -> Column:
    """The slope of the continuation value where the holder holds, and else that of the payoff."""
    grid, layout, steps = scenario.setup.fine_grid, scenario.setup.layout, date_steps(scenario)
    left = 1 - grid.times(channels).clamp(max=grid.time_at(grid.steps - 1)) / grid.horizon
    is_positive = (channels[steps, 0] > 0).numpy()

    def slope(column: str, bumps: Tensor) -> Column:
        moved = [channels.clone(), channels.clone()]
        moved[0][:, 0] *= 1 + bumps[:, None]
        moved[1][:, 0] *= 1 - bumps[:, None]
        up, down = (_columns(scenario, paths)[column] for paths in moved)
        widths = (moved[0].double() - moved[1])[steps, 0].numpy()
        return np.asarray((up - down) / np.where(is_positive, widths, np.nan))

    holding = slope("continuation", layout.hedge_bump * min(layout.deviation, 1.5) * left.sqrt())
    exercising = slope("payoff", torch.full_like(left, layout.payoff_bump))
    slopes = np.where(decision == "hold", holding, exercising).round(4) + 0.0
    return np.where(decision == "lapse", 0.0, slopes)
