"""Where two features meet. Each price is from finite differences, quadrature or a formula."""

import math

import numpy as np
import pytest
import torch
from scipy.stats import norm

import sigcli
from benchmarks.oracles import on_a_grid
from sigcli import GBM, Call, Dual, Heston, Put
from sigcli.stopping.learners.encoder import step_noise
from tests.helpers import (
    TINY,
    assert_brackets,
    assert_close,
    assert_mean,
    estimates,
    relative_gap,
    solve,
)

oracles = pytest.importorskip("benchmarks.oracles")

SMALL = {"train": 8192, "test": 8192}


def assert_covers(interval, price, width):
    assert interval["low"] <= price <= interval["high"]
    assert interval["high"] - interval["low"] < width * price


def rows(result):
    table = result.tables["chain"]
    return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]


def test_an_american_chain_with_cash_dividends():
    model = GBM(volatility=0.25, cash_dividends=((0.1, 1.5), (0.35, 1.5)))
    chain = Call(strike=(70, 130), exercise_dates="american")
    deep, _ = rows(solve(model, chain, Dual(), horizon=0.5, **SMALL)[0])
    assert_covers(deep, 30.3523, 0.0005)


def test_the_best_time_to_exercise_is_a_knot_of_a_curve():
    yields = ((92 / 365, 0), (99 / 365, 0.8), (182 / 365, 0))
    problem = (
        GBM(rate=0.04, volatility=0.25, dividend=yields),
        Call(strike=85, exercise_dates="american"),
    )
    keys = {"horizon": 182 / 365} | SMALL
    assert_covers(solve(*problem, Dual(), **keys)[0].interval, 16.9745, 0.001)
    # These steps miss the knot, which the interval must allow for.
    assert_covers(solve(*problem, Dual(), steps=100, **keys)[0].interval, 16.9745, 0.04)


def test_many_jumps_in_each_step():
    model = sigcli.Merton(jump_intensity=250, jump_mean=-0.005, jump_volatility=0.01)
    keys = {"steps": 12, "approximator": sigcli.MLP(updates=200), "test": 8192}
    result = solve(model, Put(exercise_dates=12), Dual(), **keys)[0]
    assert_covers(result.interval, 7.246, 0.03)
    assert_close(result.estimates["european"], result.references["european"])


class EndsBelow85(sigcli.StoppingPayoff):
    nonnegative = True

    def reward(self, underlying):
        return (100 - underlying[:, 0]).clamp(min=0)

    def alive(self, underlying, grid):
        return underlying[:, 0].cummin(0).values >= 85


def test_a_payoff_that_only_says_when_it_is_alive():
    found = estimates(GBM(), EndsBelow85(), Dual(), **SMALL)
    assert_brackets(found, 5.6913)
    assert relative_gap(found) < 0.06


def test_a_payoff_may_not_come_back_to_life():
    class Flickering(EndsBelow85):
        def alive(self, underlying, grid):
            return underlying[:, 0] >= 85

    with pytest.raises(sigcli.InputError, match="alive must give booleans that stay false"):
        solve(GBM(), Flickering(), Dual())


@pytest.mark.parametrize(("horizon", "dates"), [(10, 10), (30, 10), (10, "american")])
def test_a_penny_of_dividend_costs_a_volatile_call_no_tightness(horizon, dates):
    model, call = GBM(volatility=0.6, cash_dividends=((1, 0.01),)), Call(exercise_dates=dates)
    steps = {"steps": 30} if horizon == 30 else {"steps": 20}
    interval = solve(model, call, Dual(), horizon=horizon, **steps, **SMALL)[0].interval
    upper = 0.05 * horizon / (0.6 * horizon**0.5) + 0.3 * horizon**0.5
    unpaid = 100 * norm.cdf(upper) - 100 * math.exp(-0.05 * horizon) * norm.cdf(
        upper - 0.6 * horizon**0.5
    )
    assert interval["low"] < unpaid
    assert interval["high"] > unpaid - 0.01
    assert interval["high"] - interval["low"] < 0.001 * unpaid


def test_a_correlation_near_its_bound():
    """Margrabe's formula has the slope −S σ² φ(d) / s in it, where s is the spread's volatility."""
    model = GBM(assets=2, correlation=0.995)
    payoff = sigcli.BasketCall(weights=(1, -1), strike=0, exercise_dates=1)
    keys = {"sensitivities": ("correlation",), "approximator": sigcli.MLP(updates=300), "steps": 10}
    slope = estimates(model, payoff, Dual(), test=8192, **keys)["d_correlation"]
    assert_close(slope, -100 * 0.04 * norm.pdf(0.01) / 0.02)
    assert slope.stderr < 4


