"""The CPU's kernels against the network in torch, and fits on several threads and grids."""

import copy

import numpy as np
import pytest
import torch

import sigcli
from sigcli import GBM, MLP, Dual, Heston, Primal, Put
from sigcli.core.noise import Stream
from sigcli.stopping.learners.encoder import Encoded
from sigcli.stopping.learners.fused import Fused
from sigcli.stopping.learners.heads import Autograd
from sigcli.stopping.learners.network import first_setup
from tests.helpers import assert_brackets, assert_close, relative_gap, solve

CASES = {
    "heston": (Heston(), Put(exercise_dates=5), Dual(), 15),
    "knock-out": (GBM(), Put(exercise_dates=3, knock_out=(80, 115), first_exercise=0.5), Dual(), 9),
    "shares": (GBM(volatility=0.9, dividend=0.1), sigcli.Call(exercise_dates=4), Dual(), 8),
    "negative": (sigcli.FBM(hurst=0.7), sigcli.Identity(exercise_dates=6), Dual(), 6),
    "two assets": (GBM(assets=2), sigcli.MaxCall(exercise_dates=1), Dual(), 1),
    "swing": (GBM(), Put(exercise_dates=6, rights=3, waiting=0.4), Dual(), 6),
    "brownian": (Heston(), Put(exercise_dates=5), Dual(martingale="brownian"), 10),
    "primal": (Heston(), Put(exercise_dates=7), Primal(), 14),
}


@pytest.fixture(scope="module", params=CASES)
def valuer(request):
    *problem, steps = CASES[request.param]
    keys = {"approximator": MLP(width=12, layers=2, updates=30), "steps": steps, "horizon": 1.5}
    return solve(*problem, "cpu", 512, 64, **keys)[1].rule.module.valuers[0]


def both_backends(valuer, paths):
    """Each with its inputs: the kernels, and torch in float64."""
    encoded = valuer.example(valuer.sampler.sample(Stream.PILOT, paths)).encoded
    precise = Encoded(*(part.double() for part in encoded))
    heads = copy.deepcopy(valuer.heads)
    twin = copy.deepcopy(heads).double()
    return (Fused(heads, heads.network), encoded), (Autograd(twin), precise), twin


def test_the_kernel_has_the_values_of_torch(valuer):
    *pairs, _ = both_backends(valuer, 37)
    for ours, exact in zip(*(backend.forward(inputs) for backend, inputs in pairs), strict=True):
        assert abs(ours - exact).max() <= 1e-5 * abs(exact).max()


def test_the_kernel_has_the_gradient_of_torch(valuer):
    *pairs, twin = both_backends(valuer, 37)
    for backend, inputs in pairs:
        shape = backend.forward(inputs, learns=True).shape
        backend.backward(np.random.default_rng(0).normal(size=shape).astype(np.float32))
    exact = [
        torch.column_stack([layer.weight.grad, layer.bias.grad]) for layer in [*twin.network][::2]
    ]
    exact.insert(0, twin.log_gains.grad.flatten())
    for parameter, gradient in zip(pairs[0][0].parameters, exact, strict=True):
        assert (parameter.grad - gradient).norm() <= 1e-3 * gradient.norm()


def test_threads_change_no_score(monkeypatch):
    monkeypatch.setattr("sigcli.core.hardware.granted_cores", lambda: 3)
    monkeypatch.setattr("sigcli.solving.sampler.SHARED", 1)
    keys = {"approximator": MLP(width=8, updates=40), "hardware": sigcli.Hardware(threads=3)}
    three, rule = solve(Heston(), Put(exercise_dates=4), Dual(), "cpu", 4096, 5000, steps=8, **keys)
    alone = rule.job.model_copy(update={"hardware": sigcli.Hardware(threads=1)})
    one = sigcli.solve(alone, rule=rule)[0]
    for name in ("lower", "upper", "european"):
        assert three.estimates[name].value == pytest.approx(one.estimates[name].value, rel=1e-6)


@pytest.mark.parametrize(
    ("payoff", "steps", "first"),
    [
        (Put(exercise_dates=12), 240, 60),
        (Put(), 100, 50),
        (Put(), 50, None),
        (Put(exercise_dates=5, knock_out=(50, 200)), 100, None),
    ],
)
def test_a_fit_starts_on_a_coarser_grid_that_meets_the_dates(payoff, steps, first):
    job = sigcli.Job(model=Heston(), payoff=payoff, solver=Dual(), steps=steps)
    coarse = first_setup(Dual().plan(job), hedged=True)
    assert (coarse and coarse.grid.steps) == first


class WithLags(Put):
    def state(self, underlying, grid):
        prices = underlying[:, 0]
        return [
            prices[(torch.arange(len(prices)) - lag).clamp(min=0)]
            for lag in range(grid.steps // 16)
        ]


def test_features_whose_number_follows_the_grid():
    keys = {"approximator": MLP(width=16, updates=100), "steps": 48}
    result, _ = solve(Heston(), WithLags(exercise_dates=4), Dual(), "cpu", None, 2048, **keys)
    assert relative_gap(result.estimates) < 0.05
    assert_close(result.estimates["grid_bias"], 0)


def test_a_target_gap_is_reached_by_more_training(device, tmp_path, monkeypatch):
    monkeypatch.setattr("sigcli.stopping.effort.UPDATES", 50)
    problem = GBM(spot=36, rate=0.06), Put(strike=40), Dual(), device, None, 8192
    keys = {"approximator": MLP(width=16), "steps": 50}
    usual = solve(*problem, **keys)[0]
    target = 0.002
    assert relative_gap(usual.estimates) > target
    result, rule = solve(*problem, **keys, target_gap=target)
    assert relative_gap(result.estimates) <= target
    assert_brackets(result.estimates, 4.4778)
    assert result.paths["train"] > usual.paths["train"]
    rule.save(tmp_path)
    again = sigcli.solve(rule.job, rule=sigcli.load(tmp_path))[0]
    assert (again.paths, again.estimates) == (result.paths, result.estimates)


def test_a_target_gap_out_of_reach_is_noted():
    result, _ = solve(
        GBM(), Put(exercise_dates=4), Dual(), "cpu", 2048, 4096, steps=4, target_gap=1e-7
    )
    assert "target_gap=1e-07 was not reached" in result.notes[0]
    assert result.paths["train"] == 2048


def test_only_both_bounds_have_a_gap(cli):
    assert "solver=primal has no gap" in cli("run solver=primal target_gap=0.001", 2).err
    assert "0.1% is 0.001" in cli("run target_gap=0.5", 2).err
