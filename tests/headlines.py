"""The manual's gaps, with the default networks: `make headlines`. Each limit leaves room for the
scatter over seeds and thread counts."""

import pytest

import sigcli
from benchmarks import oracles
from tests.control import problems
from tests.helpers import assert_brackets, assert_close, estimates, relative_gap
from tests.stopping.wild_models import Garch, Regimes, TrendAndActivity

# Each price is that of the model: from finite differences, from a published interval, or where the
# bounds go as the steps are doubled again and again.
CASES = [
    ("rough_bergomi_put", 0.0024, 13.35, 0.006),
    ("rough_heston_put", 0.0015, 6.26, 0.003),
    ("heston_put", 0.0014, 0.51936, 0.003),
    ("fbm_stopping", 0.0001, 1.04935, 0.0002),
    ("max_call", 0.0005, 13.902, 0.001),
    ("asian_put", 0.0004, 3.633, 0.001),
    ("gbm_put", 0.00025, 4.4778, 0.0004),
]


@pytest.mark.parametrize(("experiment", "gap", "price", "width"), CASES)
def test_gap_and_interval(cli, experiment, gap, price, width):
    result = sigcli.run(f"experiment={experiment}", "plots=false")
    assert relative_gap(result.estimates) < gap
    assert result.interval["low"] <= price <= result.interval["high"]
    assert result.interval["high"] - result.interval["low"] < width * price
    assert not result.notes


@pytest.mark.parametrize("seed", range(3))
def test_no_fit_loses_its_hinges(cli, seed):
    """Without them the gap is 0.2% to 2%."""
    result = sigcli.run("experiment=fbm_stopping", "model.hurst=0.3", f"seed={seed}", "plots=false")
    assert relative_gap(result.estimates) < 0.0005


@pytest.mark.parametrize(
    ("overrides", "gap"),
    [
        ("model=fractional payoff=identity", 0.0005),
        ("model=gbm model.volatility=0.3 payoff=above_average horizon=0.2", 0.003),
    ],
)
def test_gap_without_state_features(cli, repository, overrides, gap):
    words = ("solver=dual", *overrides.split(), "plots=false")
    result = sigcli.run(*words, config_dir=repository / "docs/examples")
    assert relative_gap(result.estimates) < gap


@pytest.mark.parametrize(
    ("experiment", "assets", "gap", "low", "high"),
    [("max_call", 5, 0.0008, 26.138, 26.174), ("unequal_max_call", 20, 0.001, 149.480, 150.053)],
)
def test_many_assets_agree_with_the_published_intervals(cli, experiment, assets, gap, low, high):
    result = sigcli.run(f"experiment={experiment}", f"model.assets={assets}", "plots=false")
    assert relative_gap(result.estimates) < gap
    assert max(low, result.interval["low"]) < min(high, result.interval["high"])


def test_thirty_years_of_fast_reversion(cli):
    """QuantLib's finite differences give 13.265, which is below the grid's own lower bound."""
    case = "model.kappa=5 model.vol_of_vol=1 horizon=30 payoff.exercise_dates=30"
    result = sigcli.run("model=heston", *case.split(), "plots=false")
    assert result.interval["low"] < 13.265 < result.interval["high"] < 13.35


def test_the_hedge_with_costs_reaches_the_least_entropic_risk(cli):
    case = "model.rate=0 horizon=30/365 steps=30 payoff.trading_cost=0.005 objective=entropic"
    risk = sigcli.run("payoff=hedge", *case.split(), "plots=false").estimates["risk"]
    assert risk.stderr < 0.001
    assert -4 * risk.stderr < risk.value - 2.6309 < 0.005


@pytest.mark.parametrize("case", ["store", "escape", "goal", "advertising", "thermostat"])
def test_a_policy_comes_within_two_percent_of_dynamic_programming(case):
    keys, oracle = getattr(problems, case)()
    job = sigcli.Job(**keys, solver=sigcli.DeepControl(closed_loop=True))
    found, least = sigcli.solve(job)[0].estimates, oracle()
    assert -4 * found["cost"].stderr < found["cost"].value - least < 0.02 * abs(least)
    if bound := found.get("bound"):
        assert bound.value < least + 4 * bound.stderr


