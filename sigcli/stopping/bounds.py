"""The one evaluator of stopping rules: bounds on fresh paths, with the rule frozen."""

from functools import partial

import torch
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.estimate import Estimate
from sigcli.core.linalg import running_sum
from sigcli.core.progress import Progress
from sigcli.models.base import TradedModel
from sigcli.scoring import score
from sigcli.stopping.contract import (
    Offers,
    StoppingProblem,
    first_true,
    offers,
    steps_per_date,
    underlying_on_dates,
)
from sigcli.stopping.rule import AMERICAN, EUROPEAN, StoppingRule


def evaluate(
    problem: StoppingProblem, rule: StoppingRule, progress: Progress
) -> tuple[dict[str, Estimate], int]:
    measure = partial(measure_bounds, problem, rule)
    return score(problem, measure, rule.width, progress)


def decisions(
    problem: StoppingProblem, rule: StoppingRule, underlying: Tensor, continuation: Tensor
) -> tuple[Offers, Tensor]:
    """The offers on each date, and where the rule would take them."""
    offered = offers(problem, underlying)
    if drift := rule.features.model.discount_rate - problem.model.discount_rate:
        # The rule's values are discounted at the rate that it was fitted with.
        times = problem.grid.times(continuation)[: -1 : steps_per_date(problem), None]
        continuation = continuation * torch.exp(drift * times)
    return offered, offered.exercised(continuation)


def measure_bounds(problem: StoppingProblem, rule: StoppingRule, batch: Batch) -> dict[str, Tensor]:
    """Each path's contribution to each estimate.

    With Z the discounted reward, M the martingale and τ the rule's exercise date, the lower bound
    is the mean of Z_τ − M_τ and the upper bound that of max (Z − M).
    """
    underlying = underlying_on_dates(problem, batch.channels)
    values, increments = rule.value(*rule.inputs(problem, batch))
    offered, stop = decisions(problem, rule, underlying, values[:: rule.rows_per_date, AMERICAN])
    date = first_true(stop)
    if not rule.hedged:
        return {"lower": offered.rewards.gather(0, date)[0], "european": offered.rewards[-1]}
    martingales = running_sum(increments.double().unflatten(0, (-1, rule.rows_per_date)).sum(1))
    lower, upper = offered.bounds(martingales[:, AMERICAN], date)
    european = offered.rewards[-1] - martingales[-1, EUROPEAN]
    samples = {"lower": lower, "upper": upper, "gap": upper - lower, "european": european}
    model = problem.model
    if isinstance(model, TradedModel) and model.proportional and model.underlyings == 1:
        samples["delta"] = _scale_sensitivity(problem, underlying, date) / model.spot
    return samples


def _scale_sensitivity(problem: StoppingProblem, underlying: Tensor, date: Tensor) -> Tensor:
    """The derivative of each path's reward on `date` in a factor that scales its prices."""
    with torch.enable_grad():
        factor = torch.ones_like(underlying[0, 0], requires_grad=True)
        reward = offers(problem, underlying * factor).rewards.gather(0, date)
        if not reward.requires_grad:
            return torch.full_like(factor, 0)
        return torch.autograd.grad(reward.sum(), factor)[0]
