"""The one evaluator of policies: the cost on fresh paths, with the policy frozen."""

from collections.abc import Callable

import torch
from torch import Tensor

from sigcli.control.display import quantities
from sigcli.control.policies import Policy
from sigcli.control.problem import ControlProblem
from sigcli.control.variates import GaussianVariates
from sigcli.core.batch import Batch
from sigcli.core.estimate import Estimate
from sigcli.core.linalg import inverse_root
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
from sigcli.solving.scoring import Evaluation, score
from sigcli.solving.setup import Setup

Measure = Callable[[Batch], dict[str, Tensor]]

PILOT_PATHS = 2048
MAX_PILOT_PATHS = 8192
PATHS_PER_VARIATE = 8


def batch_footprint(policy: Policy) -> int:
    """A loop over the steps needs wide batches to be fast, and holds only the features."""
    stepwise = policy.closed_loop or not policy.dynamics.integrable
    return max(policy.footprint // 8, 1) if stepwise else policy.footprint


@torch.no_grad()
def evaluate(setup: Setup[ControlProblem], policy: Policy, progress: Progress) -> Evaluation:
    """The `cost` and, where the problem has a benchmark, the `improvement` over it in percent."""
    dynamics, benchmark = policy.dynamics, setup.payoff.benchmark(setup.grid.horizon)

    if benchmark is not None:
        driver = dynamics.drive(setup.sampler.example(64).channels)
        # There is no percent of a benchmark that costs nothing.
        costs = dynamics.run(*driver, dynamics.constant(benchmark, driver[0])).cost
        benchmark = benchmark if costs.any() else None

    def measure(batch: Batch) -> dict[str, Tensor]:
        driver = dynamics.drive(batch.channels)
        cost = policy.steer(policy.inputs(batch.channels), *driver).cost
        if benchmark is None:
            return {"cost": cost}
        plain = dynamics.run(*driver, dynamics.constant(benchmark, cost)).cost
        return {"cost": cost, "benchmark": plain, "saving": plain - cost}

    def summarise(means: dict[str, Estimate]) -> dict[str, Estimate]:
        if benchmark is None:
            return means
        return {
            "cost": means["cost"],
            "improvement": means["saving"].percent_of(means["benchmark"]),
        }

    footprint = batch_footprint(policy)
    sharpened = _with_variates(setup, measure, footprint)
    return score(
        setup, sharpened, footprint, progress, quantities(benchmark is not None), summarise
    )


def _with_variates(setup: Setup[ControlProblem], measure: Measure, footprint: int) -> Measure:
    """Subtracts control variates. Their coefficients come from other paths, so no mean changes."""
    law = setup.gaussian_law()
    if law is None:
        return measure
    variates = GaussianVariates(law, setup.signature.refinement, setup.hardware.device)

    def regressors(batch: Batch) -> Tensor:
        return variates(batch.channels[:, : setup.model.underlyings])

    needed = PATHS_PER_VARIATE * variates.per_channel * setup.model.underlyings
    if needed > min(setup.paths.count(Stream.TEST), MAX_PILOT_PATHS):
        return measure
    pilot = range(min(max(PILOT_PATHS, 2 * needed), setup.paths.count(Stream.TEST)))
    pairs = [
        (regressors(batch), torch.stack(list(measure(batch).values())))
        for batch in setup.sampler.batches(Stream.PILOT, footprint, pilot)
    ]
    x, y = (torch.cat(parts, dim=1) for parts in zip(*pairs, strict=True))
    x, y = x - x.mean(1, keepdim=True), y - y.mean(1, keepdim=True)
    root = inverse_root(x @ x.T, 1e-6)
    coefficients = y @ x.T @ root @ root.T

    def sharpened(batch: Batch) -> dict[str, Tensor]:
        explained = coefficients @ regressors(batch)
        return {
            name: value - explained[i] for i, (name, value) in enumerate(measure(batch).items())
        }

    return sharpened
