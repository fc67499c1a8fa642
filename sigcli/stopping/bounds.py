"""Bounds from a frozen rule, and the plain choices that they must not be worse than."""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.checks import is_users
from sigcli.core.estimate import Estimate
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
from sigcli.models.base import TradedModel
from sigcli.solving.scoring import Evaluation, Tally, score
from sigcli.stopping.display import QUANTITIES
from sigcli.stopping.exercise import (
    EUROPEAN,
    OPTION,
    Rewards,
    StoppingSetup,
    hedge_shares,
    rewards_on_dates,
    share_yields,
    underlying_of,
)
from sigcli.stopping.options import BasketCall, Call, Put
from sigcli.stopping.rights import Rights
from sigcli.stopping.valuer import Valuer

CLEARLY = 2.0
"""Standard errors."""


class Outcome(NamedTuple):
    """What a rule and its martingale do on a batch of paths."""

    rights: Rights
    rewards: Rewards
    continuation: Tensor
    """(dates, claims, paths)"""
    stops: Tensor
    """(dates + 1, rights, paths)"""
    increments: Tensor
    """(dates, claims, paths): the martingales' changes from each date to the next."""
    shares: Tensor
    """(claims, paths): today's value of what the rewards are net of."""

    def bounds(self, first_date: int = 0) -> tuple[Tensor, Tensor]:
        """Each path's part in the lower and in the upper bound. See `Rights.bounds`."""
        lower, upper = self.rights.bounds(self.rewards, self.increments, self.stops, first_date)
        return lower + self.shares[OPTION], upper + self.shares[OPTION]

    @property
    def european(self) -> Tensor:
        return self.rewards.values[-1] - self.increments[:, EUROPEAN].sum(0) + self.shares[EUROPEAN]


def run(setup: StoppingSetup, valuer: Valuer, batch: Batch) -> Outcome:
    valuation = valuer.value(*valuer.inputs(setup, batch))
    continuation = valuer.on_dates(valuation)
    increments = valuer.schedule.sums(valuation.increments.double())
    shares = increments.new_zeros(2, len(batch))
    if setup.layout["shares"]:
        counts = torch.stack([hedge_shares(setup)[0][0], share_yields(setup)[-1]])
        shares = setup.layout["shares"] * counts.to(shares) * batch.channels[0, 0]
    stops = valuer.stops(batch.channels, continuation)
    rewards = rewards_on_dates(setup, batch.channels)
    return Outcome(valuer.rights, rewards, continuation, stops, increments, shares)


def measure_bounds(
    setup: StoppingSetup, valuer: Valuer, batch: Batch, with_held: bool = False
) -> dict[str, Tensor]:
    """Each path's contribution to each estimate."""
    outcome = run(setup, valuer, batch)
    lower, upper = outcome.bounds()
    if not valuer.hedged:
        return {"lower": lower, "european": outcome.european}
    found = {"lower": lower, "upper": upper, "gap": upper - lower, "european": outcome.european}
    if with_held:
        held = outcome.bounds(first_date=1)[1]
        found |= {"held upper": held, "held gap": held - lower}
    return found


def score_bounds(setup: StoppingSetup, valuer: Valuer, progress: Progress) -> Evaluation:
    """Where all paths start alike, today's reward need only be weighed against the mean of holding.
    Near the boundary, that is a far tighter upper bound than weighing it on each path."""
    starts = setup.sampler.example(64).channels[0]
    applies = valuer.hedged and valuer.rights.count == 1 and bool((starts == starts[:, :1]).all())
    applies &= valuer.setup.layout.get("today_apart", True)
    today = todays_rewards(setup, [1.0]) if applies else None

    def measure(batch: Batch) -> dict[str, Tensor]:
        return measure_bounds(setup, valuer, batch, with_held=today is not None)

    def summarise(found: dict[str, Estimate]) -> dict[str, Estimate]:
        if today is None:
            return found
        held = {name: found.pop(f"held {name}") for name in ("upper", "gap")}
        is_clear = held["upper"].value - 3 * held["upper"].stderr > today.item()
        return found | held if is_clear and held["gap"].value >= 0 else found

    return score(setup, measure, valuer.footprint, progress, QUANTITIES, summarise)


