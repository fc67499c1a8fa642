"""Each is a kind of fault that users have met in other libraries. The prices are computed."""

import statistics

import pytest

import sigcli
from sigcli import GBM, Call, Dual, Primal, Put
from tests.helpers import assert_brackets, assert_close, estimates, relative_gap, solve

NEGATIVE_RATE = GBM(rate=-0.05, volatility=0.03)


@pytest.mark.parametrize(
    ("model", "payoff", "horizon", "price", "gap"),
    [
        (NEGATIVE_RATE, Call(strike=80), 3, 20, 1e-3),
        (NEGATIVE_RATE, Call(strike=80, first_exercise=0.01), 3, 19.7596, 1e-3),
        (GBM(spot=80, volatility=0), Put(), 1, 20, 1e-5),
        (GBM(spot=80, volatility=0.001), Put(), 1, 20, 1e-5),
        (GBM(rate=0), Call(), 1, 7.9656, 0.02),
        (GBM(), Put(strike=60), 1, 0.0116, 0.001),
        (GBM(dividend=0.1), Call(), 1, 5.9152, 0.015),
        (GBM(), Put(strike=1), 1, 0, 1e-12),
        (GBM(), Put(first_exercise=1), 1, 5.5735, 1e-12),
    ],
)
def test_prices(device, model, payoff, horizon, price, gap):
    found = estimates(model, payoff, Dual(), device, 2**14, 2**13, horizon=horizon)
    assert_brackets(found, price)
    assert found["gap"].value <= gap
    plain = estimates(model, payoff, Primal(), device, 2**13, 2**13, horizon=horizon)
    assert_close(plain["lower"], price, slack=5e-5 + 0.02 * price * (model.volatility > 0.1))


@pytest.mark.parametrize("approximator", [sigcli.MLP(updates=50), sigcli.RFF(features=8)], ids=repr)
def test_no_volatility_with_other_approximators(device, approximator):
    problem = GBM(spot=80, volatility=0), Put(exercise_dates=5), Dual(), device, 512, 512
    assert_brackets(estimates(*problem, steps=5, approximator=approximator), 20)


def test_few_training_paths_still_give_bounds():
    problem = GBM(spot=36, rate=0.06), Put(strike=40), Dual(), "cpu", 200, 2048
    runs = [estimates(*problem, seed=seed) for seed in range(8)]
    lower, upper = (
        statistics.fmean(run[name].value for run in runs) for name in ("lower", "upper")
    )
    assert lower < 4.4778 < upper


@pytest.mark.parametrize(
    "approximator", [sigcli.Linear(), sigcli.MLP(width=16, updates=40)], ids=repr
)
def test_prices_scale_with_spot_and_strike(device, approximator):
    def priced(factor):
        problem = GBM(spot=100 * factor), Put(strike=100 * factor, exercise_dates=5), Dual()
        return estimates(*problem, device, 4096, 4096, steps=10, approximator=approximator)

    plain = priced(1)
    # Descent magnifies rounding, and these factors have none.
    for factor in (2**-13, 2**13):
        scaled = priced(factor)
        assert scaled["lower"].value / factor == pytest.approx(plain["lower"].value, rel=1e-3)
        assert relative_gap(scaled) == pytest.approx(relative_gap(plain), rel=0.05)


def test_a_month_of_daily_dates(device):
    found = estimates(
        GBM(rate=0), Put(exercise_dates=29), Dual(), device, 8192, 4096, horizon=29 / 365, steps=29
    )
    assert_brackets(found, 100 * (2 * statistics.NormalDist().cdf(0.1 * (29 / 365) ** 0.5) - 1))


def test_a_price_that_falls_below_the_range_of_float32(device):
    """Some of these paths lose all but e^−200 of their value."""
    model, network = sigcli.RoughBergomi(hurst=0.3), sigcli.MLP(width=16, updates=100)
    problem = model, Put(exercise_dates=5), Dual(), device, 8192, 4096
    found = estimates(*problem, horizon=5, steps=20, approximator=network)
    assert 5.5 < found["lower"].value < found["upper"].value < 8


class LargePut(Put):
    def reward(self, underlying):
        return 1e4 * super().reward(underlying)


@pytest.mark.parametrize(
    ("model", "payoff", "european"),
    [
        (GBM(spot=(1, 1)), sigcli.BasketPut(weights=(5e3, 5e3), strike=5800), 0.003178),
        (GBM(spot=1), LargePut(strike=0.42), 0.000567),
    ],
)
def test_the_allowance_for_rare_events_has_the_size_of_the_contract(model, payoff, european):
    keys = {"steps": 1, "approximator": sigcli.Linear()}
    payoff = payoff.model_copy(update={"exercise_dates": 1})
    assert solve(model, payoff, Dual(), "cpu", 1024, 4096, **keys)[0].interval["high"] > european


def test_a_dear_asset_with_a_small_weight_does_not_widen_the_interval():
    payoff = sigcli.BasketPut(weights=(5e-6, 0.5), strike=1, exercise_dates=5)
    keys = {"steps": 10, "approximator": sigcli.MLP(width=16, updates=200)}
    interval = solve(GBM(spot=(1e5, 1)), payoff, Dual(), "cpu", None, 4096, **keys)[0].interval
    assert 0.037 < interval["low"] < 0.03838 < interval["high"] < 0.04


def test_the_default_training_paths_keep_to_a_small_budget():
    job = sigcli.Job(
        model=GBM(), payoff=Put(), solver=Dual(), hardware=sigcli.Hardware(memory_gb=0.1)
    )
    assert 4096 < Dual().plan(job).paths.train < 49152
