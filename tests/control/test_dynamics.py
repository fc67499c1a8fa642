import numpy as np
import pytest
import torch

import sigcli
from sigcli import FBM
from sigcli.control.dynamics import Dynamics
from sigcli.control.linearised import costs_near
from sigcli.control.quadratic import Quadratic
from sigcli.core.noise import Stream
from sigcli.solving.steered import allowed_only

GENERATORS = torch.tensor([[[0, 1.0], [-1, 0]], [[0.5, 0], [1, -0.5]]], dtype=torch.float64)


class Uncontrolled(sigcli.ControlProblem):
    def drift(self, state, control):
        return 0 * state

    def running_cost(self, time, state, control):
        return time + 0 * control[0]


class Sinh(Uncontrolled):
    """dY = √(1 + Y²) dX is solved by Y = sinh X."""

    def initial_state(self, driver):
        return driver.sinh()

    def diffusion(self, state, move):
        return (1 + state**2).sqrt() * move


class Rotation(Uncontrolled):
    """dY = Σ Aᵢ Y dXⁱ, with matrices that do not commute."""

    def initial_state(self, driver):
        return torch.ones_like(driver)

    def diffusion(self, state, move):
        return torch.einsum("iab,b...,i...->a...", GENERATORS.to(state), state, move)


def uncontrolled(payoff, model, steps, refinement, device):
    signature, hardware = (
        sigcli.Signature(refinement=refinement),
        sigcli.Hardware(device=device, dtype="float64"),
    )
    job = sigcli.Job(
        model=model,
        payoff=payoff,
        solver=sigcli.DeepControl(),
        steps=steps,
        horizon=0.5,
        signature=signature,
        hardware=hardware,
    )
    problem = job.solver.plan(job)
    dynamics, channels = Dynamics(problem), problem.sampler.sample(Stream.TEST, 64).channels
    return channels, dynamics.run(*dynamics.drive(channels), dynamics.constant(0.0, channels))


def fitted_order(steps, errors):
    return -np.polyfit(np.log(steps), np.log(errors), 1)[0]


@pytest.mark.parametrize(
    ("hurst", "order", "rate"),
    [(1, 1, 1), (1, 2, 2), (1, 3, 3), (0.5, 2, 1), (0.3, 3, 0.2), (0.3, 5, 0.8)],
)
def test_the_scheme_converges_at_its_order(device, hurst, order, rate):
    """The first term left out is ΔX^(order + 1). It adds up to n^(1 − (order + 1) H) if that power
    is even or the path is straight, and otherwise partly cancels."""
    steps, errors = [16, 32, 64, 128], []
    for count in steps:
        model = FBM(hurst=hurst, scale=0.5, start=0.3)
        channels, trajectory = uncontrolled(
            Sinh(scheme_order=order), model, count, 128 // count, device
        )
        errors.append((trajectory.states[0, -1] - channels[-1, 0].sinh()).abs().mean().item())
    assert fitted_order(steps, errors) == pytest.approx(rate, abs=0.2)


def test_areas_within_a_step_enter_in_the_right_order(device):
    errors = []
    for order in (2, 4):
        channels, trajectory = uncontrolled(
            Rotation(scheme_order=order), FBM(hurst=0.5, dimension=2), 32, 8, device
        )
        exact = torch.ones(64, 2, 1, dtype=torch.float64, device=device)
        for move in channels.diff(dim=0):
            exact = (
                torch.einsum("iab,ip->pab", GENERATORS.to(device), move).contiguous().matrix_exp()
                @ exact
            )
        errors.append((trajectory.states[:, -1] - exact[..., 0].T).abs().mean())
    assert errors[0] < 0.02
    assert errors[1] < errors[0] / 30


def test_costs_are_left_point_sums(device):
    _, trajectory = uncontrolled(Sinh(), FBM(hurst=0.6), 5, 1, device)
    assert trajectory.cost[0].item() == pytest.approx(0.1 * (0 + 0.1 + 0.2 + 0.3 + 0.4))


@pytest.mark.parametrize("payoff", [sigcli.Tracking(y0=1), sigcli.Execution(control_bounds=(0, 1))])
def test_the_loop_agrees_with_the_vectorised_form(device, payoff):
    job = sigcli.Job(
        model=FBM(),
        payoff=payoff,
        solver=sigcli.DeepControl(),
        steps=7,
        hardware=sigcli.Hardware(device=device),
    )
    problem = job.solver.plan(job)
    dynamics, batch = Dynamics(problem), problem.sampler.sample(Stream.TEST, 5)
    controls, driver = batch.normals.transpose(0, 1), dynamics.drive(batch.channels)
    looped = dynamics.run(*driver, lambda step, _: controls[:, step])
    torch.testing.assert_close(tuple(looped), tuple(dynamics.run(*driver, controls)))