@torch.no_grad()
def validate(valuer: Valuer) -> None:
    """On paths that the fit has not seen: give up early exercise if it loses against the European,
    and mend today's continuation value, on which all paths stake the same decision."""
    setup, tally = valuer.setup, Tally(0.0, valuer.setup.overlap)
    for batch in setup.sampler.batches(Stream.VALIDATION, valuer.footprint):
        outcome = run(setup, valuer, batch)
        held, european = outcome.bounds(first_date=1)[0], outcome.european
        today = outcome.continuation[0, OPTION]
        predicted = today + outcome.rewards.carry[0] + outcome.shares[OPTION]
        known = valuer.fitted_on(outcome.rewards.allowed[0], today)
        misses = (torch.where(known, value - predicted, 0) for value in (held, european))
        tally.add({"premium": held - european, "held": next(misses), "european": next(misses)})
    found = tally.estimates()
    # Noise must not cost a real premium. With a martingale, waiting also spoils its hedge.
    waits = found["premium"].value < -(CLEARLY if valuer.hedged else 1) * found["premium"].stderr
    waits &= valuer.rights.count == 1
    miss = found["european" if waits else "held"]
    valuer.waits.fill_(waits)
    valuer.correction.fill_(miss.value if abs(miss.value) > CLEARLY * miss.stderr else 0)


def todays_rewards(setup: StoppingSetup, factors: list[float]) -> Tensor | None:
    """The reward of exercising at once, with the first prices times each factor. None if that is
    not allowed, or if the paths start at different values."""
    underlying = underlying_of(setup, setup.sampler.example(16).channels).double()
    if setup.payoff.schedule(setup.grid).first or (underlying[0] != underlying[0, :, :1]).any():
        return None
    if isinstance(model := setup.model, TradedModel):
        # The paths hold the spot only to their own precision.
        spots = underlying.new_tensor(model.spots)[:, None]
        underlying[0] = spots.where((underlying[0] / spots - 1).abs() < 1e-6, underlying[0])
    scaled = underlying[..., :1] * underlying.new_tensor(factors)
    return setup.payoff.rewards(scaled, setup.grid)[0].double()


def limits(setup: StoppingSetup) -> tuple[float, float]:
    """What the price lies between without any fit."""
    payoff, model, today = setup.payoff, setup.model, todays_rewards(setup, [1.0])
    floor = max(0 if payoff.may_lapse else -math.inf, -math.inf if today is None else today.item())
    schedule = payoff.schedule(setup.grid)
    if type(payoff) is Call and isinstance(model, TradedModel) and model.risk_neutral:
        return floor, payoff.rights * model.spot * hedge_shares(setup)[0][0].item()
    if type(payoff) is Put and setup.layout["positive"]:
        discounts = schedule.discounts(model, setup.grid.times())
        return floor, payoff.rights * payoff.strike * discounts[schedule.first :].max().item()
    return floor, math.inf


def size_of(setup: StoppingSetup) -> float:
    """Today's value of what the contract is written on, or 0 if the model has no prices."""
    payoff, model = setup.payoff, setup.model
    if not isinstance(model, TradedModel):
        return 0.0
    spots = torch.tensor(model.spots, dtype=torch.float64)
    if is_users(payoff):
        # Its reward may carry any notional, which shows where prices are far from today's.
        flat = (spots[:, None] * spots.new_tensor([1 / 4, 4])).repeat(setup.grid.steps + 1, 1, 1)
        if reach := payoff.rewards(flat, setup.grid).nan_to_num(0, 0, 0).abs().max().item():
            return reach
    if isinstance(payoff, BasketCall):
        return payoff.price(spots.diag()[None]).abs().sum().item()
    return spots.max().item()


def rarely_pays(setup: StoppingSetup, found: dict[str, Estimate]) -> bool:
    """Whether an option's value rests on so few test paths that its standard error means little."""
    return setup.payoff.nonnegative and found["lower"].value <= 3 * found["lower"].stderr


def unseen_value(setup: StoppingSetup, found: Evaluation) -> float:
    """What an option that `rarely_pays` may be worth on paths that no test has drawn. At 95%,
    their probability is below three over the number of paths."""
    size = min(limits(setup)[1], size_of(setup))
    return 3 * size / found.paths if rarely_pays(setup, found.estimates) else 0.0


def with_plain_choices(found: dict[str, Estimate], floor: float, cap: float) -> dict[str, Estimate]:
    """The European and the `limits` are bounds too, and the best of each kind counts."""
    lower, european, upper = found["lower"], found["european"], found.get("upper")
    # With a martingale the two have independent errors, and mere noise must not close a tight gap.
    noise = 3 * math.hypot(lower.stderr, european.stderr)
    noise = noise if upper is not None and upper.value - lower.value < 4 * noise else 0
    lower = european if european.value > lower.value + noise else lower
    lower = Estimate(floor, 0.0) if lower.value < floor or lower.stderr > cap - floor else lower
    lower = replace(lower, value=min(lower.value, cap))
    if upper is None:
        return found | {"lower": lower}
    upper = Estimate(cap, 0.0) if upper.value > cap else upper
    upper = replace(upper, value=max(upper.value, lower.value))
    if (lower, upper) == (found["lower"], found["upper"]):
        return found
    gap = Estimate(upper.value - lower.value, math.hypot(lower.stderr, upper.stderr))
    return found | {"lower": lower, "upper": upper, "gap": gap}
