"""The CPU's kernels against the network in torch, and fits on several threads and grids."""

import copy

import pytest
import torch

import sigcli
from sigcli import GBM, MLP, Dual, Heston, Primal, Put
from sigcli.core.noise import Stream
from sigcli.stopping import network
from sigcli.stopping.increments import StepNoise
from tests.helpers import assert_brackets, assert_close, relative_gap, solve

CASES = {
    "heston": (Heston(), Put(exercise_dates=5), Dual(), 15),
    "knock-out": (GBM(), Put(exercise_dates=3, knock_out=(80, 115), first_exercise=0.5), Dual(), 9),
    "shares": (GBM(volatility=0.9, dividend=0.1), sigcli.Call(exercise_dates=4), Dual(), 8),
    "negative": (sigcli.FBM(hurst=0.7), sigcli.Identity(exercise_dates=6), Dual(), 6),
    "two assets": (GBM(assets=2), sigcli.MaxCall(exercise_dates=1), Dual(), 1),
    "brownian": (Heston(), Put(exercise_dates=5), Dual(martingale="brownian"), 10),
    "primal": (Heston(), Put(exercise_dates=7), Primal(), 14),
}


@pytest.fixture(scope="module", params=CASES)
def valuer(request):
    *problem, steps = CASES[request.param]
    keys = {"approximator": MLP(width=12, layers=2, updates=30), "steps": steps, "horizon": 1.5}
    return solve(*problem, "cpu", 512, 64, **keys)[1].rule.module


def in_float64(valuer, paths):
    sample = valuer.training_sample(valuer.sampler.sample(Stream.PILOT, paths))
    precise = [part.double() if part.is_floating_point() else part for part in sample]
    return sample, copy.deepcopy(valuer).double(), precise


@torch.no_grad()
def test_the_kernel_has_the_values_of_torch(valuer):
    sample, twin, precise = in_float64(valuer, 37)
    found = (
        v.value(s[0], StepNoise(*s[1:3]), s[3]) for v, s in ((valuer, sample), (twin, precise))
    )
    for ours, exact in zip(*found, strict=True):
        assert (ours - exact).abs().max() <= 1e-5 * exact.abs().max()


def test_the_kernel_has_the_gradient_of_torch(valuer):
    sample, twin, precise = in_float64(valuer, 32)
    halves = zip(*(part.chunk(2, -1) for part in precise), strict=True)
    sum(twin._loss(*half) for half in halves).backward()
    layers = [*twin.network][::2]
    exact = [torch.column_stack([layer.weight.grad, layer.bias.grad]) for layer in layers]
    exact.insert(0, twin.log_gains.grad.flatten())
    fused = valuer._fused()
    with fused.descent(32, valuer._aims) as descent:
        descent.set(*fused.packed(sample))
    for parameter, gradient in zip(descent.parameters, exact, strict=True):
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
    grid = network.first_grid(
        Dual().plan(sigcli.Job(model=Heston(), payoff=payoff, solver=Dual(), steps=steps))
    )
    assert (grid and grid.steps) == first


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


def test_a_target_gap_is_reached_by_more_training(device, tmp_path):
    problem = GBM(spot=36, rate=0.06), Put(strike=40), Dual(), device, 1600, 8192
    network = MLP(width=16, updates=50)
    assert relative_gap(solve(*problem, approximator=network)[0].estimates) > 0.01
    result, rule = solve(*problem, approximator=network, target_gap=0.005)
    assert relative_gap(result.estimates) <= 0.005
    assert_brackets(result.estimates, 4.4778)
    assert not result.notes
    rule.save(tmp_path)
    again = sigcli.solve(rule.job, rule=sigcli.load(tmp_path))[0]
    assert again.paths == result.paths != {"train": 1600, "test": 8192}


def test_a_target_gap_out_of_reach_is_noted():
    result, _ = solve(
        GBM(), Put(exercise_dates=4), Dual(), "cpu", 2048, 4096, steps=4, target_gap=1e-7
    )
    assert "target_gap=1e-07 was not reached" in result.notes[0]
    assert result.paths["train"] < 81 * 2048


def test_only_both_bounds_have_a_gap(cli):
    assert "solver=primal has no gap" in cli("run solver=primal target_gap=0.001", 2).err
    assert "0.1% is 0.001" in cli("run target_gap=0.5", 2).err
