"""Each is a kind of fault that users have met in other libraries. The prices are computed."""

import statistics

import pytest

import sigcli
from sigcli import GBM, Call, Dual, Primal, Put
from tests.helpers import assert_brackets, assert_close, estimates, relative_gap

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