def test_a_claim_to_be_linear_quadratic_lapses_and_a_false_one_is_refused():
    class Changed(sigcli.Tracking):
        def running_cost(self, time, state, control):
            return state[0] ** 4 + control[0] ** 2

    class Quartic(Changed):
        linear_quadratic = True

    assert not Changed.linear_quadratic
    with pytest.raises(sigcli.InputError, match="running_cost is not quadratic"):
        sigcli.LinearControl().plan(
            sigcli.Job(model=FBM(), payoff=Quartic(), solver=sigcli.LinearControl())
        )


class Coupled(sigcli.Tracking):
    def drift(self, state, control):
        return control + 0.5 * control.flip(0) - torch.stack([state[1], 0.3 * state[0]]) + 1

    def running_cost(self, time, state, control):
        return super().running_cost(time, state, control) + 0.1 * state[0] * control[1]

    def terminal_cost(self, state):
        return (state[0] - 2 * state[1]) ** 2


@pytest.mark.parametrize(("payoff", "drivers"), [(Coupled(), 2), (sigcli.Execution(), 1)])
def test_the_hessian_and_the_one_pass_curvature_are_those_of_the_cost(payoff, drivers):
    model, solver = FBM(dimension=drivers), sigcli.LinearControl()
    job = sigcli.Job(model=model, payoff=payoff, solver=solver, steps=6, horizon=2)
    dynamics, generator = Dynamics(solver.plan(job)), torch.Generator().manual_seed(0)
    driver = dynamics.drive(torch.randn(7, drivers, 1, generator=generator))
    hessian = torch.autograd.functional.hessian(
        lambda control: dynamics.run(*driver, control.T[..., None]).cost.sum(),
        torch.zeros(6, drivers, dtype=torch.float64),
    )
    torch.testing.assert_close(Quadratic(dynamics).hessian(hessian).view_as(hessian), hessian)
    # These sizes leave the kernel's blocks and tiles partly filled.
    features = torch.randn(6, 21, 25, generator=generator, dtype=torch.float64)
    expected = torch.einsum("jap,jukv,kbp->uavb", features, hessian, features)
    torch.testing.assert_close(Quadratic(dynamics).curvature(features).view_as(expected), expected)


class Stirred(Rotation):
    def drift(self, state, control):
        return control * state.flip(0).cos()

    def running_cost(self, time, state, control):
        return control[0] ** 2 + time * state[0] * state[1]

    def terminal_cost(self, state):
        return state[0].exp()


@pytest.mark.parametrize("closed_loop", [False, True])
@pytest.mark.parametrize("solver", [sigcli.DeepControl, sigcli.LinearControl])
def test_a_newton_step_has_the_cost_and_gradient_of_the_loop(device, solver, closed_loop):
    model, payoff = FBM(hurst=0.4, dimension=2, scale=0.3), Stirred(control_bounds=(-0.3, 1))
    keys = {"steps": 5, "horizon": 2, "hardware": sigcli.Hardware(device=device)}
    job = sigcli.Job(model=model, payoff=payoff, solver=solver(closed_loop=closed_loop), **keys)
    setup = job.solver.plan(job)
    policy, channels = (
        job.solver.new_rule(setup).module,
        setup.sampler.sample(Stream.TEST, 64).channels,
    )
    policy.fit_scaling(channels)
    policy.state_scaler.scales.fill_(1)
    generator, parameters = torch.Generator().manual_seed(0), list(policy.parameters())
    for parameter in parameters:
        parameter.data.copy_(0.1 * torch.randn(parameter.shape, generator=generator))
    inputs, (start, moves) = policy.inputs(channels), policy.dynamics.drive(channels)
    states, _, looped = policy.steer(inputs, start, moves)

    def near(error):
        guess = states.detach() + error * (torch.arange(6, device=device) > 0)[:, None]
        return costs_near(policy, inputs, moves, guess, allowed_only)

    found, expected = ((c, *torch.autograd.grad(c.mean(), parameters)) for c in (near(0), looped))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)
    small, large = ((near(error) - looped).abs().median() for error in (0.01, 0.1))
    assert small < large / 50


def test_a_newton_step_survives_the_edges_of_a_domain():
    class Rooted(sigcli.Tracking):
        linear_quadratic = False

        def drift(self, state, control):
            return control + state.sqrt()

        def running_cost(self, time, state, control):
            return state[0].sqrt() + control[0] ** 2

    job = sigcli.Job(model=FBM(scale=3), payoff=Rooted(), solver=sigcli.LinearControl(), steps=3)
    setup = job.solver.plan(job)
    policy, channels = job.solver.new_rule(setup).module, setup.sampler.example(64).channels
    guess = torch.tensor([0, 1, 1, 1.0]).double()[None, :, None].expand(-1, -1, 64)
    moves = policy.dynamics.drive(channels)[1]
    costs = costs_near(policy, policy.inputs(channels), moves, guess, allowed_only)
    assert 0 < torch.isclose(costs, costs.new_tensor(2 / 3)).sum() < 64
    assert torch.autograd.grad(costs.mean(), policy.weights)[0].isfinite().all()
