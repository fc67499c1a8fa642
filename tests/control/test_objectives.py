"""Risk measures, controls in the diffusion, and orders to buy."""

import math

import pytest
import torch
from scipy.stats import norm

import sigcli
from tests.helpers import assert_close, estimates

# Each with its value for a normal loss of mean 1 and deviation 2.
RISKS = [
    (sigcli.Mean(), 1),
    (sigcli.Variance(), 4),
    (sigcli.CVaR(level=0.9), 1 + 2 * norm.pdf(norm.ppf(0.9)) / 0.1),
    (sigcli.Entropic(aversion=0.25), 1 + 0.25 * 4 / 2),
]


@pytest.mark.parametrize(("objective", "exact"), RISKS)
def test_a_risk_and_its_error_match_the_scatter_of_samples(device, objective, exact):
    objective.check_methods()
    losses = 1 + 2 * torch.randn(200, 2000, generator=torch.Generator().manual_seed(0)).to(device)
    parts = torch.stack([objective.contributions(sample) for sample in losses])
    values, errors = parts.mean(1), parts.std(1) / math.sqrt(2000)
    assert abs(values.mean() - exact) < 4 * values.std() / math.sqrt(200)
    assert errors.mean().item() == pytest.approx(values.std().item(), rel=0.2)


class Investment(sigcli.ControlProblem):
    """The loss is minus the gain of a position in an asset with this drift."""

    def initial_state(self, driver):
        return torch.zeros_like(driver)

    def drift(self, state, control):
        return 0.6 * control

    def controlled_diffusion(self, state, control, move):
        return control * move

    def running_cost(self, time, state, control):
        return torch.zeros_like(state[0])

    def terminal_cost(self, state):
        return -state[0]

    def benchmark(self, horizon):
        return 0.0


class Fraction(Investment):
    """The control is the share of wealth that is invested, and the loss minus its logarithm."""

    control_bounds: tuple[float, float] = (-1.5, 1.5)

    def initial_state(self, driver):
        return torch.ones_like(driver)

    def drift(self, state, control):
        # The Stratonovich form of dY = U Y (0.2 dt + 0.5 dW).
        return state * control * (0.2 - 0.25 * control / 2)

    def controlled_diffusion(self, state, control, move):
        return 0.5 * state * control * move

    def terminal_cost(self, state):
        return -state[0].log()


def invest(payoff, device, **keys):
    solver = sigcli.LinearControl(updates=60, learning_rate=0.03)
    keys |= {"steps": 10, "horizon": 0.5, "signature": sigcli.Signature(depth=1)}
    return estimates(sigcli.FBM(hurst=0.5), payoff, solver, device, test=20_000, **keys)


def test_a_position_earns_the_steps_move(device):
    found = invest(Investment(), device, objective=sigcli.Entropic(aversion=2))
    # Merton's optimum: −drift² · horizon / (2 · aversion).
    assert_close(found["risk"], -(0.6**2) * 0.5 / 4, slack=0.002)
    assert found["benchmark_risk"].value == 0


def test_the_control_may_scale_noise_that_depends_on_the_state(device):
    assert_close(invest(Fraction(), device)["cost"], -(0.2**2) / 0.25 / 2 * 0.5, slack=0.004)


def test_buying_mirrors_selling():
    model, solver = sigcli.FBM(hurst=0.25, start=1, scale=0.02), sigcli.LinearControl()
    sell, buy = (
        estimates(model, sigcli.Execution(inventory=amount), solver, test=4096, steps=20)
        for amount in (1, -1)
    )
    assert_close(buy["cost"], 2 + sell["cost"].value, slack=2e-4)
    assert buy["improvement"].value > 0.1


class Unweighted(sigcli.Objective):
    def risk(self, losses, weights):
        return losses.mean() + losses.std()


@pytest.mark.parametrize(
    ("payoff", "solver", "objective", "message"),
    [
        (sigcli.Tracking(), sigcli.LinearControl(), Unweighted(), "Unweighted.risk must have a gradient"),
        (sigcli.Tracking(), sigcli.ExpectedSignature(), sigcli.CVaR(), "cvar is not a mean"),
        (sigcli.Tracking(), sigcli.LinearControl(fit="direct"), sigcli.CVaR(), "cvar is not a mean"),
        (sigcli.Identity(), sigcli.Primal(), sigcli.CVaR(), "takes no objective"),
    ],
)  # fmt: skip
def test_an_objective_is_never_ignored(payoff, solver, objective, message):
    with pytest.raises(sigcli.InputError, match=message):
        estimates(sigcli.FBM(), payoff, solver, objective=objective)


@pytest.mark.parametrize(("amount", "bounds"), [(-1, "[0,null]"), (1, "[-2,0]")])
def test_bounds_that_forbid_the_order_are_refused(cli, amount, bounds):
    keys = f"payoff.inventory={amount} payoff.control_bounds={bounds}"
    assert "allow none of the order" in cli(f"run payoff=execution {keys}", status=2).err
