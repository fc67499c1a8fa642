"""`hedge` and `trading`, against dynamic programming and Black and Scholes's formulas."""

import math

import numpy as np
import pytest
import torch
from scipy.stats import norm

import sigcli
from benchmarks.oracles.control import least_hedging_risk
from sigcli.hedging.band import follow
from tests.helpers import TINY, assert_between, assert_close, gbm_paths, solve

MARKET = sigcli.GBM(rate=0.08, dividend=0.03, volatility=0.3)


def hedge(claim, device="cpu", model=MARKET, updates=1, test=64, steps=8, **keys):
    terms = {key: keys.pop(key) for key in ("trading_cost", "control_bounds") if key in keys}
    keys |= {"claim": claim, "approximator": sigcli.MLP(updates=updates), "horizon": 0.5}
    solver = sigcli.DeepControl()
    return solve(model, sigcli.Hedge(**terms), solver, device, test=test, steps=steps, **keys)


def test_the_band_is_a_clamp_at_each_step_with_its_gradient(device):
    generator = torch.Generator().manual_seed(0)
    edges = (
        torch.randn(2, 12, 2, 50, generator=generator).sort(0).values.to(device).requires_grad_()
    )
    held = [torch.zeros(2, 50, device=device)]
    for low, high in zip(*edges, strict=True):
        held.append(held[-1].clamp(low, high))
    plain, quick = torch.stack(held[1:]), follow(*edges)
    assert plain.equal(quick)
    slopes = [torch.autograd.grad(found.square().sum(), edges)[0] for found in (plain, quick)]
    torch.testing.assert_close(*slopes)


@pytest.mark.parametrize("bounds", [(-1.2, 1.2), (-0.4, 0.0)])
def test_the_entropic_risk_is_that_of_dynamic_programming(device, bounds):
    keys = {"trading_cost": 0.01, "control_bounds": bounds, "objective": sigcli.Entropic(aversion=0.05)}  # fmt: skip
    found = hedge(sigcli.Put(strike=105), device, updates=100, test=2**16, **keys)[0].estimates
    exact = least_hedging_risk(dict(MARKET), lambda s: (105 - s).clip(0), 0.01, 0.05, 0.5, 8, bounds)  # fmt: skip
    assert_close(found["risk"], 1.001 * exact, slack=0.001 * exact)
    assert_between(found, exact, "risk")
    assert found["gap"].value < 0.01 * exact
    assert found["risk_reduction"].value > 4 * found["risk_reduction"].stderr


PAYING = sigcli.GBM(rate=0.08, volatility=0.3, cash_dividends=((0.125, 2), (0.375, 4)))


def test_with_cash_dividends_the_risk_is_that_of_dynamic_programming(device):
    keys = {"trading_cost": 0.01, "objective": sigcli.Entropic(aversion=0.05), "test": 2**16}
    found = hedge(sigcli.Put(strike=105), device, PAYING, updates=100, **keys)[0].estimates
    exact = least_hedging_risk(dict(PAYING), lambda s: (105 - s).clip(0), 0.01, 0.05, 0.5, 8, cash={2: 2, 6: 4})  # fmt: skip
    assert_close(found["risk"], 1.001 * exact, slack=0.001 * exact)


class Forward(sigcli.StoppingPayoff):
    def reward(self, underlying):
        return underlying[:, 0]


def test_a_share_and_its_cash_dividends_replicate_a_forward(device):
    found = hedge(Forward(), device, PAYING, test=4096)[0].estimates
    assert_close(found["cost"], 100 - 2 * math.exp(-0.01) - 4 * math.exp(-0.03))
    assert found["benchmark_risk"].value < 1e-6


@pytest.mark.parametrize("claim", [sigcli.Call(), sigcli.AsianCall()], ids=["table", "network"])
def test_the_delta_allows_for_cash_dividends(claim):
    """Today's delta is near the slope of the price in the spot, by Monte Carlo."""
    normals = np.random.default_rng(0).normal(size=(8, 200_000))
    prices = [np.array([[99.0], [101.0]]) + 0 * normals[0]]
    for step, normal in enumerate(normals):
        prices.append(
            (prices[-1] - {2: 2, 6: 4}.get(step, 0)) * np.exp(0.035 / 16 + 0.075 * normal)
        )
    level = prices[-1] if isinstance(claim, sigcli.Call) else (100 + sum(prices[1:])) / 9
    slope = np.diff((level - 100).clip(0).mean(1))[0] / 2 * math.exp(-0.04)
    assert hedge(claim, model=PAYING)[1]([100.0])["delta"][0] == pytest.approx(slope, abs=0.015)


def test_subclasses_get_the_numbers_of_their_bases():
    class MyGBM(sigcli.GBM):
        pass

    class MyCall(sigcli.Call):
        pass

    own, base = hedge(MyCall(), model=MyGBM()), hedge(sigcli.Call(), model=sigcli.GBM())
    assert own[0].estimates == base[0].estimates
    assert own[1].job.solver == sigcli.DeepHedging()


