"""Several rights, against a grid solution and against trying every way to use them."""

from itertools import combinations, pairwise

import numpy as np
import pytest
import torch

import sigcli
from benchmarks.oracles import on_a_grid
from sigcli.stopping.contracts.moves import Market
from sigcli.stopping.machine import StateMachine, Valuation
from sigcli.stopping.recursion import HOLDER
from tests.helpers import assert_brackets, assert_close, assert_mean, estimates, relative_gap, solve

MODEL = sigcli.GBM(spot=50, rate=0.1, dividend=0.02, volatility=0.3)
SWING = sigcli.Put(strike=52, exercise_dates=8, rights=3, waiting=0.15)
SMALL = {"train": 8192, "test": 4096, "horizon": 0.6, "steps": 16}


def test_the_grid_solution_gives_the_known_values():
    swing = sigcli.Put(rights=3, waiting=0.1)
    assert on_a_grid(sigcli.GBM(volatility=0.3), swing, 1) == pytest.approx(28.093, abs=1e-3)


@pytest.mark.parametrize("waiting", [0, 2, 3.5])
def test_the_upper_bound_is_the_best_of_all_choices(waiting):
    steps, random = (0, 1, 3, 4, 5, 8, 10), np.random.default_rng(0)
    swing = sigcli.Call(strike=1, exercise_dates=steps, rights=3, waiting=waiting)
    prices = torch.from_numpy(1 + random.random((11, 1, 64)))
    market = Market(sigcli.GBM(rate=0), sigcli.Grid(10, 10), prices)
    machine = StateMachine(swing, market, 1, hedged=True)
    fitted = random.normal(size=(2, 10, machine.fitted_states, 64))
    valuation, phases = (
        Valuation(machine.cash(swing, market).numpy(), fitted),
        machine.own_states // 3,
    )

    def earned(chosen):
        total, used, free = sum(prices[steps[date], 0].numpy() - 1 for date in chosen), 0, 0
        for date in range(6):
            if date in chosen:
                used += 1
                free = sum(step < steps[date] + max(waiting, 0.5) for step in steps)
            if used < 3:
                state = used * phases + max(free - date - 1, 0)
                total = total - fitted[1, steps[date] : steps[date + 1], state].sum(0)
        return total

    choices = [
        dates
        for count in range(4)
        for dates in combinations(range(7), count)
        if all(steps[later] - steps[date] >= waiting for date, later in pairwise(dates))
    ]
    best = np.max([earned(dates) for dates in choices], 0)
    assert machine.induct(valuation, HOLDER).values[0] == pytest.approx(best)

    rule = machine.induct(valuation, record=True)
    offers = machine.follow(rule.taken).offers
    names = np.array([move.name for move in machine.terms.moves])[machine.tables.moves[offers]]
    exercised = (offers >= 0) & (names == "exercise")
    dates = [[steps.index(step) for step in machine.turn_steps[column]] for column in exercised.T]
    assert rule.values[0] == pytest.approx([earned(own)[path] for path, own in enumerate(dates)])


@pytest.mark.parametrize(
    ("model", "payoff"),
    [
        (MODEL, SWING),
        (MODEL, sigcli.Call(strike=45, exercise_dates=4, rights=9, first_exercise=0.2)),
        (
            MODEL.model_copy(update={"volatility": 1.0}),
            sigcli.Call(exercise_dates=4, rights=2, strike=20),
        ),
        (sigcli.MeanReverting(), sigcli.Call(exercise_dates=16, rights=5)),
    ],
)
def test_bounds_are_tight_around_the_grid_solution(model, payoff, device):
    found = estimates(model, payoff, sigcli.Dual(), device, **SMALL)
    assert_brackets(found, on_a_grid(model, payoff, 0.6))
    assert relative_gap(found) < 0.003


def test_rights_end_with_a_knock_out(device):
    payoff = SWING.model_copy(update={"knock_out": (None, 58)})
    found = estimates(MODEL, payoff, sigcli.Dual(), device, **SMALL)
    assert_brackets(found, on_a_grid(MODEL, payoff, 0.6, steps=16))


@pytest.mark.parametrize("solver", [sigcli.Primal(), sigcli.Dual()])
@pytest.mark.parametrize("approximator", [sigcli.RFF(), sigcli.MLP(updates=100, width=32)])
def test_every_method_comes_near(solver, approximator, device):
    keys = SMALL | {"steps": 8, "approximator": approximator}
    found, price = estimates(MODEL, SWING, solver, device, **keys), on_a_grid(MODEL, SWING, 0.6)
    assert_close(found["lower"], 0.99 * price, slack=0.01 * price)
    if "upper" in found:
        assert_brackets(found, price)
        # So short a fit leaves a martingale that is valid, but not yet tight.
        assert found["upper"].value < 1.15 * price


def test_rights_to_a_signed_reward_may_lapse(device):
    """With a right for each date, the holder takes every positive value of a Brownian motion."""
    payoff, keys = sigcli.Identity(exercise_dates=4, rights=5), SMALL | {"steps": 8}
    found = estimates(sigcli.FBM(hurst=0.5), payoff, sigcli.Dual(), device, **keys)
    assert_brackets(found, np.sqrt(0.15 * np.arange(5) / (2 * np.pi)).sum())


def test_greeks_outcomes_and_decisions():
    result, rule = solve(MODEL, SWING, sigcli.Dual(), **SMALL)
    down, now, up = (
        on_a_grid(MODEL.model_copy(update={"spot": spot}), SWING, 0.6) for spot in (49.5, 50, 50.5)
    )
    assert_close(result.estimates["delta"], up - down)
    assert_close(result.estimates["gamma"], 4 * (up - 2 * now + down))
    outcomes = rule.outcomes()
    assert set(outcomes.exercises) == {0, 1, 2, 3}
    assert_mean(torch.tensor(outcomes.discounted_payoff.to_numpy()), now)
    rows = rule(np.r_[50, 45, 40, [38] * 14])
    assert rows.rights_left.tolist() == [3, 3, 2, 2, 1, 1, 0, 0, 0]
    assert " ".join(rows.decision) == "hold exercise wait exercise wait exercise" + " used up" * 3
    assert ((rows.payoff >= rows.continuation) == (rows.decision == "exercise")).all()
