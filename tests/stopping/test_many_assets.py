"""Rules that see many assets through a view: valid bounds, at a size that does not grow."""

import math

import numpy as np
import pytest
import torch
from scipy.integrate import quad
from scipy.stats import norm

import sigcli
from sigcli import GBM, MLP, BasketPut, Batch, Dual, MaxCall, Primal
from sigcli.core.noise import Stream
from sigcli.runs.runner import settle
from tests.helpers import TINY, assert_brackets, assert_close, assert_mean, relative_gap, solve

SMALL = MLP(width=32, updates=150, learning_rate=0.01)
ASSETS = 13
"""More than a ranking follows one by one."""
VOLATILITIES = tuple(np.linspace(0.1, 0.5, ASSETS).tolist())
SPOTS = tuple(np.linspace(120, 80, ASSETS).tolist())
CHAINED = tuple(tuple(0.8 ** abs(i - j) for j in range(ASSETS)) for i in range(ASSETS))


class WorstPut(sigcli.StoppingPayoff):
    """On the lowest price, relative to today's."""

    nonnegative = True

    def reward(self, underlying):
        return (100 - 100 * (underlying / underlying[0]).amin(1)).relu()


def unfitted(model, payoff, solver=None, device="cpu"):
    job = sigcli.Job(
        model=model,
        payoff=payoff,
        solver=solver or Dual(),
        horizon=2,
        steps=4,
        hardware=sigcli.Hardware(device=device),
    )
    job, setup = settle(job)
    return setup, job.solver.new_rule(setup).module.valuers[0]


CASES = {
    "matrix": (GBM(spot=SPOTS, volatility=VOLATILITIES, correlation=CHAINED), MaxCall),
    "as one": (GBM(volatility=VOLATILITIES, correlation=1), MaxCall),
    "out of reach": (GBM(spot=(100, 1, 1), volatility=(0.2, 0.2, 0)), MaxCall),
    "lowest": (GBM(spot=SPOTS, volatility=VOLATILITIES, correlation=-0.05), WorstPut),
    "basket": (GBM(spot=SPOTS, volatility=VOLATILITIES, correlation=0.4), BasketPut),
}


@pytest.fixture(scope="module", params=CASES)
def viewed(request, device):
    model, payoff = CASES[request.param]
    setup, valuer = unfitted(model, payoff(exercise_dates=2), device=device)
    valuer.encoder.fit(valuer.sampler, valuer.sampler.scaling_sample(1))
    return setup, valuer


def test_terms_are_unpredictable_and_normals_independent(viewed):
    setup, valuer = viewed
    batch = setup.sampler.sample(Stream.TEST, 30_000)
    features, terms, normals, _ = valuer.encoder(batch, setup.model)
    assert (terms.std((0, 2)) > 0).all()
    for known in (features >= features.median(2, keepdim=True).values).unbind(1):
        assert_mean((terms * known[:, None]).sum(0), 0)
        assert_mean((normals * known[:, None]).sum(0), 0)
    unit = torch.eye(normals.shape[1]).to(normals)[..., None]
    assert_mean((normals[:, :, None] * normals[:, None] - unit).sum(0), 0)


def test_a_view_sees_nothing_of_the_future(viewed):
    (setup, valuer), now = viewed, 2
    batch = setup.sampler.sample(Stream.TEST, 64)
    channels = torch.cat([batch.channels[: now + 1], batch.channels[now + 1 :].roll(1, -1)])
    normals = torch.cat([batch.normals[:now], batch.normals[now:].roll(1, -1)])
    first, second = (
        valuer.encoder(b, setup.model) for b in (batch, Batch(channels, normals, normals))
    )
    assert torch.equal(first[0][: now + 1], second[0][: now + 1])
    assert torch.equal(first.terms[:now], second.terms[:now])
    assert torch.equal(first.unit[: now + 1], second.unit[: now + 1])
    assert not torch.equal(first[0][now + 1], second[0][now + 1])
    assert torch.equal(first[0], valuer.encoder(Batch(batch.channels), setup.model).features)


def test_planning_finds_what_the_reward_follows():
    def pooling(payoff):
        return unfitted(GBM(spot=SPOTS), payoff)[0].layout.view

    lowest = pooling(WorstPut(exercise_dates=2))
    assert lowest.ranked
    np.testing.assert_allclose(lowest.weights, -80 / np.array(SPOTS), rtol=1e-5)
    weights = np.linspace(-0.5, 1, ASSETS)
    basket = pooling(BasketPut(exercise_dates=2, strike=1, weights=tuple(weights)))
    assert not basket.ranked
    np.testing.assert_allclose(basket.weights, weights, atol=1e-6)


def test_the_moves_are_read_from_the_paths():
    model = GBM(volatility=VOLATILITIES, correlation=CHAINED, dividend=0.1)
    valuer = unfitted(model, MaxCall(exercise_dates=2))[1]
    valuer.encoder.fit(valuer.sampler, valuer.sampler.scaling_sample(1))
    moves, volatility = valuer.encoder.view.moves, np.array(VOLATILITIES)
    np.testing.assert_allclose(moves.correlation, CHAINED, atol=1e-3)
    np.testing.assert_allclose(moves.volatility[:, 0], volatility, rtol=0.03)
    np.testing.assert_allclose(moves.drift[:, 0], -0.05 - volatility**2 / 2, atol=1e-3)


def test_a_network_does_not_grow_with_the_assets():
    valuers = [unfitted(GBM(assets=n), MaxCall(exercise_dates=2))[1] for n in (ASSETS, 200)]
    assert len({sum(part.numel() for part in v.parameters()) for v in valuers}) == 1


@pytest.mark.parametrize("approximator", [SMALL, sigcli.Linear()], ids=["mlp", "linear"])
def test_a_max_call_without_dividends_is_worth_its_european(device, approximator):
    deviations = np.array(VOLATILITIES) * math.sqrt(2)
    means = np.log(SPOTS) + 0.1 - deviations**2 / 2

    def beyond(level):
        return 1 - norm.cdf((math.log(level) - means) / deviations).prod()

    price = math.exp(-0.1) * quad(beyond, 100, math.inf)[0]
    model, payoff = GBM(spot=SPOTS, volatility=VOLATILITIES), MaxCall(exercise_dates=4)
    found = solve(
        model, payoff, Dual(), device, 8192, 4096, horizon=2, steps=16, approximator=approximator
    )[0].estimates
    assert_close(found["european"], price)
    assert_brackets(found, price)
    assert relative_gap(found) < 0.02


def test_a_stored_rule_answers_as_before_and_knows_its_range(tmp_path):
    model, payoff = GBM(assets=40, dividend=0.1), MaxCall(exercise_dates=3, knock_out=(None, 250))
    paths = sigcli.Paths(train=2048, test=64)
    job = sigcli.Job(model=model, payoff=payoff, solver=Primal(), paths=paths, steps=6)
    rule = sigcli.solve(job, tmp_path)[1]
    batch = rule.rule.setup.sampler.sample(Stream.TEST, 64)
    answers = rule.batch(batch)
    assert answers.equals(sigcli.load(tmp_path).batch(batch))
    assert answers["decision"].isna().mean() < 0.02
    assert "has seen" in rule.batch(batch.scaled(3.0))["note"][0]


def test_unequal_assets_get_a_short_summary_and_their_published_interval(cli):
    shown = cli(f"run experiment=unequal_max_call model.assets=20 steps=9 {TINY}").out
    assert "volatility (20 entries from 0.125 to 0.6)" in shown
    assert "lower 149.48, upper 150.053" in shown
