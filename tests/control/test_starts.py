"""A policy leaves a start that lies on a bound, or in a local minimum."""

import pytest
import torch

import sigcli
from sigcli.control.descent import descend
from sigcli.control.start import set_start
from sigcli.core.progress import silent
from sigcli.solving.approximators.training import Training
from tests.control import problems
from tests.helpers import solve


def planned(case, solver, **keys):
    job = sigcli.Job(**case()[0], solver=solver, **keys)
    setup = solver.plan(job)
    return setup, solver.new_rule(setup).module


def test_a_policy_that_is_beyond_its_bounds_on_every_path_comes_back(device):
    payoff = sigcli.Tracking(control_bounds=(0, 2))
    solver = sigcli.LinearControl(closed_loop=False)
    keys = {"model": sigcli.FBM(), "payoff": payoff, "hardware": sigcli.Hardware(device=device)}
    curves = []
    for shift in (0, -2):
        setup, policy = planned(lambda: (keys, None), solver, steps=10)
        channels = setup.sampler.scaling_sample(64).channels
        policy.features.fit(channels)
        policy.fit_scaling(channels)
        policy.weights.data[0] = shift * policy.basis.pinverse()[0]
        curves.append(descend(setup, policy, Training(150, 0.16, 256, validations=1), silent))
    (_, usual), (start, end) = ([cost for _, cost in curve] for curve in curves)
    assert start > 1.1 * usual
    assert end == pytest.approx(usual, rel=0.01)


@pytest.mark.parametrize("case", [problems.store, problems.escape, problems.advertising])
def test_the_start_has_room_to_move_and_knows_the_range_of_the_state(case):
    for seed in range(10):
        setup, policy = planned(case, sigcli.DeepControl(closed_loop=True), seed=seed)
        set_start(setup, policy)
        assert policy.scale > 0.1
        assert 0 < policy.state_scaler.scales[0] < 10


def test_the_start_is_found_beyond_a_ridge():
    setup, policy = planned(problems.advertising, sigcli.DeepControl())
    set_start(setup, policy)
    dynamics = policy.dynamics
    driver = dynamics.drive(setup.sampler.example(256).channels)
    levels = torch.arange(0.0, 100, 5)
    costs = torch.stack([dynamics.run(*driver, dynamics.constant(u, driver[0])).cost.mean() for u in levels])  # fmt: skip
    assert policy.offset.item() == pytest.approx(levels[costs.argmin()].item(), rel=0.25)


def test_a_variance_does_not_send_the_start_to_where_rounding_hides_it():
    class Wasteful(sigcli.Tracking):
        def drift(self, state, control):
            return 0 * state

    solver, sizes = sigcli.LinearControl(updates=20), {"train": 512, "test": 512, "steps": 10}
    result, _ = solve(sigcli.FBM(), Wasteful(), solver, objective=sigcli.Variance(), **sizes)
    assert result.estimates["cost"].value < 10


def test_a_benchmark_beyond_the_bounds_has_no_exact_cost():
    payoff, solver = sigcli.Execution(control_bounds=(0, 1)), sigcli.LinearControl(updates=5)
    result, _ = solve(sigcli.FBM(), payoff, solver, train=64, test=64, horizon=0.5, steps=10)
    assert "benchmark_cost" not in result.references
