"""The one evaluator of stopping rules: bounds on fresh paths, with the rule frozen."""

import torch
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.linalg import running_sum
from sigcli.models.base import TradedModel
from sigcli.stopping.exercise import (
    OPTION,
    Rewards,
    StoppingSetup,
    first_true,
    rewards_on_dates,
    underlying_on_dates,
)
from sigcli.stopping.valuer import Valuer


def decisions(
    setup: StoppingSetup, valuer: Valuer, underlying: Tensor, continuation: Tensor
) -> tuple[Rewards, Tensor]:
    """The rewards on each date, and where the rule would take them."""
    rewards = rewards_on_dates(setup, underlying)
    if (fitted := valuer.features.model).discount_rate != setup.model.discount_rate:
        # The rule's values are discounted at the rate that it was fitted with.
        schedule = setup.payoff.schedule(setup.grid)
        now, then = (schedule.discounts(model, continuation) for model in (setup.model, fitted))
        continuation = continuation * (now / then)[:-1]
    return rewards, rewards.exercised(continuation)


def measure_bounds(setup: StoppingSetup, valuer: Valuer, batch: Batch) -> dict[str, Tensor]:
    """Each path's contribution to each estimate.

    With Z the discounted reward, M the martingale and τ the rule's exercise date, the lower bound
    is the mean of Z_τ − M_τ and the upper bound that of max (Z − M).
    """
    underlying = underlying_on_dates(setup, batch.channels)
    values, increments = valuer.value(*valuer.inputs(setup, batch))
    rewards, stop = decisions(setup, valuer, underlying, values[:: valuer.rows_per_date, OPTION])
    date = first_true(stop)
    if not valuer.hedged:
        return {"lower": rewards.values.gather(0, date)[0], "european": rewards.values[-1]}
    martingales = running_sum(increments.double().unflatten(0, (-1, valuer.rows_per_date)).sum(1))
    lower, upper = rewards.bounds(martingales[:, OPTION], date)
    european = rewards.values[-1] - martingales[-1, 1]
    samples = {"lower": lower, "upper": upper, "gap": upper - lower, "european": european}
    model = setup.model
    if isinstance(model, TradedModel) and model.proportional and model.underlyings == 1:
        samples["delta"] = _scale_sensitivity(setup, underlying, date) / model.spot
    return samples


def _scale_sensitivity(setup: StoppingSetup, underlying: Tensor, date: Tensor) -> Tensor:
    """The derivative of each path's reward on `date` in a factor that scales its prices."""
    with torch.enable_grad():
        factor = torch.ones_like(underlying[0, 0], requires_grad=True)
        reward = rewards_on_dates(setup, underlying * factor).values.gather(0, date)
        if not reward.requires_grad:
            return torch.full_like(factor, 0)
        return torch.autograd.grad(reward.sum(), factor)[0]
