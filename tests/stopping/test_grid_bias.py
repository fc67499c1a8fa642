"""The interval is for the model, and not for the grid that it is simulated on."""

import math

import pytest
import torch

import sigcli
from sigcli import GBM, MLP, Batch, Dual, Put
from sigcli.stopping.estimators.grid_bias import Branch, GridBias
from tests.helpers import assert_close, solve

oracles = pytest.importorskip("benchmarks.oracles")


class RisingVolatility(sigcli.TradedModel):
    """The variance is 0.08 t, but each step takes it from its start."""

    def simulate(self, noise, grid):
        normals = noise.normal(grid.steps, 1)
        variances = 0.08 * grid.times(normals)[:-1, None, None] * grid.dt
        return Batch(
            self.prices(variances.sqrt() * normals - variances / 2, grid), normals, normals
        )


class Absorbed(sigcli.TradedModel):
    """Euler's scheme for dS = 80 dW until it reaches zero."""

    def simulate(self, noise, grid):
        normals = noise.normal(grid.steps, 1)
        prices = [torch.full_like(normals[0], self.spot)]
        for normal in normals:
            prices.append((prices[-1] + 80 * grid.dt**0.5 * normal).relu() * (prices[-1] > 0))
        return Batch(torch.stack(prices), normals, normals)


class Copy(GBM):
    def simulate(self, noise, grid):
        return super().simulate(noise, grid)


@pytest.mark.parametrize("steps", [20, 21])
def test_a_users_scheme_is_measured(device, steps):
    payoff = Put(exercise_dates=1)
    result, _ = solve(
        RisingVolatility(), payoff, Dual(), device, 2**14, 2**13, horizon=2, steps=steps
    )
    price = oracles.bermudan(GBM(volatility=math.sqrt(0.08)), payoff, 2).price
    assert result.estimates["upper"].value < price - 0.2
    assert result.interval["low"] < price < result.interval["high"]
    assert_close(result.estimates["grid_bias"], price - result.estimates["lower"].value)


def test_an_exact_scheme_pays_nothing_and_a_new_simulate_is_not_taken_for_exact():
    exact, copied = (solve(model, Put(), Dual(), "cpu", 2048, 512)[0] for model in (GBM(), Copy()))
    assert "grid_bias" not in exact.estimates
    lower = exact.estimates["lower"]
    assert exact.interval["low"] == pytest.approx(lower.value - 1.96 * lower.stderr, abs=1e-4)
    assert_close(copied.estimates["grid_bias"], 0)


def test_heston_on_a_coarse_grid(device):
    model, payoff = sigcli.Heston(vol_of_vol=1, kappa=1), Put(exercise_dates=2)
    network = MLP(width=32, updates=900)
    result, _ = solve(model, payoff, Dual(), device, test=2**15, steps=8, approximator=network)
    price = oracles.bermudan(model, payoff, 1).price
    assert result.estimates["grid_bias"].value > 2 * result.estimates["grid_bias"].stderr
    assert result.interval["low"] < price < result.interval["high"]


def test_an_error_that_early_exercise_dodges(device):
    """Without interest the option is its European, which the reflection principle gives."""
    problem = Absorbed(rate=0), Put(exercise_dates=12), Dual(), device, 2**14, 2**14
    result, _ = solve(*problem, approximator=sigcli.Linear())
    assert result.estimates["upper"].value < 31.6
    assert result.interval["low"] < 31.7551 < result.interval["high"]


def test_the_steps_suit_the_horizon():
    def steps(horizon):
        model, payoff = sigcli.Heston(kappa=5, vol_of_vol=1), Put(exercise_dates=30)
        return (
            Dual()
            .plan(sigcli.Job(model=model, payoff=payoff, solver=Dual(), horizon=horizon))
            .grid.steps
        )

    assert (steps(1), steps(30)) == (150, 300)


@pytest.mark.parametrize(
    ("dividends", "keys"),
    [(None, {"step_times": (0.05, 0.1, 0.15, 0.2, 0.25)}), (((0.31, 1), (0.83, 1)), {"steps": 16})],
)
def test_an_american_with_long_steps_is_judged_from_short_ones(device, dividends, keys):
    model = GBM(spot=43, volatility=0.3, rate=0.06, cash_dividends=dividends)
    put = Put(strike=50, exercise_dates="american")
    found = solve(model, put, Dual(), device, horizon=1.5, train=8192, test=8192, **keys)[
        0
    ].interval
    assert (
        found["low"] < oracles.value(model, put, 1.5).price < found["high"] < 1.005 * found["low"]
    )


def test_what_a_second_rule_loses_is_not_taken_for_the_grids_effect():
    """A knock-out's values on three grids. The second rule falls short by all of its gap."""
    values, gaps = (6.814, 6.8434, 6.882), (0.0, 0.012, 0.0)
    call = sigcli.Call(knock_out=(80, None), exercise_dates="american")
    jobs = (sigcli.Job(model=GBM(), payoff=call, solver=Dual(), steps=n) for n in (100, 50, 25))
    setups = [*map(Dual().plan, jobs)]
    branches = [
        Branch(*(sigcli.Estimate(each, 0.0015) for each in (value - gap, value, gap)))
        for value, gap in zip(values, gaps, strict=True)
    ]
    low, high = GridBias.between(setups, branches, (None, None)).ends(branches[0], 1)
    assert low < 6.72664 < high
