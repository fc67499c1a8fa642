import statistics

import pytest
import torch

import sigcli
from sigcli import FBM, MLP, DeepControl, Execution, LinearControl, Signature, Tracking
from sigcli.control.direct import MOST_FACTORISED
from sigcli.control.gradient_variate import GradientVariate
from sigcli.core.noise import Stream
from tests.helpers import assert_close, estimates, solve

OTHER_TRACKING = FBM(hurst=0.3, scale=0.7, start=2), Tracking(y0=0.5, control_penalty=0.3)
OTHER_EXECUTION = (
    FBM(hurst=0.2, scale=3, start=100),
    Execution(impact=0.02, terminal_penalty=1, inventory=10),
)


def price(hurst):
    return FBM(hurst=hurst, start=1, scale=0.02)


@pytest.mark.parametrize(
    ("hurst", "depth", "paper"), [(1 / 4, 2, 0.211), (1 / 2, 3, 0.124), (1, 2, 0.041)]
)
def test_cells_of_table_1(device, hurst, depth, paper):
    result, _ = solve(
        FBM(hurst=hurst),
        Tracking(),
        LinearControl(),
        device,
        1024,
        2048,
        signature=Signature(depth=depth),
    )
    assert result.estimates["cost"].value == pytest.approx(paper, abs=0.001)
    assert result.published == {"value": paper}


@pytest.mark.parametrize(
    ("solver", "depth", "value", "tolerance"),
    [
        (LinearControl(), 5, 2.69, 0.01),
        (LinearControl(time_varying=True), 4, 2.6495, 0.005),
        (LinearControl(time_varying=True), None, 2.7505, 0.02),
        (sigcli.ExpectedSignature(), 2, 1.316, 0.005),
    ],
)
def test_cells_of_table_2(device, solver, depth, value, tolerance):
    found = estimates(
        price(1 / 16), Execution(), solver, device, 8192, 8192, signature=Signature(depth=depth)
    )
    assert found["improvement"].value == pytest.approx(value, abs=tolerance)


def test_a_cell_of_table_2_lies_between_the_papers_and_the_time_varying_one(device):
    problem = price(1 / 16), Execution(), LinearControl(), device, 8192, 8192
    found = estimates(*problem, signature=Signature(depth=3))
    assert 2.46 - 0.01 < found["improvement"].value < 2.5709


@pytest.mark.parametrize(
    "problem", [OTHER_TRACKING, OTHER_EXECUTION], ids=["tracking", "execution"]
)
@pytest.mark.parametrize("time_varying", [False, True])
def test_descent_agrees_with_the_direct_solve(device, problem, time_varying):
    direct, descent = (
        solve(
            *problem,
            LinearControl(fit=fit, time_varying=time_varying, updates=400),
            device,
            2**15,
            8192,
            horizon=2,
            steps=12,
        )[0]
        for fit in ("direct", "sgd")
    )
    stake = direct.references.get("benchmark_cost", 0) - direct.references["cost"]
    assert descent.estimates["cost"].value == pytest.approx(
        direct.estimates["cost"].value, abs=0.005 * abs(stake)
    )


@pytest.mark.parametrize(
    "problem", [OTHER_TRACKING, OTHER_EXECUTION], ids=["tracking", "execution"]
)
def test_on_a_fine_grid_the_expected_signature_agrees_with_the_direct_solve(device, problem):
    model = problem[0].model_copy(update={"hurst": 0.7})
    direct, linearised = (
        solve(
            model,
            problem[1],
            solver,
            device,
            4096,
            2048,
            horizon=2,
            steps=200,
            signature=Signature(depth=2),
        )[0]
        for solver in (LinearControl(), sigcli.ExpectedSignature())
    )
    stake = direct.references.get("benchmark_cost", 0) - direct.references["cost"]
    assert linearised.estimates["cost"].value == pytest.approx(
        direct.estimates["cost"].value, abs=0.005 * abs(stake)
    )


@pytest.mark.parametrize(
    "problem", [OTHER_TRACKING, OTHER_EXECUTION], ids=["tracking", "execution"]
)
@pytest.mark.parametrize("closed_loop", [False, True])
def test_networks_come_near_the_optimum_and_never_beat_it(device, problem, closed_loop):
    keys = {
        "horizon": 2,
        "steps": 12,
        "signature": Signature(depth=4),
        "approximator": MLP(updates=200),
    }
    result, _ = solve(*problem, DeepControl(closed_loop=closed_loop), device, 2**16, 8192, **keys)
    cost, optimum = result.estimates["cost"], result.references["cost"]
    stake = abs(result.references.get("benchmark_cost", 0) - optimum)
    assert -4 * cost.stderr <= cost.value - optimum <= 0.05 * stake


