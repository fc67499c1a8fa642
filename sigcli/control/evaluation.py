"""The one evaluator of policies: the cost on fresh paths, with the policy frozen."""

from collections.abc import Callable

import torch
from torch import Tensor

from sigcli.control.policies import Policy
from sigcli.control.variates import GaussianVariates
from sigcli.core.batch import Batch
from sigcli.core.estimate import Estimate
from sigcli.core.linalg import inverse_root
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
from sigcli.payoffs.control import ControlProblem
from sigcli.problem import Problem
from sigcli.scoring import score

Measure = Callable[[Batch], dict[str, Tensor]]

PILOT_PATHS = 2048
MAX_PILOT_PATHS = 8192
PATHS_PER_VARIATE = 8


def batch_width(policy: Policy) -> int:
    """A loop over the steps needs wide batches to be fast, and holds only the features."""
    stepwise = policy.closed_loop or not policy.dynamics.integrable
    return max(policy.width // 8, 1) if stepwise else policy.width


@torch.no_grad()
def evaluate(
    problem: Problem[ControlProblem], policy: Policy, progress: Progress
) -> tuple[dict[str, Estimate], int]:
    """The `cost` and, where the problem has a benchmark, the `improvement` over it in percent."""
    dynamics, benchmark = policy.dynamics, problem.payoff.benchmark(problem.grid.horizon)

    def measure(batch: Batch) -> dict[str, Tensor]:
        driver = dynamics.drive(batch.channels)
        cost = policy.steer(policy.inputs(batch.channels), *driver).cost
        if benchmark is None:
            return {"cost": cost}
        plain = dynamics.run(*driver, dynamics.constant(benchmark, cost)).cost
        return {"cost": cost, "benchmark": plain, "saving": plain - cost}

    def summarise(means: dict[str, Estimate]) -> dict[str, Estimate]:
        if benchmark is None or means["benchmark"].value == 0:
            return {"cost": means["cost"]}
        return {
            "cost": means["cost"],
            "improvement": means["saving"].percent_of(means["benchmark"]),
        }

    width = batch_width(policy)
    sharpened = _with_variates(problem, measure, width)
    return score(problem, sharpened, width, progress, summarise)


def _with_variates(problem: Problem[ControlProblem], measure: Measure, width: int) -> Measure:
    """Subtracts control variates. Their coefficients come from other paths, so no mean changes."""
    law = problem.model.gaussian_law(problem.fine_grid)
    if law is None:
        return measure
    variates = GaussianVariates(law, problem.signature.refinement, problem.hardware.device)

    def regressors(batch: Batch) -> Tensor:
        return variates(batch.channels[:, : problem.model.underlyings])

    needed = PATHS_PER_VARIATE * variates.per_channel * problem.model.underlyings
    if needed > min(problem.paths.count(Stream.TEST), MAX_PILOT_PATHS):
        return measure
    pilot = range(min(max(PILOT_PATHS, 2 * needed), problem.paths.count(Stream.TEST)))
    pairs = [
        (regressors(batch), torch.stack(list(measure(batch).values())))
        for batch in problem.batches(Stream.PILOT, width, pilot)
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
