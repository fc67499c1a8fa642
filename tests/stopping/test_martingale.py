"""What makes the bounds bounds: increments with mean zero, and no sight of the future."""

import pytest
import torch

import sigcli
from sigcli import FBM, GBM, Batch, Dual, Put
from sigcli.core.noise import Stream
from sigcli.stopping.learners.encoder import hinge_mean, step_noise
from tests.helpers import assert_mean, solve

CASES = [
    (GBM(), sigcli.AsianPut(exercise_dates=4)),
    (GBM(assets=3, correlation=0.3), sigcli.MaxCall(exercise_dates=4)),
    (FBM(hurst=0.2), sigcli.Identity(exercise_dates=4)),
    (sigcli.Heston(vol_of_vol=0.6), Put(exercise_dates=4)),
    (sigcli.RoughHeston(), Put(exercise_dates=4)),
    (sigcli.RoughBergomi(eta=1), Put(exercise_dates=4)),
]


@pytest.fixture(scope="module", params=CASES, ids=lambda case: case[0].label())
def case(request):
    return request.param


@pytest.fixture(
    scope="module",
    params=[sigcli.Linear(), sigcli.MLP(width=16, updates=20)],
    ids=["linear", "mlp"],
)
def fitted(request, case, device):
    return solve(*case, Dual(), device, 2048, 64, horizon=2, steps=8, approximator=request.param)[1]


def test_each_term_is_unpredictable(case, device):
    job = sigcli.Job(
        model=case[0],
        payoff=case[1],
        solver=Dual(),
        horizon=2,
        steps=8,
        hardware=sigcli.Hardware(device=device),
    )
    problem = Dual().plan(job.model_copy(update={"approximator": sigcli.MLP()}))
    batch = problem.sampler.sample(Stream.TEST, 100_000)
    terms = step_noise(problem, problem.model, batch, "full")[0]
    known = batch.channels[:-1]
    assert_mean(terms.sum(0), 0)
    for channel in (known > known.mean(2, keepdim=True)).unbind(1):
        assert_mean((terms * channel[:, None]).sum(0), 0)


def test_the_fitted_martingale_has_mean_zero(fitted):
    with torch.no_grad():
        batch = fitted.rule.setup.sampler.sample(Stream.TEST, 30_000)
        increments = torch.from_numpy(
            fitted.rule.module.valuers[0].valuation(fitted.rule.setup, batch).fitted[1]
        )
    assert increments.std() > 0.01
    assert_mean(increments.cumsum(0), 0)


def test_changing_the_future_changes_nothing_so_far(fitted):
    problem, rule, now = fitted.rule.setup, fitted.rule.module.valuers[0], 5
    batch = problem.sampler.sample(Stream.TEST, 64)

    def spliced(values, first_changed):
        return torch.cat([values[:first_changed], values[first_changed:].roll(1, -1)])

    noise = (part if part is None else spliced(part, now) for part in batch.parts[1:])
    other = Batch(spliced(batch.channels, now + 1), *noise)
    with torch.no_grad():
        first, second = (rule.valuation(problem, paths).fitted for paths in (batch, other))
    assert (first[0, : now + 1] == second[0, : now + 1]).all()
    assert (first[1, :now] == second[1, :now]).all()
    assert (first[0, now + 1] != second[0, now + 1]).any()


def test_the_mean_of_a_hinge():
    z = torch.linspace(-10, 10, 200_001, dtype=torch.float64)
    weights = (-z * z / 2).softmax(0)
    for shift, deviation in ((0.3, 1.0), (-2.0, 0.5), (1.0, 1e-6)):
        expected = (shift + deviation * z).relu() @ weights
        torch.testing.assert_close(hinge_mean(z.new_tensor(shift), deviation), expected)