@pytest.mark.parametrize(
    "problem", [OTHER_TRACKING, OTHER_EXECUTION], ids=["tracking", "execution"]
)
@pytest.mark.parametrize("memory_gb", [None, 0.04], ids=["one group", "several"])
def test_conjugate_gradients_come_near_the_optimum_of_a_long_grid(device, problem, memory_gb):
    job = sigcli.Job(
        model=problem[0],
        payoff=problem[1],
        solver=LinearControl(time_varying=True),
        horizon=2,
        steps=250,
        hardware=sigcli.Hardware(device=device, memory_gb=memory_gb),
        paths=sigcli.Paths(train=2048, test=2048),
    )
    result, rule = sigcli.solve(job)
    assert rule.rule.module.weights.numel() > MOST_FACTORISED
    cost, optimum = result.estimates["cost"], result.references["cost"]
    stake = abs(result.references.get("benchmark_cost", 0) - optimum)
    assert -4 * cost.stderr <= cost.value - optimum <= 0.005 * stake


def test_the_gradients_variate_takes_out_the_future_and_leaves_the_past(device):
    hardware, signature = sigcli.Hardware(device=device), Signature(refinement=2)
    keys = {"steps": 8, "hardware": hardware, "signature": signature}
    job = sigcli.Job(model=FBM(hurst=0.5), payoff=Tracking(), solver=DeepControl(), **keys)
    setup = job.solver.plan(job)
    batch, fitted, followed = (
        setup.sampler.sample(Stream.TRAIN, 8192),
        *(GradientVariate(setup, 1) for _ in range(2)),
    )
    noise, past = fitted.noise(batch), batch.channels[:-1:2]
    gradient = batch.channels[-1].expand_as(past)
    fitted.fit([noise], [gradient])
    for part in zip(noise.split(512, -1), gradient.split(512, -1), strict=True):
        followed.follow(*part)
    for variate in (fitted, followed):
        assert (variate.without(noise, gradient) - past).std() < 0.1


def test_a_cost_without_sampling_error_meets_its_optimum_within_rounding(device):
    """At H = 1 the policy is optimal, and the control variates explain all of the cost."""
    problem = FBM(hurst=1), Tracking(), LinearControl(time_varying=True)
    result, _ = solve(*problem, device, 1024, 2048, signature=Signature(depth=1))
    assert_close(result.estimates["cost"], result.references["cost"])
    assert result.estimates["cost"].stderr < 1e-6


def test_with_brownian_noise_feedback_on_the_state_is_optimal(device):
    problem, keys = (FBM(hurst=0.5), Tracking()), {"steps": 20, "signature": Signature(depth=1)}
    solver = LinearControl(closed_loop=True, time_varying=True)
    result, _ = solve(*problem, solver, device, 2**15, 8192, **keys)
    assert_close(result.estimates["cost"], result.references["cost"], slack=3e-4)
    blind = estimates(*problem, LinearControl(time_varying=True), device, 8192, 8192, **keys)
    assert blind["cost"].value > 1.05 * result.references["cost"]


@pytest.mark.parametrize("solver", [LinearControl(), LinearControl(time_varying=True)], ids=repr)
def test_two_channels_cost_twice_one(device, solver):
    one, two = (
        solve(
            FBM(dimension=dimension),
            Tracking(y0=1),
            solver,
            device,
            2**14,
            4096,
            steps=10,
            signature=Signature(depth=2, refinement=2),
        )[0]
        for dimension in (1, 2)
    )
    assert two.references["cost"] == pytest.approx(2 * one.references["cost"])
    assert two.estimates["cost"].value == pytest.approx(2 * one.estimates["cost"].value, rel=0.005)


def test_bounds_hold_and_cost_something(device):
    payoff = Execution(control_bounds=(0, 2))
    result, rule = solve(
        price(0.1), payoff, LinearControl(updates=150), device, 2**14, 4096, steps=20
    )
    controls = rule.rule.module(rule.rule.setup.sampler.sample(Stream.TEST, 500).channels).controls
    assert (controls.min(), controls.max()) == (0, 2)
    assert (
        0.1 < result.estimates["improvement"].value < result.references["unconstrained_improvement"]
    )