def test_a_spread_with_a_strike_of_zero():
    model = GBM(spot=(100, 96), volatility=(0.3, 0.2), dividend=(0.08, 0.02), correlation=0.5)
    payoff = sigcli.BasketCall(weights=(1, -1), strike=0, exercise_dates=12)
    keys = {"approximator": sigcli.MLP(updates=300), "steps": 24, "test": 8192}
    assert_covers(solve(model, payoff, Dual(), **keys)[0].interval, 9.7852, 0.01)


def test_no_bump_of_the_spot_starts_knocked_out():
    call = Call(knock_out=(99, None))
    result = solve(GBM(), call, Dual(), sensitivities=("spot",), **SMALL)[0]
    assert not {"delta", "d_spot"} & result.estimates.keys()
    assert sum("left out, since a barrier" in note for note in result.notes) == 2


def test_whatever_is_left_out_gets_its_reason():
    class Daily(sigcli.StoppingPayoff):
        def path_reward(self, underlying, grid):
            return 100 - underlying[:, 0].cummin(0).values

    keys = {"train": 2048, "test": 512, "steps": 8}
    result = solve(GBM(), Daily(exercise_dates=4), Dual(), approximator=sigcli.Linear(), **keys)[0]
    assert "delta and gamma are left out, since a reward that watches" in result.notes[0]

    chain = Put(strike=(70, 100, 123), exercise_dates="american")
    result = solve(GBM(), chain, Dual(), sensitivities=("rate",), **SMALL)[0]
    assert [row["d_rate"] is None for row in rows(result)] == [False, False, True]
    reason = "at strike 123, d_rate is left out, since the spot is within"
    assert any(note.startswith(reason) for note in result.notes)


class Straddle(sigcli.StoppingPayoff):
    nonnegative = True
    strike: float = 100.0

    def reward(self, underlying):
        return (underlying[:, 0] - self.strike).abs()


@pytest.mark.parametrize(
    ("model", "terms"),
    [(GBM(), {"knock_out": (75, None)}), (sigcli.MeanReverting(level=95), {"rights": 2})],
    ids=["knock-out", "mean reversion"],
)
def test_a_chain_whose_strikes_need_fits_of_their_own(model, terms, tmp_path):
    chain = Put(strike=(95, 108), exercise_dates=6, **terms)
    job = sigcli.Job(
        model=model, payoff=chain, solver=Dual(), paths=sigcli.Paths(**SMALL), horizon=0.7, steps=12
    )
    result = sigcli.solve(job, tmp_path)[0]
    for row in rows(result):
        found = {end: sigcli.Estimate(row[end], row[f"{end}_stderr"]) for end in ("lower", "upper")}
        assert_brackets(found, on_a_grid(model, chain.at_strike(row["strike"]), 0.7, 12))
        assert row["gap"] < 0.02 * row["upper"]
    assert sigcli.load(tmp_path)([100, 97, 94]).payoff_108.tolist() == [8, 14]


def test_a_chain_of_a_users_payoff_with_a_sensitivity():
    chain, keys = Straddle(strike=(90, 110), exercise_dates=(0.5,)), {"steps": 8} | SMALL
    for row in rows(solve(GBM(), chain, Dual(), sensitivities=("volatility",), **keys)[0]):
        upper = (math.log(100 / row["strike"]) + 0.035) / (0.2 * 0.5**0.5)
        vega = 200 * norm.pdf(upper) * 0.5**0.5
        assert abs(row["d_volatility"] - vega) < 3 * row["d_volatility_stderr"] < 0.05 * vega


def test_a_chain_from_one_fit_has_each_strikes_sensitivity():
    chain, keys = Put(strike=(90, 105), exercise_dates=(146 / 365, 1.0)), {"steps": 10} | SMALL
    for row in rows(solve(GBM(), chain, Dual(), sensitivities=("rate",), **keys)[0]):
        slope = oracles.slope(GBM(), chain.at_strike(row["strike"]), 1.0, "rate")
        assert abs(row["d_rate"] - slope) < 3 * row["d_rate_stderr"] < 0.1 * abs(slope)


def test_subclasses_that_change_nothing_give_the_same_numbers():
    class MyPut(Put):
        pass

    class MyHeston(Heston):
        pass

    keys = {"approximator": sigcli.MLP(width=8, updates=20), "steps": 8, "test": 512}
    built_in, own = (
        solve(model(), put(strike=(95, 105), exercise_dates=4), Dual(), **keys)[0]
        for model, put in ((Heston, Put), (MyHeston, MyPut))
    )
    assert (own.tables, own.references, own.notes) == (
        built_in.tables,
        built_in.references,
        built_in.notes,
    )


def test_an_american_swing_lies_above_any_on_dates():
    swing = Put(exercise_dates="american", rights=2, waiting=0.1)
    interval = solve(GBM(), swing, Dual(), horizon=0.5, steps=40, **SMALL)[0].interval
    coarse, fine = (
        on_a_grid(GBM(), swing.model_copy(update={"exercise_dates": n}), 0.5) for n in (100, 200)
    )
    assert_covers(interval, 2 * fine - coarse, 0.005)


