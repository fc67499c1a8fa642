"""The few test paths that a job stores for its plots."""

import torch
from torch import Tensor

from sigcli.control.policies import Policy
from sigcli.core.batch import Batch
from sigcli.core.noise import Stream
from sigcli.payoffs.base import Payoff
from sigcli.payoffs.control import ControlProblem
from sigcli.problem import Problem
from sigcli.stopping.bounds import decisions
from sigcli.stopping.contract import StoppingProblem, first_true, underlying_on_dates
from sigcli.stopping.rule import StoppingRule

STOPPING_PATHS = 2048
REGION_POINTS = 20_000
CONTROL_PATHS = 3


@torch.no_grad()
def stopping_samples(problem: StoppingProblem, rule: StoppingRule) -> dict[str, Tensor]:
    """Decisions along some paths, and the share of paths that are exercised on each date."""
    paths = range(min(STOPPING_PATHS, problem.paths.count(Stream.TEST)))
    levels, stops = [], []
    for batch in problem.batches(Stream.TEST, rule.width, paths):
        underlying = underlying_on_dates(problem, batch.channels)
        offered, stop = decisions(problem, rule, underlying, rule(batch.channels))
        stop[-1] = offered.rewards[-1] > 0 if problem.payoff.nonnegative else True
        levels.append(problem.payoff.level(underlying))
        stops.append(stop)
    level, stop = torch.cat(levels, dim=1), torch.cat(stops, dim=1)
    # One past the last date stands for "never".
    counts = torch.bincount(first_true(stop)[0], minlength=len(stop) + 1)
    shown = slice(max(REGION_POINTS // len(stop), 1))
    return {
        "dates": torch.linspace(0, problem.grid.horizon, len(stop)),
        "level": level[:, shown],
        "stop": stop[:, shown],
        "exercised": counts / len(paths),
    }


def control_batch(problem: Problem[ControlProblem]) -> Batch:
    return problem.sample(Stream.TEST, min(CONTROL_PATHS, problem.paths.count(Stream.TEST)))


@torch.no_grad()
def control_samples(
    problem: Problem[ControlProblem], policy: Policy, batch: Batch, optimal: Tensor | None
) -> dict[str, Tensor]:
    """The first component of the driver, the state and the control, and what to compare it with."""
    trajectory = policy(batch.channels)
    samples = {
        "times": problem.grid.times(),
        "driver": batch.channels[:: problem.signature.refinement, 0],
        "state": trajectory.states[0],
        "control": trajectory.controls[0],
    }
    if optimal is not None and not problem.payoff.control_bounds:
        samples["optimal"] = optimal[0]
    if (benchmark := problem.payoff.benchmark(problem.grid.horizon)) is not None:
        samples["benchmark"] = torch.tensor(benchmark)
    return samples


def labels(payoff: Payoff) -> dict[str, str]:
    return {key: getattr(payoff, f"{key}_name", "") for key in ("level", "benchmark")}
