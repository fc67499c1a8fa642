"""Gamma, theta and the frozen rule's sensitivities, beside the oracles."""

import pytest

import sigcli
from sigcli import GBM, Dual, Put
from sigcli.stopping.learners.valuer import Valuer
from tests.helpers import assert_close, estimates, solve

oracles = pytest.importorskip("benchmarks.oracles")

DAY = 1 / 365
SMALL = {"train": 8192, "test": 8192}
AMERICAN = Put(exercise_dates="american")


def test_gamma_and_theta_of_a_short_american(device):
    model = GBM(spot=187.3, rate=0.042, volatility=0.2731)
    put = AMERICAN.at_strike(185)
    found = estimates(model, put, Dual(), device, horizon=11 * DAY, **SMALL)
    assert found["gamma"].value == pytest.approx(0.0431, rel=0.03)
    assert_close(found["theta"], oracles.theta(model, put, 11 * DAY))
    assert found["theta"].stderr < 0.05 * -found["theta"].value


def test_an_american_has_its_greeks_on_both_sides_of_the_boundary(device):
    """The boundary is at the strike 126.3."""
    model, strikes = GBM(volatility=0.25), (120, 124, 126, 128, 140)
    chain = Put(strike=strikes, exercise_dates="american")
    table = solve(model, chain, Dual(), device, horizon=0.5, **SMALL)[0].tables["chain"]
    for row, strike in enumerate(strikes):
        found = {
            name: sigcli.Estimate(table[name][row], table[f"{name}_stderr"][row])
            for name in ("delta", "gamma", "theta")
        }
        truth = oracles.value(model, chain.at_strike(strike), 0.5)
        assert found["delta"].value == pytest.approx(truth.delta, abs=0.01)
        assert_close(found["gamma"], truth.gamma, slack=1e-6)
    assert [estimate.value for estimate in found.values()] == pytest.approx([-1, 0, 0])


@pytest.mark.parametrize(
    ("model", "payoff", "keys"),
    [
        (GBM(rate=((0.25, 0.1), (1, 0.0))), Put(exercise_dates=4), {}),
        (GBM(cash_dividends=((0.0, 3), (0.5, 3))), sigcli.Call(exercise_dates=4), {}),
        (GBM(proportional_dividends=((0.0, 0.03), (0.5, 0.03))), Put(exercise_dates=4), {}),
        (sigcli.MeanReverting(forwards=((0.5, 100), (1, 90))), Put(exercise_dates=4), {}),
        (GBM(), sigcli.Note(coupon=2, exercise_dates=4), {"approximator": sigcli.Linear()}),
        (GBM(), Put(exercise_dates=4), {"step_times": (0.02, 0.05, 0.1, 0.2, 0.25, 0.5, 0.75, 1)}),
    ],
    ids=["knot", "cash today", "share today", "forwards", "coupons", "uneven"],
)
def test_all_dates_come_nearer(device, model, payoff, keys):
    keys = keys if "step_times" in keys else keys | {"steps": 24}
    found = estimates(model, payoff, Dual(), device, **SMALL, **keys)["theta"]
    assert_close(found, true := oracles.theta(model, payoff, 1))
    assert found.stderr < 0.15 * abs(true)


def test_a_single_step_has_delta_but_no_theta():
    result = solve(GBM(), Put(exercise_dates=1), Dual(), steps=1, train=2048, test=2048)[0]
    assert "delta" in result.estimates
    assert "theta is left out, since the grid has a single step; raise steps" in result.notes


def test_sensitivities_need_no_further_fit(device, monkeypatch):
    monkeypatch.delattr(Valuer, "adapted")
    model, put, keys = (
        GBM(dividend=0.02),
        Put(exercise_dates=12),
        ("volatility", "rate", "dividend"),
    )
    found = estimates(model, put, Dual(), device, steps=24, sensitivities=keys, **SMALL)
    for key in keys:
        assert_close(found[f"d_{key}"], true := oracles.slope(model, put, 1, key))
        assert found[f"d_{key}"].stderr < 0.03 * abs(true)


def test_theta_has_todays_carry_when_a_curve_changes_within_a_step(device):
    curves = {"rate": ((5 * DAY, 0.03), (2, 0.05)), "dividend": ((3 * DAY, 0.04), (2, 0.01))}
    model, call = GBM(spot=60, **curves), sigcli.Call(strike=50, exercise_dates=1)
    found, truth = (
        estimates(model, call, Dual(), device, horizon=2, **SMALL),
        oracles.value(model, call, 2),
    )
    shares, convexity = 60 * truth.delta, (0.2 * 60) ** 2 * truth.gamma / 2
    assert_close(found["theta"], 0.03 * (truth.price - shares) + 0.04 * shares - convexity)
    assert found["theta"].stderr < 0.2


@pytest.mark.parametrize(
    ("model", "payoff", "cause"),
    [
        (sigcli.MeanReverting(forwards=((0.01, 100), (1, 90))), Put(exercise_dates=4), "a curve"),
        (GBM(spot=96), Put(exercise_dates=(0.05, 0.1, 1), cancel_penalty=2), "a choice"),
    ],
)
def test_no_theta_where_it_changes_within_a_step(model, payoff, cause):
    result = solve(model, payoff, Dual(), steps=20, approximator=sigcli.Linear(), **SMALL)[0]
    assert "theta" not in result.estimates
    assert any(note.startswith(f"theta is left out, since {cause}") for note in result.notes)


def test_a_sensitivity_where_the_rule_is_nearly_indifferent(device):
    rate = ((0.006, 0.05), (0.4776, -0.002), (0.6, 0.023))
    model = GBM(spot=49.86, volatility=0.15, rate=rate, cash_dividends=((0.1272, 4.5),))
    call = sigcli.Call(strike=45, exercise_dates="american")
    found = estimates(model, call, Dual(), device, horizon=0.6, sensitivities=("rate",))
    assert_close(found["d_rate"], oracles.slope(model, call, 0.6, "rate"))


def test_the_vega_of_a_game_that_foresight_would_change(device):
    model = GBM(spot=202, rate=0.0266, dividend=0.0266, volatility=0.0153)
    game = sigcli.Call(strike=201.408, exercise_dates=12, cancel_penalty=0.027)
    found = estimates(model, game, Dual(), device, horizon=0.0288, sensitivities=("volatility",))
    assert_close(found["d_volatility"], true := oracles.slope(model, game, 0.0288, "volatility"))
    assert found["d_volatility"].stderr < true