class Digital(sigcli.StoppingPayoff):
    def reward(self, underlying):
        return (underlying[:, 0] > 100).to(underlying.dtype)


def test_the_benchmark_is_the_black_scholes_delta():
    prices, left = np.linspace(100, 115, 8), 0.5 - np.arange(8) / 16
    deviations = 0.3 * left**0.5
    d1 = (np.log(prices / 100) + 0.05 * left) / deviations + deviations / 2
    digital = np.exp(-0.08 * left) * norm.pdf(d1 - deviations) / (prices * deviations)
    for claim, exact, error in (
        (sigcli.Call(), np.exp(-0.03 * left) * norm.cdf(d1), 1e-4),
        (Digital(), digital, 2e-4),
    ):
        np.testing.assert_allclose(hedge(claim)[1](prices)["delta"], exact, atol=error)


def test_the_benchmark_takes_the_implied_volatility():
    # Without volatility of its own, the variance goes straight from v0 towards theta.
    model = sigcli.Heston(rate=0, v0=0.01, theta=0.16, kappa=2, vol_of_vol=0)
    deviation = math.sqrt(0.16 * 0.5 - 0.15 * (1 - math.exp(-1)) / 2)
    rule = hedge(sigcli.Call(strike=120), model=model)[1]
    today = rule.batch(rule.rule.setup.sampler.example())["delta"][0]
    assert today == pytest.approx(norm.cdf(-math.log(1.2) / deviation + deviation / 2), abs=0.002)


class Average(sigcli.StoppingPayoff):
    def reward(self, underlying):
        return underlying.sum(1).cumsum(0) / 9


def test_a_claim_on_the_paths_of_two_assets_is_replicated(device):
    model = sigcli.GBM(rate=0, volatility=(0.2, 0.4), correlation=0.5)
    result, rule = hedge(Average(), device, model, test=4096)
    answers = rule(np.full((8, 2), 100.0))
    for asset in ("delta_1", "delta_2"):
        np.testing.assert_allclose(answers[asset], np.arange(8, 0, -1) / 9, atol=0.005)
    assert_close(result.estimates["cost"], 200)
    assert result.estimates["risk"].value < 0.05


@pytest.mark.parametrize("cost", [0.0, 0.002])
def test_a_claim_that_is_knocked_out_is_hedged_no_more(cost):
    claim = sigcli.Put(knock_out=(85, None))
    rule = hedge(claim, steps=4, trading_cost=cost, updates=20)[1]
    alive, ended = (rule([100, price, 95, 97])[1:] for price in (90, 84))
    assert alive["delta"].iloc[-1] < -0.1 and (ended["delta"] == 0).all()
    assert (ended["low"] == -ended["high"] if cost else ended["position"] == 0).all()


def test_losses_follow_from_the_positions_and_none_sees_the_future():
    model = sigcli.GBM(rate=((0.25, 0.1), (0.5, 0.02)), dividend=0.04)
    _, rule = hedge(sigcli.Call(), model=model, updates=20, trading_cost=0.02)
    prices = rule.rule.setup.sampler.sample(sigcli.Stream.TEST, 1).channels.ravel().double().numpy()
    positions = rule(prices)["position"].to_numpy()[:-1]
    np.testing.assert_allclose(rule(prices[:4])["position"], positions[:4], atol=1e-6)
    discounted = prices * np.exp(-np.r_[0, np.repeat([0.1, 0.02], 4).cumsum() / 16])
    gains = positions @ (discounted[1:] * math.exp(0.04 / 16) - discounted[:-1])
    costs = 0.02 * abs(np.diff(positions, prepend=0)) @ discounted[:-1]
    owed = max(prices[-1] - 100, 0) * math.exp(-0.03)
    assert rule.outcomes(1)["cost"][0] == pytest.approx(owed - gains + costs, abs=1e-4)


def test_nothing_is_traded_in_a_fair_market(cli):
    result = sigcli.run("payoff=trading", "steps=5", "approximator.updates=20", "paths.test=4096")
    assert result.estimates["cost"].value == 0
    assert "no gain" in result.notes[0]


def test_a_risk_that_rests_on_few_paths_gets_a_note():
    notes = hedge(sigcli.Call(), test=4096, objective=sigcli.Entropic(aversion=5))[0].notes
    assert "a handful" in notes[0]