def test_without_noise_the_harvest_agrees_with_direct_optimisation(device):
    from scipy.optimize import minimize

    def cost(efforts):
        stock, total = 0.5, 0.0
        for effort in efforts:
            total += 0.2 * effort * (0.2 * effort - stock)
            stock += 0.2 * stock * (2 * (1 - stock) - effort)
        return total - 0.5 * stock

    best = minimize(cost, [0.5] * 10, bounds=[(0, 2)] * 10).fun
    problem = FBM(hurst=0.4, scale=0), sigcli.Harvest(), DeepControl(), device, 8192, 64
    found = estimates(*problem, horizon=2, steps=10, approximator=MLP(updates=100))
    assert best - 1e-6 <= found["cost"].value <= best + 1e-3


def test_standard_errors_with_control_variates_are_honest():
    _, rule = solve(price(0.2), Execution(), LinearControl(), "cpu", 2048, 2, steps=16)
    paths = rule.job.paths.model_copy(update={"test": 1024})
    jobs = (rule.job.model_copy(update={"seed": seed, "paths": paths}) for seed in range(60))
    found = [sigcli.solve(job, rule=rule)[0].estimates["improvement"] for job in jobs]
    values = [estimate.value for estimate in found]
    assert statistics.stdev(values) == pytest.approx(
        statistics.fmean(e.stderr for e in found), rel=0.3
    )
    plain = rule.rule.module(rule.rule.setup.sampler.sample(Stream.PILOT, 200_000).channels).cost
    mean_cost = -(1 - 0.001 * 0.1 / 0.101) * (1 + statistics.fmean(values) / 100)
    assert plain.mean().item() == pytest.approx(
        mean_cost, abs=4 * plain.std().item() / 200_000**0.5
    )


@pytest.mark.parametrize(
    "solver",
    [
        LinearControl(),
        LinearControl(time_varying=True),
        DeepControl(),
        DeepControl(closed_loop=True),
    ],
    ids=repr,
)
def test_changing_the_future_changes_no_control_so_far(device, solver):
    signature = Signature(refinement=2, with_state=True)
    _, rule = solve(FBM(), Tracking(), solver, device, 256, 16, steps=8, signature=signature)
    channels = rule.rule.setup.sampler.sample(Stream.TEST, 16).channels
    altered = torch.cat([channels[:9], channels[9:].roll(1, -1)])
    first, second = (rule.rule.module(paths).controls for paths in (channels, altered))
    assert torch.equal(first[:, :5], second[:, :5])
    assert not torch.equal(first[:, 5], second[:, 5])


def test_divergence_fails_with_its_cause(device):
    with pytest.raises(sigcli.NumericalError, match="training diverged"):
        solve(
            FBM(),
            Tracking(),
            DeepControl(),
            device,
            4096,
            16,
            steps=8,
            approximator=MLP(learning_rate=1e5),
        )


class MyTracking(Tracking):
    pass


class MyFBM(FBM):
    pass


class MyMean(sigcli.Mean):
    pass


@pytest.mark.parametrize(
    ("solver", "keys"),
    [
        (LinearControl(), {"signature": Signature(depth=2)}),
        (LinearControl(), {"steps": 10}),
        (DeepControl(), {"steps": 10, "approximator": MLP(updates=10)}),
    ],
)
def test_subclasses_get_the_numbers_and_references_of_their_bases(solver, keys):
    base, own = (
        solve(model(), payoff(), solver, test=1024, objective=objective(), **keys)[0]
        for model, payoff, objective in ((FBM, Tracking, sigcli.Mean), (MyFBM, MyTracking, MyMean))
    )
    assert (own.estimates, own.references) == (base.estimates, base.references)
    assert (own.published, own.paths) == (base.published, base.paths)
    assert "continuous_cost" in own.references
    assert bool(own.published) == ("signature" in keys)


def test_a_subclass_with_other_methods_gets_no_references_of_its_base():
    class Doubled(FBM):
        def simulate(self, noise, grid):
            return super().simulate(noise, grid).scaled(2)

    keys = {"test": 4096, "steps": 10}
    base, own = (
        solve(model, Tracking(), LinearControl(), **keys)[0] for model in (FBM(), Doubled())
    )
    assert not own.references
    assert_close(own.estimates["cost"], 4 * base.estimates["cost"].value)


@pytest.mark.parametrize("bounds", [None, (-9, 9)])
def test_a_policy_that_beats_the_exact_optimum_fails_its_job(monkeypatch, bounds):
    honest = sigcli.Features.forward
    monkeypatch.setattr(sigcli.Features, "forward", lambda *parts: honest(*parts).roll(-2, 0))
    with pytest.raises(sigcli.NumericalError, match="fails its own check: cost is"):
        solve(
            FBM(), Tracking(control_bounds=bounds), LinearControl(updates=50), steps=10, test=1024
        )