@pytest.mark.parametrize(
    "model",
    [GBM(), sigcli.MeanReverting(), sigcli.Merton(), Heston(), sigcli.RoughBergomi()],
    ids=lambda model: model.label(),
)
def test_the_terms_that_jump_at_a_barrier_are_centred(model):
    put = Put(knock_out=(93, 108), exercise_dates=2)
    setup = Dual().plan(sigcli.Job(model=model, payoff=put, solver=Dual(), steps=4, horizon=0.3))
    batch = setup.sampler.sample(sigcli.Stream.TEST, 200_000)
    terms = step_noise(setup, model, batch, "full")[0][:, -4:]
    assert (terms.std((0, 2)) > 0.02).all()
    for known in (batch.channels[:-1, :1] >= 100, batch.channels[:-1, :1] <= 100):
        assert_mean((terms * known).sum(0), 0)


def test_a_knock_out_has_a_tight_gap():
    call, network = Call(knock_out=(None, 130), exercise_dates=12), sigcli.MLP(updates=600)
    found = estimates(GBM(), call, Dual(), approximator=network, test=8192)
    assert_brackets(found, 9.0014)
    assert relative_gap(found) < 0.004


def test_a_barrier_that_is_watched_less_often_than_paths_are_simulated():
    call, signature = Call(knock_out=(None, 125), exercise_dates=4), sigcli.Signature(refinement=3)
    found = estimates(GBM(), call, Dual(), steps=8, signature=signature, **SMALL)
    assert_brackets(found, on_a_grid(GBM(), call, 1.0, 8))


def test_an_odd_first_exercise_is_named_as_the_cause(cli):
    terms = "payoff=asian_put payoff.exercise_dates=american payoff.first_exercise=0.3333"
    error = cli(f"run {terms}", 2).err
    assert error.startswith("sigcli: error: payoff.first_exercise=0.3333")
    assert "paths.train" not in error


def test_past_dividends_are_passed_over_and_ex_dividend_days_named(cli):
    dates = "valuation_date=2027-01-04 horizon=2027-01-14 payoff.exercise_dates=2 steps=10"
    paid = "model.cash_dividends=[[2026-12-18,1],[2027-01-07,1]]"
    result = sigcli.run(*f"{dates} {paid} {TINY}".split())
    assert result.config["model"]["cash_dividends"] == [[3 / 365, 1]]
    assert result.problem["ex-dividend"].endswith("2027-01-08")


def test_a_rule_with_sensitivities_is_scored_at_other_spots(cli):
    keys = "payoff.exercise_dates=1 steps=8 paths.train=8192 paths.test=8192 plots=false"
    cli(f"run {keys} 'sensitivities=[volatility]' hydra.run.dir=fit")
    cli("evaluate fit -m model.spot=95,105 hydra.sweep.dir=out")
    for result, spot in zip(sigcli.Sweep.load("out"), (95, 105), strict=True):
        assert_close(
            result.estimates["d_volatility"], spot * norm.pdf((math.log(spot / 100) + 0.07) / 0.2)
        )


def test_several_assets_pay_cash_dividends():
    model, grid = GBM(assets=2, rate=0, volatility=0, cash_dividends=((0.5, 3),)), sigcli.Grid(1, 2)
    prices = model.simulate(sigcli.Noise(1), grid).channels[:, :, 0]
    np.testing.assert_allclose(prices, torch.tensor([[100, 100], [100, 100], [97, 97]]), rtol=1e-6)


def test_a_regression_ignores_knocked_out_paths_between_the_steps_that_watch():
    call, signature = Call(knock_out=(None, 112), exercise_dates=4), sigcli.Signature(refinement=2)
    keys = {"steps": 12, "horizon": 0.12, "signature": signature, "approximator": sigcli.Linear()}
    found = estimates(GBM(), call, Dual(), **keys, **SMALL)
    assert_brackets(found, on_a_grid(GBM(), call, 0.12, 12))
    assert relative_gap(found) < 0.02


@pytest.mark.parametrize(
    "payoff",
    [
        sigcli.Put(strike=(84, 105), knock_out=(85, None), exercise_dates=4),
        sigcli.Call(strike=(1e-6, 100), exercise_dates=4),
    ],
    ids=["worthless neighbour", "strikes far apart"],
)
def test_one_odd_strike_does_not_spoil_a_chain(payoff):
    keys = {"horizon": 0.5, "steps": 8, "test": 2048, "approximator": sigcli.MLP(updates=300)}
    table = solve(sigcli.GBM(), payoff, sigcli.Dual(), **keys)[0].tables["chain"]
    assert table["gap"][1] < 0.02 * table["upper"][1]
