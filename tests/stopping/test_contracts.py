"""Baskets, fixings, barriers and chains, against grids and against sums made by hand."""

import math

import numpy as np
import pandas as pd
import pytest
import torch

import sigcli
from benchmarks.oracles import bermudan, lookback, on_a_grid
from tests.helpers import TINY, assert_brackets, assert_close, estimates, solve

MODEL = sigcli.GBM(spot=50, rate=0.07, dividend=0.02, volatility=0.3)
SMALL = {"train": 4096, "test": 4096, "horizon": 0.6, "steps": 12}
PRICES = [100.0, 110.0, 90.0, 120.0, 95.0]


class DownAndOut(sigcli.StoppingPayoff):
    nonnegative = True

    def path_reward(self, underlying, grid):
        return (52 - underlying[:, 0]).relu() * self.state(underlying, grid)[0]

    def state(self, underlying, grid):
        return [(underlying[:, 0].cummin(0).values >= 42).to(underlying.dtype)]


class Peeking(sigcli.StoppingPayoff):
    def path_reward(self, underlying, grid):
        return underlying[:, 0].roll(-1, 0)


class SaidToBeInexact(sigcli.GBM):
    weak_order = (1.0, 1.0)


@pytest.mark.parametrize(
    ("payoff", "expected"),
    [
        (sigcli.AsianCall(strike=90, with_today=False), [0, 20, 10, 50 / 3, 13.75]),
        (sigcli.AsianPut(past_fixings=3, past_mean=80), [15, 10, 10, 40 / 7, 5.625]),
        (sigcli.AsianPut(past_fixings=1, past_mean=80, with_today=False), [20, 5, 20 / 3, 0, 1]),
        (sigcli.LookbackPut(), [0, 0, 20, 0, 25]),
        (sigcli.LookbackCall(), [0, 10, 0, 30, 5]),
        (sigcli.MovingAverage(window=3), [0, 0, 0, 40 / 3, 0]),
        (sigcli.Put(knock_out=(None, 115)), [0, 0, 10, 0, 0]),
        (sigcli.AsianCall(knock_out=(91, None)), [0, 5, 0, 0, 0]),
    ],
)
def test_rewards_by_hand(payoff, expected, device):
    prices = torch.tensor(PRICES, device=device)[:, None, None]
    rewards = payoff.model_copy(update={"exercise_dates": 4}).rewards(prices, sigcli.Grid(2, 4))
    assert rewards[:, 0].tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", ["LookbackPut", "MovingAverage", "AsianPut", "BasketCall"])
def test_nothing_sees_the_future(name):
    payoff, grid = getattr(sigcli, name)(exercise_dates=12, knock_out=(40, 70)), sigcli.Grid(2, 36)
    payoff.check_methods(
        MODEL.simulate(sigcli.Noise(64, 0, sigcli.Stream.TEST), grid).channels, grid
    )


def test_a_basket_of_one_asset_is_a_put(device):
    basket = sigcli.BasketPut(strike=104, weights=(0, 2), exercise_dates=3)
    model = MODEL.model_copy(update={"assets": 2, "correlation": 0.4})
    found = estimates(model, basket, sigcli.Dual(), device, approximator=sigcli.Linear(), **SMALL)
    assert_brackets(found, 2 * bermudan(MODEL, sigcli.Put(strike=52, exercise_dates=3), 0.6).price)


@pytest.mark.parametrize("payoff", [sigcli.LookbackPut, sigcli.LookbackCall])
def test_lookbacks(payoff, device):
    keys = SMALL | {"approximator": sigcli.Linear()}
    found = estimates(MODEL, payoff(exercise_dates=6), sigcli.Dual(), device, **keys)
    price = lookback(MODEL, payoff.sign, 6, 0.6)
    assert_brackets(found, price)
    assert_close(found["delta"], price / MODEL.spot)


def test_a_running_asian_keeps_its_past_when_the_spot_moves(device):
    """With one fixing to come, it is a quarter of a European put at 4 · 49 − 3 · 48."""
    keys = {"past_fixings": 3, "past_mean": 48, "with_today": False, "first_exercise": 0.6}
    asian = sigcli.AsianPut(strike=49, exercise_dates=1, **keys)
    found = estimates(MODEL, asian, sigcli.Dual(), device, approximator=sigcli.Linear(), **SMALL)
    put = bermudan(MODEL, sigcli.Put(strike=52, exercise_dates=1), 0.6)
    assert_brackets(found, put.price / 4)
    assert_close(found["delta"], put.delta / 4)
    assert_close(found["gamma"], put.gamma / 4)


