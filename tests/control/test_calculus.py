"""Itô's integral and Stratonovich's."""

import math
import shutil

import numpy as np
import pytest
import torch

import sigcli
from tests.control.problems import Investor
from tests.helpers import assert_between, assert_close, gbm_paths, solve

QUICK = {"steps": 8, "signature": sigcli.Signature(depth=1), "horizon": 2}
SOLVER = sigcli.LinearControl(updates=40, learning_rate=0.02)


def test_a_log_investor_earns_mertons_growth(device):
    """With a drift of the variance, it is best to hold the asset, which grows at half of that."""
    result, _ = solve(sigcli.GBM(rate=0.04), Investor(), SOLVER, device, test=2**15, **QUICK)
    assert_close(result.estimates["cost"], -0.02 * 2)
    assert "Itô's integral" in result.problem["method"]
    assert_between(result.estimates, -0.02 * 2)
    assert result.estimates["gap"].value < 0.01


def test_on_a_file_of_prices_no_position_sees_its_own_move(tmp_path):
    np.save(file := tmp_path / "prices.npy", gbm_paths(40_000, 8, horizon=2))
    result, _ = solve(sigcli.Recorded(file=file), Investor(), SOLVER, **QUICK)
    assert_close(result.estimates["cost"], -(0.05**2) / 0.04 / 2 * 2)


class Exponential(sigcli.ControlProblem):
    """dY = Y dX has the mean 1 under Itô's integral, and exp(Var X / 2) under Stratonovich's."""

    def initial_state(self, driver):
        return 1 + 0 * driver

    def drift(self, state, control):
        return 0 * state

    def diffusion(self, state, move):
        return state * move

    def running_cost(self, time, state, control):
        return control[0] ** 2

    def terminal_cost(self, state):
        return state[0]


def declaring(name):
    class Declared(Exponential):
        calculus = name

    return Declared()


BROWNIAN = sigcli.FBM(hurst=0.5, scale=0.4)
# Its variance after two years is e^0.08 − 1.
PRICE = sigcli.GBM(spot=1, rate=0)


@pytest.mark.parametrize(
    ("model", "calculus", "mean", "named"),
    [
        (BROWNIAN, None, math.exp(0.16), "Stratonovich"),
        (BROWNIAN, "ito", 1, "Itô"),
        (PRICE, None, 1, "Itô"),
        (PRICE, "stratonovich", np.exp(np.exp(np.random.default_rng(0).normal(-0.04, 0.08**0.5, 10**6)) - 1).mean(), "Stratonovich"),
    ],
)  # fmt: skip
def test_the_integral_is_the_declared_one_or_that_of_the_model(model, calculus, mean, named):
    result, _ = solve(model, declaring(calculus), SOLVER, train=256, test=2**14, **QUICK)
    assert_close(result.estimates["cost"], mean)
    assert named in result.problem["method"]


@pytest.mark.parametrize(("calculus", "message"), [("ito", "needs H ≥ 1/2"), ("Ito", "calculus")])
def test_an_integral_without_a_meaning_is_refused(calculus, message):
    with pytest.raises(sigcli.InputError, match=message):
        solve(sigcli.FBM(hurst=0.3), declaring(calculus), SOLVER)


def test_a_rule_of_format_2_is_scored_with_the_integral_of_its_fit(cli, repository):
    shutil.copytree(repository / "tests/storage/released/format2/harvest_on_gbm", "old")
    cli("evaluate old solver.bound=false hydra.run.dir=again")
    old, again = sigcli.Result.load("old"), sigcli.Result.load("again")
    assert "Stratonovich" in again.problem["method"]
    assert again.estimates["cost"].value == pytest.approx(old.estimates["cost"].value, rel=1e-5)


class Area(sigcli.ControlProblem):
    """Costs the square of twice Lévy's area, whose mean is the squared horizon at H = 1/2."""

    def initial_state(self, driver):
        return torch.zeros_like(driver[[0, 0, 0]])

    def drift(self, state, control):
        return torch.zeros_like(state)

    def diffusion(self, state, move):
        return torch.stack([move[0], move[1], state[0] * move[1] - state[1] * move[0]])

    def running_cost(self, time, state, control):
        return control[0] ** 2

    def terminal_cost(self, state):
        return state[2] ** 2


def test_the_error_covers_the_areas_between_the_steps():
    """Straight lines on four steps miss a quarter of it."""
    model, solver = (
        sigcli.FBM(hurst=0.5, dimension=2),
        sigcli.LinearControl(updates=10, bound=False),
    )
    result, _ = solve(model, Area(), solver, train=256, test=16384, horizon=2, steps=4)
    cost = result.estimates["cost"]
    assert cost.value == pytest.approx(3, rel=0.1)
    assert cost.allowance == pytest.approx(1, rel=0.3)
    assert "signature.refinement" in result.notes[0]
