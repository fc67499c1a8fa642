"""Dates, curves, cash dividends, jumps and derivatives, against QuantLib and quadrature."""

import math
from datetime import date

import pandas as pd
import pytest
import torch

import sigcli
from sigcli import GBM, MLP, Call, Dual, Grid, InputError, Noise, Primal, Put
from tests.helpers import assert_brackets, assert_close, assert_mean, relative_gap, solve

oracles = pytest.importorskip("benchmarks.oracles")

DAY = 1 / 365
RATES = [(10 * DAY, 0.2), (1, 0.05)]
LISTED = GBM(
    volatility=0.4,
    rate=RATES,
    dividend=[(6 * DAY, 0.1), (1, 0)],
    cash_dividends=[(13 * DAY, 3), (25 * DAY, 2), (60 * DAY, 9)],
)
DATES = [5 * DAY, 12 * DAY, 24 * DAY, 30 * DAY]
SMALL = {"train": 8192, "test": 4096}


@pytest.mark.parametrize(
    "model",
    [GBM, sigcli.Merton, sigcli.Heston, sigcli.RoughHeston, sigcli.RoughBergomi],
)
def test_mean_prices_follow_the_curves_and_the_drops(device, model):
    keys = {"rate": [(0.6, 0.1), (2, 0.02)], "dividend": [(1, 0), (2, 0.04)]}
    paying = model(cash_dividends=[(0.5, 4), (1.5, 50)], **keys)
    prices = paying.simulate(Noise(40_000, device=device), Grid(1.5, 6)).channels[:, 0]
    assert_mean(prices[2], 100 * math.exp(0.05))
    assert_mean(prices[-1], (100 * math.exp(0.05) - 4) * math.exp(0.01 + 0.018 - 0.02))


def test_a_dividend_takes_at_most_the_price(device):
    model = GBM(cash_dividends=[(0.5, 105)])
    found = solve(model, Put(exercise_dates=[1]), Dual(), device, **SMALL)[0].estimates
    prices = model.simulate(Noise(200_000, device=device), Grid(1, 2)).channels[-1, 0]
    assert prices.min() == 0
    assert_close(found["lower"], math.exp(-0.05) * float((100 - prices).relu().mean()), 0.1)


def test_each_asset_has_its_own_law(device):
    matrix = [[1, 0.6, -0.3], [0.6, 1, 0], [-0.3, 0, 1]]
    yields = [0, 0.04, [(1, 0.1), (2, 0)]]
    model = GBM(
        spot=[50, 100, 200], volatility=[0.1, 0.2, 0.4], dividend=yields, correlation=matrix
    )
    prices = model.simulate(Noise(40_000, device=device), Grid(2, 4)).channels[-1].cpu()
    for asset, mean in enumerate([50 * math.exp(0.1), 100 * math.exp(0.02), 200]):
        assert_mean(prices[asset], mean)
    assert prices.log().std(1).tolist() == pytest.approx([0.1414, 0.2828, 0.5657], rel=0.02)
    assert (prices.log().corrcoef() - torch.tensor(matrix)).abs().max() < 0.02


@pytest.mark.parametrize("intensity", [0.5, 30])
def test_jump_terms_have_mean_zero(device, intensity):
    model = sigcli.Merton(jump_intensity=intensity, jump_mean=-0.2, jump_volatility=0.3)
    batch = model.simulate(Noise(200_000, device=device), Grid(0.5, 2))
    assert_mean(batch.innovations, 0)
    assert_mean(torch.stack(model.extra_innovations(batch, Grid(0.5, 2))), 0)


@pytest.mark.parametrize(
    ("model", "payoff", "days", "key"),
    [
        (LISTED, Call(exercise_dates=DATES), 30, "rate"),
        (GBM(rate=0.1), Put(exercise_dates="american"), 146, "volatility"),
        (sigcli.MeanReverting(level=90, speed=3), Put(exercise_dates=10), 146, "speed"),
    ],
)
def test_price_and_derivatives(device, model, payoff, days, key):
    horizon = days * DAY
    keys = SMALL | {"horizon": horizon, "steps": 30, "sensitivities": [key]}
    result, truth = (
        solve(model, payoff, Dual(), device, **keys)[0],
        oracles.value(model, payoff, horizon),
    )
    assert result.interval["low"] <= truth.price <= result.interval["high"]
    assert relative_gap(result.estimates) < 0.003
    assert_close(result.estimates["delta"], truth.delta)
    assert_close(result.estimates["gamma"], truth.gamma)
    assert_close(result.estimates["theta"], oracles.theta(model, payoff, horizon))
    slope, found = oracles.slope(model, payoff, horizon, key), result.estimates[f"d_{key}"]
    assert_close(found, slope)
    assert found.stderr < 0.1 * abs(slope)