def test_the_heston_hedge_has_the_published_error(cli):
    risk = sigcli.run("experiment=heston_hedge", "plots=false").estimates["risk"]
    assert risk.value == pytest.approx(2.55e-4, rel=0.03)
    assert risk.stderr < 0.005 * risk.value


@pytest.mark.parametrize(
    ("experiment", "assets", "gap"), [("max_call", 5, 0.0005), ("unequal_max_call", 50, 0.0006)]
)
def test_many_assets_meet_their_published_intervals(cli, experiment, assets, gap):
    result = sigcli.run(f"experiment={experiment}", f"model.assets={assets}", "plots=false")
    assert relative_gap(result.estimates) < gap
    assert result.interval["low"] < result.published["upper"]
    assert result.interval["high"] > result.published["lower"]


@pytest.mark.parametrize(("model", "horizon"), [(Garch(), 0.25), (Regimes(), 0.7)], ids=repr)
def test_models_with_heavy_tails_have_tight_bounds(model, horizon):
    found = estimates(
        model, sigcli.Put(exercise_dates=12), sigcli.Dual(), horizon=horizon, steps=60
    )
    assert_brackets(found, model.put(100, horizon, 60, 5))
    assert relative_gap(found) < 0.01


def test_wild_paths_ruin_no_martingale_and_more_information_no_rule():
    problem = sigcli.Put(exercise_dates=21), sigcli.Dual()
    hidden, shown = (
        estimates(TrendAndActivity(shows_factors=shows), *problem, horizon=0.5)
        for shows in (False, True)
    )
    assert max(relative_gap(hidden), relative_gap(shown)) < 0.01
    assert 3.52 < hidden["lower"].value < hidden["upper"].value < 3.57
    assert shown["lower"].value > hidden["lower"].value - 4 * hidden["lower"].stderr


def test_a_deep_plain_signature_is_no_worse(cli):
    """Depth 3 has a gap of 1.5%."""
    plain = "signature.with_state=false signature.channels=[price,variance] signature.depth=4"
    sizes = "approximator=mlp approximator.updates=1500 paths.test=8192 steps=240 plots=false"
    result = sigcli.run("experiment=rough_bergomi_put", *plain.split(), *sizes.split())
    assert relative_gap(result.estimates) < 0.015


@pytest.mark.parametrize(
    ("words", "price", "gap"),
    [
        ("experiment=game_put model.spot=110", 4.061, 0.002),
        ("experiment=weekly_store", 105.272, 0.0005),
        ("experiment=take_or_pay_month", 65.325, 0.0006),
        ("experiment=swaption", 1.8893, 0.0005),
        ("payoff.knock_in=[85,null] payoff.exercise_dates=12 steps=60", 5.1568, 0.004),
    ],
)
def test_contracts_with_cash_flows(cli, words, price, gap):
    found = sigcli.run(*words.split(), "plots=false").estimates
    assert_brackets(found, price, rounding=5e-4)
    assert relative_gap(found) < gap


def test_a_barrier_on_several_assets(cli):
    found = sigcli.run("experiment=knock_out_max_call", "model.spot=90", "plots=false").estimates
    assert found["lower"].value > 34.30
    assert relative_gap(found) < 0.004


def test_the_delta_of_a_volatile_asian():
    model = sigcli.GBM(spot=1.74, rate=0.0358, dividend=0.0698, volatility=0.955)
    game = sigcli.AsianPut(strike=1.31047, exercise_dates=4, cancel_penalty=0.253)
    delta = estimates(model, game, sigcli.Dual(), horizon=1.56)["delta"]
    assert_close(delta, oracles.value(model, game, 1.56).delta)
