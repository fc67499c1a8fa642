"""What a rule does along given paths, and what comes of it."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.models.base import TradedModel
from sigcli.solving.rule import Answers
from sigcli.stopping.estimators.scenario import Scenario
from sigcli.stopping.layout import market_of
from sigcli.stopping.machine import START, Valuation
from sigcli.stopping.recursion import HOLDER, NO_MOVE

Column = NDArray[Any]


class Decisions(NamedTuple):
    """Each is (dates + 1, paths)."""

    before: Column
    """The state before the date's moves."""
    exercises: Column
    waits: Column
    """Where the holder must sit the date out."""


def decisions(scenario: Scenario, valuation: Valuation, restarts: bool) -> Decisions:
    """If it `restarts`, each date is answered as if no right had been used."""
    machine, steps = scenario.valuer.machine, date_steps(scenario)
    course = machine.follow(machine.induct(valuation, decay=0, record=True).taken, restarts)
    names = np.array([move.name for move in machine.moves])[machine.tables.moves]

    def made(name: str) -> Column:
        found = np.zeros(course.states.shape, bool)
        np.logical_or.at(
            found, machine.turn_steps, (names == name)[course.offers] & (course.offers != NO_MOVE)
        )
        return np.asarray(found[steps])

    before = np.vstack([np.full_like(course.states[:1], START), course.states[:-1]])[steps]
    return Decisions(
        np.full_like(before, START) if restarts else before, made("exercise"), made("wait")
    )


def date_steps(scenario: Scenario) -> NDArray[Any]:
    """Those of the simulation."""
    setup = scenario.setup
    return np.multiply(setup.payoff.schedule(setup.grid).steps, setup.signature.refinement)


def answers(scenario: Scenario, channels: Tensor) -> Answers:
    """With one right, each row answers as if it were still unused. With several, the holder is
    taken to have followed the rule."""
    columns = _columns(scenario, channels)
    if _has_hedge_ratio(scenario, channels):
        columns["hedge_ratio"] = _hedge_ratios(scenario, channels, columns["decision"])
    steps = date_steps(scenario).tolist()
    return Answers(steps, columns, given=("payoff",), cumulative="rights_left" in columns)


def outcomes(scenario: Scenario, batch: Batch) -> dict[str, Tensor]:
    """For each path: the `exercise_time`, NaN if there is none, and the `payoff`."""
    setup, machine, valuation = scenario.setup, scenario.valuer.machine, scenario.valuation(batch)
    contract: Any = setup.payoff
    exercised = torch.from_numpy(decisions(scenario, valuation, restarts=False).exercises)
    payoffs = _payoffs(scenario, batch.channels).where(exercised, 0)
    times = contract.schedule(setup.grid).on_dates(setup.grid.times())[:, None]
    columns = {
        "exercise_time": times.where(exercised, torch.inf).amin(0).nan_to_num(posinf=torch.nan)
    }
    if contract.rights > 1:
        columns["exercises"] = exercised.sum(0)
    columns["payoff"] = payoffs.sum(0)
    columns["discounted_payoff"] = (payoffs * setup.model.discounts(times)).sum(0)
    if scenario.valuer.hedged:
        earned, fitted = (machine.induct(valuation, decay=decay).values[START] for decay in (1, 0))
        columns["hedge_error"] = torch.from_numpy(earned - fitted)
        columns["upper"] = torch.from_numpy(machine.induct(valuation, HOLDER).values[START])
    return columns


def _payoffs(scenario: Scenario, channels: Tensor) -> Tensor:
    contract: Any = scenario.setup.payoff
    market = market_of(scenario.setup, channels)
    payoffs: Tensor = contract.rewards(market.prices, market.grid).double().cpu()
    return payoffs


def _columns(scenario: Scenario, channels: Tensor) -> dict[str, Column]:
    setup, machine, steps = scenario.setup, scenario.valuer.machine, date_steps(scenario)
    contract: Any = setup.payoff
    valuation, payoff = scenario.valuation(Batch(channels)), _payoffs(scenario, channels).numpy()
    swings, prices = contract.rights > 1, market_of(setup, channels).prices
    before, exercises, waits = decisions(scenario, valuation, restarts=not swings)
    alive = contract.schedule(setup.grid).on_dates(contract.alive(prices, setup.grid)).numpy()
    used = exercises.cumsum(0) - exercises if swings else np.zeros_like(before)
    is_free = ~waits & ((before != machine.end) | ~alive) & (used < contract.rights)

    decision = np.where(exercises, "exercise", np.where(is_free, "hold", "wait")).astype(object)
    decision[-1, ~exercises[-1]] = "lapse"
    decision[~alive] = "knocked out"
    decision[used == contract.rights] = "used up"

    rows = steps[:-1] // machine.every
    forgone = _forgone(scenario, valuation.fitted[0, rows], before[:-1]) * alive[:-1]
    forgone /= setup.model.discounts(setup.fine_grid.times()[steps[:-1], None]).numpy()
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
    exercises = [n for n, move in enumerate(machine.moves) if move.name == "exercise"]
    # Before the first exercise date, that date's move stands in.
    own_steps = [(machine.move_steps[n] * machine.substeps) for n in exercises]
    moves = [
        next((n for n, own in zip(exercises, own_steps, strict=True) if step in own), exercises[0])
        for step in steps[:-1]
    ]
    after = machine.tables.targets[np.array(moves)[:, None], states]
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
    left = (1 - grid.times(channels) / grid.horizon).clamp(min=1 / grid.steps)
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