def test_the_commands(cli):
    out = cli(f"run claim=put claim.strike=90 payoff.trading_cost=0.01 steps=4 {TINY} plots=true hydra.run.dir=a").out  # fmt: skip
    assert "put: strike 90" in out and "cvar: level 0.95" in out
    cli("evaluate a hydra.run.dir=b")
    assert sigcli.Result.load("a").estimates == sigcli.Result.load("b").estimates
    assert "fitted with 90" in cli("evaluate a claim.strike=80", status=2).err


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("payoff=hedge claim=tracking", "is not an option"),
        ("payoff=hedge claim=cal", "did you mean 'call'"),
        ("payoff=hedge claim.exercise_dates=5", "paid once"),
        ("payoff=hedge claim.rights=2", "claim.rights"),
        ("payoff=hedge claim.strike=[90,100]", "one number"),
        ("payoff=hedge claim.knock_out=[105,null]", "claim.knock_out"),
        ("payoff=hedge model.assets=2", "claim=call: needs one underlying"),
        ("payoff=hedge model=fbm", "is not traded"),
        ("payoff=hedge model.cash_dividends=[[0.5,150]]", "less than the share"),
        ("payoff=hedge objective=mean", "control_bounds"),
        ("payoff=hedge objective=cvar objective.level=95", "objective.level"),
        ("payoff=hedge payoff.strike=90", "claim.strike"),
        ("payoff=hedge solver.closed_loop=true", "solver.closed_loop has no meaning"),
        ("payoff=tracking solver=deep_hedging", "cannot solve"),
        ("payoff=trading claim=call", "takes no claim"),
        ("payoff=trading solver=linear_control", "cannot solve"),
    ],
)
def test_bad_input_gets_one_line(cli, overrides, message):
    error = cli(f"run {overrides}", status=2).err
    assert message in error and error.count("\n") == 1


def test_trading_with_costs_earns_what_dynamic_programming_does(device):
    model = sigcli.MeanReverting(rate=0, level=100, speed=8, volatility=0.2)
    keys = {"horizon": 0.5, "steps": 8}
    trading = sigcli.Trading(trading_cost=0.005)
    found = solve(model, trading, sigcli.DeepControl(), device, test=2**14, **keys)[0].estimates
    logs, held, decay = np.linspace(-0.4, 0.4, 401), np.array([-1, 0, 1]), math.exp(-0.5)
    moves = np.exp(-((logs - decay * logs[:, None]) ** 2) / (0.04 * (1 - decay**2) / 8))
    moves, prices, value = (
        moves / moves.sum(1, keepdims=True),
        100 * np.exp(logs),
        np.zeros((401, 3)),
    )
    for _ in range(8):
        kept = moves @ value - np.outer(moves @ prices - prices, held)
        value = (kept[:, None] + 0.005 * prices[:, None, None] * abs(held - held[:, None])).min(2)
    assert_between(found, value[200, 1])
    assert found["gap"].value < 0.01 * abs(value[200, 1])


def test_the_error_of_a_cvar_on_one_history_covers(tmp_path):
    def walk(seed, days):
        moves = np.random.default_rng(seed).normal(0, 0.01, days)
        np.save(file := tmp_path / f"{seed}.npy", 100 * np.exp(moves.cumsum()))
        return sigcli.History(file=file)

    def scored(model):
        return sigcli.solve(rule.job.model_copy(update={"model": model}), rule=rule)[0].estimates

    problem = sigcli.Hedge(trading_cost=0.002), sigcli.DeepHedging()
    rule = solve(walk(0, 2500), *problem, claim=sigcli.Put(), steps=20)[1]
    truth, samples = scored(walk(1, 300_000)), [scored(walk(seed, 800)) for seed in range(2, 62)]
    for name in ("risk", "benchmark_risk", "risk_reduction"):
        values, errors = np.array([(s[name].value, s[name].stderr) for s in samples]).T
        misses = abs(values - truth[name].value) / errors
        assert (misses < 2).mean() > 0.9 and misses.max() < 4
        assert np.median(errors) < 3 * values.std()


@pytest.mark.parametrize("cost", [0.0, 0.005])
def test_a_trader_who_starts_against_a_bound_learns_to_leave_it(cost):
    """The price falls towards its level, so a long position gains only on a few late paths."""
    model = sigcli.MeanReverting(spot=130, speed=2)
    problem = (
        model,
        sigcli.Trading(trading_cost=cost, control_bounds=(0, 1)),
        sigcli.DeepHedging(bound=False),
    )
    keys = {"steps": 8, "approximator": sigcli.MLP(updates=100), "test": 4096}
    for seed in range(4):
        assert solve(*problem, seed=seed, **keys)[0].estimates["risk_reduction"].is_above(0, 4)


def test_a_file_cannot_stand_in_for_shares_that_pay_dividends(cli):
    np.save("paths.npy", gbm_paths(64, 4))
    cli(f"run payoff=hedge model.dividend=0.03 model.rate=0.02 steps=4 {TINY} hydra.run.dir=fit")
    assert "rate here is 0.05" in cli("evaluate fit model=merton").out
    assert "has no dividends" in cli("evaluate fit model=recorded model.file=paths.npy", 2).err
