"""Intervals against independent prices."""

import math

import pytest

import sigcli
from sigcli import FBM, GBM, MLP, Dual, Heston, Identity, Primal, Put
from tests import oracles
from tests.helpers import assert_brackets, assert_close, estimates, relative_gap, solve

SMALL_NETWORK = MLP(width=32, updates=700)


@pytest.mark.parametrize(
    ("model", "strike", "price", "european", "gap"),
    [(GBM(), 100, 6.0786, 5.5735, 0.0025), (GBM(spot=36, rate=0.06), 40, 4.4778, 3.8443, 0.0005)],
)
def test_the_default_option_and_longstaff_and_schwartzs(
    device, model, strike, price, european, gap
):
    found = estimates(model, Put(strike=strike), Dual(), device, test=2**14)
    assert_brackets(found, price)
    assert relative_gap(found) < gap
    assert_close(found["european"], european, slack=5e-5)
    assert found["gap"].value == pytest.approx(found["upper"].value - found["lower"].value)


@pytest.mark.parametrize(
    ("model", "payoff", "horizon"),
    [
        (GBM(spot=90, volatility=0.35, rate=0.08), Put(exercise_dates=24), 2),
        (GBM(spot=50, dividend=0.07, rate=0.02), sigcli.Call(strike=52, exercise_dates=6), 0.5),
    ],
)
def test_price_and_delta_agree_with_quantlib(device, model, payoff, horizon):
    found = estimates(model, payoff, Dual(), device, 2**14, 2**15, horizon=horizon)
    option = oracles.bermudan(model, payoff, horizon)
    assert_brackets(found, option.NPV(), rounding=2e-4)
    assert relative_gap(found) < 0.0025
    assert_close(found["delta"], option.delta())
    assert_close(found["gamma"], option.gamma())


def test_heston_agrees_with_quantlib(device):
    model = Heston(spot=10, rate=0.1, v0=0.0625, kappa=5, theta=0.16, vol_of_vol=0.9, rho=0.1)
    payoff = Put(strike=10, exercise_dates=6)
    found = estimates(
        model, payoff, Dual(), device, test=8192, horizon=0.25, approximator=SMALL_NETWORK
    )
    assert_brackets(found, oracles.bermudan(model, payoff, 0.25).NPV(), rounding=2e-4)
    assert_close(found["european"], oracles.european(model, payoff, 0.25))
    assert relative_gap(found) < 0.02


def test_rough_heston_agrees_with_bayer_and_breneis(device):
    model = sigcli.RoughHeston(rate=0.06, v0=0.02, theta=0.02 / 0.3)
    found = estimates(
        model,
        Put(strike=105, exercise_dates=4),
        Dual(),
        device,
        test=4096,
        approximator=SMALL_NETWORK,
    )
    assert_brackets(found, 6.070, rounding=0.0025)
    assert_close(found["european"], 5.2444)
    assert relative_gap(found) < 0.02


def test_the_asian_puts_european_twin_agrees_with_quantlib(device):
    model, payoff = GBM(volatility=0.3), sigcli.AsianPut(strike=105, exercise_dates=6)
    found = estimates(
        model, payoff, Dual(), device, test=8192, horizon=2, approximator=SMALL_NETWORK
    )
    price, error = oracles.european_asian(model, payoff, 2)
    assert_close(found["european"], price, slack=4 * error)
    assert found["lower"].value > price


@pytest.mark.parametrize(
    ("model", "payoff", "horizon", "low", "high", "gap"),
    [
        (GBM(assets=2, dividend=0.1), sigcli.MaxCall(exercise_dates=9), 3, 13.880, 13.910, 0.3),
        (FBM(hurst=0.1), Identity(), 1, 1.047, 1.050, 0.005),
        (FBM(hurst=0.5, start=2), Identity(exercise_dates=10), 3, 2, 2, 0.01),
    ],
)
def test_published_intervals(device, model, payoff, horizon, low, high, gap):
    found = estimates(
        model, payoff, Dual(), device, test=4096, horizon=horizon, approximator=SMALL_NETWORK
    )
    assert_brackets(found, (low + high) / 2, rounding=(high - low) / 2)
    assert found["gap"].value < gap