def test_an_american_that_the_dates_would_exercise_today(device):
    model, put = GBM(spot=82), Put(exercise_dates="american")
    result = solve(model, put, Dual(), device, steps=20, sensitivities=["rate"], **SMALL)[0]
    assert result.estimates["lower"].value == pytest.approx(18)
    assert result.interval["low"] <= oracles.value(model, put, 1).price <= result.interval["high"]
    assert_close(result.estimates["delta"], oracles.value(model, put, 1).delta)
    assert "d_rate" not in result.estimates
    assert "exercise boundary" in result.notes[0]


def test_american_steps_resolve_fast_mean_reversion():
    keys = {"payoff": Put(exercise_dates="american"), "solver": Dual()}
    fast, faster = (sigcli.MeanReverting(speed=speed) for speed in (100, 1000))
    assert 400 <= Dual().plan(sigcli.Job(model=fast, **keys)).grid.steps <= 440
    with pytest.raises(InputError, match=r"set steps to at least [34]\d\d,"):
        Dual().plan(sigcli.Job(model=fast, steps=100, **keys))
    with pytest.raises(InputError, match=r"set steps to at least [34]\d\d\d,"):
        Dual().plan(sigcli.Job(model=faster, **keys))


def test_an_americans_greeks_allow_for_the_share_that_dates_cost(device):
    model, put = GBM(rate=0.15, volatility=0.08), Put(exercise_dates="american")
    found = solve(model, put, Dual(), device, steps=50, **SMALL)[0].estimates
    truth = oracles.value(model, put, 1)
    assert abs(found["delta"].value - truth.delta) < 2 * found["delta"].stderr
    assert abs(found["gamma"].value - truth.gamma) < 2 * found["gamma"].stderr


@pytest.mark.parametrize(("days", "steps"), [(14, 112), (182, 182), (730, 100)])
def test_a_dated_american_has_a_step_on_each_day(days, steps):
    keys = {"valuation_date": "2027-01-04", "horizon": days * DAY, "solver": Dual()}
    job = sigcli.Job(model=GBM(), payoff=Put(exercise_dates="american"), **keys)
    assert Dual().plan(job).grid.steps == steps


def test_a_martingale_hedges_the_jumps(device):
    model, put = sigcli.Merton(jump_intensity=1, jump_mean=-0.3), Put(exercise_dates=3)
    keys = {"approximator": MLP(updates=300), "horizon": 0.5, "steps": 12, "test": 4096}
    found = solve(model, put, Dual(), device, **keys)[0].estimates
    assert_brackets(found, oracles.value(model, put, 0.5).price)
    assert relative_gap(found) < 0.02


def test_listed_dates_set_the_horizon_and_leave_out_today(device):
    model, put = GBM(spot=70), Put(exercise_dates=[73 * DAY, 292 * DAY, 365 * DAY + 73 * DAY])
    result = solve(model, put, Primal(), device, train=8192, test=32768)[0]
    assert (result.config["horizon"], result.config["steps"]) == (pytest.approx(1.2), 6)
    assert_close(result.estimates["lower"], oracles.value(model, put, 1.2).price)


def test_apply_keeps_to_the_calendar_and_gives_the_hedge(tmp_path):
    model = GBM(volatility=0.4, cash_dividends=[("2027-01-17", 3)])
    call = Call(exercise_dates=[date(2027, 1, 15), "2027-01-18", "2027-02-03"])
    keys = SMALL | {"valuation_date": "2027-01-04"}
    solve(model, call, Dual(), **keys)[1].save(tmp_path)
    rule, days = sigcli.load(tmp_path), pd.bdate_range("2027-01-04", "2027-01-18")
    found = rule(pd.Series([100.0] * 10 + [97.0], days))
    assert (found.time * 365).tolist() == pytest.approx([0, 11, 14])
    rest = oracles.value(GBM(spot=97, volatility=0.4), Call(exercise_dates=1), 16 * DAY)
    assert found.continuation[2] == pytest.approx(rest.price, abs=0.03)
    assert found.hedge_ratio[2] == pytest.approx(rest.delta, abs=0.01)
    with pytest.raises(InputError, match="must be the rule's valuation_date"):
        rule(pd.Series(100.0, days[1:]))


def test_a_users_model_opts_in():
    class Own(sigcli.TradedModel):
        def simulate(self, noise, grid):
            normals = noise.normal(grid.steps, 1)
            prices = torch.cat([0 * normals[:1], normals]).cumsum(0) + self.spot
            return sigcli.Batch(prices, normals, normals)

    class Boasting(Own):
        follows_market = True

    with pytest.raises(ValueError, match="declare `follows_market = True`"):
        Own(rate=RATES)
    with pytest.raises(InputError, match="pays no cash dividends"):
        solve(Boasting(cash_dividends=[(0.5, 1)]), Put(), Dual())