@pytest.mark.parametrize("own", [False, True])
def test_a_barrier_is_watched_on_the_same_steps_on_both_grids(own, device):
    put = sigcli.Put(strike=52, exercise_dates=2, knock_out=(42, None))
    model, payoff = SaidToBeInexact(**dict(MODEL)), DownAndOut(exercise_dates=2) if own else put
    keys = SMALL | {"steps": 4, "test": 2**17, "approximator": sigcli.Linear()}
    result, _ = solve(model, payoff, sigcli.Dual(), device, **keys)
    price, watched_more = (on_a_grid(MODEL, put, 0.6, steps) for steps in (4, 8))
    assert_brackets(result.estimates, price)
    assert_close(result.estimates["grid_bias"], 0)
    assert price - watched_more > 4 * result.estimates["grid_bias"].stderr
    assert not own or "delta" not in result.estimates


def test_near_a_barrier_there_are_no_greeks_and_after_it_no_decisions():
    put = sigcli.Put(strike=52, exercise_dates=4, knock_out=(None, 51))
    result, rule = solve(MODEL, put, sigcli.Dual(), **SMALL)
    assert "delta" not in result.estimates and "european" not in result.references
    rows = rule(np.array([50, 51.5, 49, 47]))
    assert rows.decision[1] == "knocked out" and rows.payoff.tolist() == [2, 0]


def test_a_chain(cli, device):
    strikes = [42, 50, 56, 75]
    result = sigcli.run(
        *["model.spot=50", "model.rate=0.07", "model.dividend=0.02", "model.volatility=0.3"],
        *["horizon=0.6", "steps=12", "payoff.exercise_dates=4", "paths.train=8192", "paths.test=2048"],
        f"payoff.strike={strikes}", f"hardware={device}", "hydra.run.dir=chain",
    )  # fmt: skip
    chain = pd.read_csv("chain/chain.csv")
    assert chain.strike.tolist() == strikes and (result.folder / "chain.png").exists()
    assert chain.lower[2] == pytest.approx(result.estimates["lower"].value)
    for row in chain.itertuples():
        truth = bermudan(MODEL, sigcli.Put(strike=row.strike, exercise_dates=4), 0.6)
        assert row.lower - 4 * row.lower_stderr <= truth.price <= row.upper + 4 * row.upper_stderr
        assert row.low <= row.lower <= row.upper <= row.high and row.gap < 0.02
        for name, value in {
            "delta": truth.delta,
            "gamma": truth.gamma,
            "implied_volatility": 0.3,
        }.items():
            assert abs(getattr(row, name) - value) <= 4 * getattr(row, f"{name}_stderr") + 1e-9
    today = sigcli.load("chain")(np.array([50.0])).iloc[0]
    assert (today.decision_56, today.decision_75, today.payoff_56) == ("hold", "exercise", 6)
    assert today.continuation_56 == pytest.approx(chain.lower[2], abs=0.05)
    cli("evaluate chain model.spot=51 hydra.run.dir=moved plots=false")
    assert (pd.read_csv("moved/chain.csv").upper < chain.lower).all()


def test_a_chain_with_cash_dividends_agrees_with_its_strikes_alone(device):
    model = MODEL.model_copy(update={"cash_dividends": ((0.25, 2.0),)})
    chain, alone = (
        solve(model, sigcli.Call(strike=strike, exercise_dates=4), sigcli.Dual(), device, **SMALL)[
            0
        ]
        for strike in ((40, 44, 65), 44)
    )
    for name in ("lower", "european"):
        first, second = chain.estimates[name], alone.estimates[name]
        assert abs(first.value - second.value) < 4 * math.hypot(first.stderr, second.stderr)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("payoff.knock_out=120", "must be [low,high]"),
        ("payoff.knock_out=[120,80]", "around today's price of 100"),
        ("payoff=basket_put payoff.weights=[1,1,1]", "each of the model's 2 assets"),
        ("payoff=asian_put payoff.past_mean=90", "needs both"),
        ("payoff=moving_average payoff.window=60", "must be in [2, 51]"),
        ("payoff.strike=[100,90]", "a list that rises"),
        ("payoff.strike=[]", "a list that rises"),
        ("payoff.rights=0", "must be in [1, "),
        ("payoff.rights=2 payoff.waiting=5", "in years"),
        ("payoff.rights=2 payoff.exercise_dates=american", "set payoff.waiting"),
        ("payoff.rights=40 payoff.waiting=0.02 payoff.exercise_dates=1000", "past the limit"),
    ],
)
def test_bad_input_gets_one_line(cli, overrides, message):
    (line,) = cli(f"run {overrides} {TINY}", status=2).err.splitlines()
    assert message in line


def test_a_reward_on_steps_may_not_see_the_future():
    with pytest.raises(sigcli.InputError, match=r"Peeking\.path_reward sees the future"):
        solve(MODEL, Peeking(), sigcli.Dual())
