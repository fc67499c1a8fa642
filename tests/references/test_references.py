import math

import pytest
import torch

import sigcli
from sigcli import FBM, GBM, Call, Execution, Heston, Put, RoughHeston, Tracking
from sigcli.control.dynamics import Dynamics
from sigcli.control.references.continuous_tracking import tracking_optimum
from sigcli.control.references.grid_optimum import grid_optimum
from sigcli.control.references.published import published
from sigcli.stopping.references.european import european_price
from tests import oracles
from tests.helpers import assert_mean


def problem_of(model, payoff, solver=None, **keys):
    solver = solver or sigcli.LinearControl()
    return solver.plan(sigcli.Job(model=model, payoff=payoff, solver=solver, **keys))


@pytest.mark.parametrize("horizon", [0.1, 3])
@pytest.mark.parametrize("payoff", [Put(strike=85), Call(strike=110)])
@pytest.mark.parametrize(
    "model",
    [GBM(dividend=0.02), Heston(dividend=0.02), Heston(vol_of_vol=1, kappa=0.5, rho=-0.9, v0=0.02)],
)
def test_european_prices_agree_with_quantlib(model, payoff, horizon):
    expected = oracles.european(model, payoff, horizon)
    assert european_price(model, payoff, horizon) == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize(("horizon", "price"), [(0.25, 3.7933), (1, 8.3366), (2, 12.7227)])
def test_rough_heston_calls_from_quantlibs_tests(horizon, price):
    model = RoughHeston(rate=0.03, vol_of_vol=0.4)
    assert european_price(model, Call(), horizon) == pytest.approx(price, abs=5e-4)


def test_without_vol_of_vol_heston_is_black_scholes():
    expected = european_price(GBM(), Put(), 2)
    assert european_price(RoughHeston(vol_of_vol=0), Put(), 2) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("hurst", "on_the_grid", "continuous"),
    [
        (1 / 16, 0.29756, 0.29658),
        (1 / 4, 0.20666, 0.20644),
        (3 / 4, 0.07129, 0.07124),
        (1, 0.03426, 0.03425),
    ],
)
def test_tracking_optima(hurst, on_the_grid, continuous):
    optimum = grid_optimum(problem_of(FBM(hurst=hurst), Tracking()), None)
    assert optimum.cost == pytest.approx(on_the_grid, abs=1e-5)
    assert tracking_optimum(hurst, 0.1, 1) == pytest.approx(continuous, abs=1e-5)


@pytest.mark.parametrize(("hurst", "best"), [(1 / 16, 2.7505), (1 / 2, 0), (7 / 8, 0.4747)])
def test_execution_optima(hurst, best):
    optimum = grid_optimum(problem_of(FBM(hurst=hurst, start=1, scale=0.02), Execution()), None)
    assert optimum.benchmark_cost == pytest.approx(-(1 - 0.001 * 0.1 / 0.101))
    assert 100 * (optimum.cost / optimum.benchmark_cost - 1) == pytest.approx(best, abs=1e-4)


def test_brownian_tracking_has_riccatis_value():
    root = math.sqrt(0.3)
    exact = (
        root * math.tanh(2 / root) * 0.7**2 / 2 + 0.3 * 1.5**2 * math.log(math.cosh(2 / root)) / 2
    )
    assert tracking_optimum(0.5, 0.3, 2, 0.7, 1.5) == pytest.approx(exact, rel=1e-5)


def test_the_grid_optimum_tends_to_the_continuous_one():
    model, payoff = FBM(hurst=0.7, scale=0.5), Tracking(control_penalty=0.4, y0=-1)
    coarse, fine = (
        grid_optimum(problem_of(model, payoff, horizon=2, steps=n), None).cost for n in (200, 400)
    )
    assert 2 * fine - coarse == pytest.approx(tracking_optimum(0.7, 0.4, 2, -1, 0.5), rel=1e-4)


def test_the_optimal_control_earns_the_optimum_without_seeing_the_future():
    signature = sigcli.Signature(refinement=3)
    problem = problem_of(FBM(dimension=2), Tracking(y0=1), horizon=2, steps=6, signature=signature)
    batch, dynamics = problem.sampler.sample(0, 50_000), Dynamics(problem)
    normals = batch.normals.double()
    optimum = grid_optimum(problem, normals)
    assert_mean(dynamics.run(*dynamics.drive(batch.channels), optimum.control).cost, optimum.cost)
    altered = grid_optimum(problem, torch.cat([normals[:9], -normals[9:]])).control
    torch.testing.assert_close(altered[:, :4], optimum.control[:, :4])


def test_published_figures_apply_only_to_their_own_case():
    def shown(hurst, payoff, depth=3, **keys):
        problem = problem_of(FBM(hurst=hurst), payoff, signature=sigcli.Signature(depth=depth), **keys)  # fmt: skip
        return published(problem, sigcli.LinearControl())

    assert shown(1 / 16, Tracking()) == {"value": 0.310}
    assert shown(1 / 16, Tracking(), steps=500) == {}
    assert shown(1 / 16, Tracking(), depth=None) == {}
    assert shown(1 / 16, Tracking(y0=1)) == {}
    assert shown(0.3, Tracking()) == {}