def test_a_straight_line_is_stopped_at_its_first_date_or_its_last(device):
    found = estimates(
        FBM(hurst=1), Identity(exercise_dates=20), Dual(), device, test=4096, horizon=2
    )
    assert_brackets(found, (2 - 0.1) / math.sqrt(2 * math.pi), rounding=0)
    assert found["gap"].value < 0.002


@pytest.mark.parametrize("solver", [Primal(), Dual(), Dual(martingale="brownian")], ids=repr)
@pytest.mark.parametrize(
    "approximator",
    [
        sigcli.Linear(),
        sigcli.RFF(features=32),
        MLP(width=32, updates=150, learning_rate=0.02),
        sigcli.Resnet(width=16, updates=150, learning_rate=0.02),
    ],
    ids=lambda approximator: approximator.label(),
)
def test_each_approximator_finds_most_of_the_early_exercise_premium(device, solver, approximator):
    """With the signature alone, as in the source texts. The European put is worth 3.84."""
    model, payoff = GBM(spot=36, rate=0.06), Put(strike=40, exercise_dates=10)
    signature = sigcli.Signature(with_state=False, depth=3)
    found = estimates(
        model,
        payoff,
        solver,
        device,
        2**14,
        2**15,
        steps=10,
        approximator=approximator,
        signature=signature,
    )
    price = oracles.bermudan(model, payoff, 1).NPV()
    assert_brackets({"upper": sigcli.Estimate(math.inf, 0)} | found, price, rounding=2e-4)
    assert_close(found["lower"], price, slack=0.05)
    assert found.get("upper", found["lower"]).value < 1.1 * price


def test_intervals_cover_as_often_as_they_claim():
    model, payoff = GBM(spot=36, rate=0.06), Put(strike=40, exercise_dates=4)
    price, european = oracles.bermudan(model, payoff, 1).NPV(), oracles.european(model, payoff, 1)
    runs = [
        estimates(model, payoff, Dual(), "cpu", 4096, 2048, steps=4, seed=seed)
        for seed in range(100)
    ]
    covered = sum(
        run["lower"].value - 1.96 * run["lower"].stderr
        <= price
        <= run["upper"].value + 1.96 * run["upper"].stderr
        for run in runs
    )
    assert covered >= 95
    # This interval has no gap to help it: 89 is the 0.5% quantile of a true 95% coverage.
    assert (
        sum(abs(run["european"].value - european) <= 1.96 * run["european"].stderr for run in runs)
        >= 89
    )


def test_tolerance_adds_paths_until_it_is_met_or_says_that_it_was_not(device):
    problem = GBM(), Put(exercise_dates=2), Primal(), device
    result, _ = solve(*problem, 2000, 500, tolerance=0.05)
    assert 0.04 < result.estimates["lower"].stderr <= 0.05
    same = estimates(*problem, 2000, result.paths["test"])
    assert same["lower"].value == pytest.approx(result.estimates["lower"].value, rel=1e-9)
    capped, _ = solve(
        *problem, paths=sigcli.Paths(train=500, test=500, max_test=3000), tolerance=1e-6
    )
    assert capped.paths["test"] == 3000
    assert "was not reached" in capped.notes[0]


def test_threads_and_memory_budget_change_no_estimate():
    first, again, other = (
        estimates(
            GBM(), Put(exercise_dates=5), Dual(), "cpu", 3000, 50_000, steps=5, hardware=hardware
        )
        for hardware in (
            sigcli.Hardware(dtype="float64"),
            sigcli.Hardware(dtype="float64"),
            sigcli.Hardware(dtype="float64", threads=2, memory_gb=0.02),
        )
    )
    assert first == again
    assert other["upper"].value == pytest.approx(first["upper"].value, rel=1e-9)
