"""Delta and gamma, as differences of the bounds at neighbouring spots on common noise.

The rule answers each bump, so its own error enters only in the second order, and the reward may
jump. The differences are those of the value of holding on, which is smooth in the spot. Exercising
today adds a kink, and is dealt with apart.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.checks import is_users
from sigcli.core.estimate import Estimate
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
from sigcli.models.base import Model, TradedModel
from sigcli.solving.scoring import score
from sigcli.stopping.bounds import run, todays_rewards
from sigcli.stopping.exercise import StoppingSetup
from sigcli.stopping.options import Contract
from sigcli.stopping.valuer import Valuer

BUMPS = (-2, -1, 0, 1, 2)
STENCILS = {
    "delta": ((1 / 12, -8 / 12, 0, 8 / 12, -1 / 12), (0, -1 / 2, 0, 1 / 2, 0)),
    "gamma": ((-1 / 12, 16 / 12, -30 / 12, 16 / 12, -1 / 12), (0, 1, -2, 1, 0)),
}
"""Of the fourth order, and of the second, whose distance from it shows what the bump costs."""
NUDGE = 1e-5


def greeks(
    setup: StoppingSetup, valuer: Valuer, bias: Estimate | None, progress: Progress
) -> dict[str, Estimate]:
    """Empty unless paths can start elsewhere, the rule has seen that, and the price is smooth."""
    model, fitted = setup.model, valuer.setup.model
    if not (isinstance(model, TradedModel) and isinstance(fitted, TradedModel)):
        return {}
    # Near the exercise boundary, the value bends within one date's move of the price.
    deviation = min(setup.layout["deviation"], 1.5)
    schedule = setup.payoff.schedule(setup.grid)
    # Uneven dates take many steps, whose noise calls for a wider bump.
    widest = 0.1 * deviation if schedule.is_even else min(0.25 * deviation, 0.15)
    bump = min(widest, 0.6 * deviation * math.sqrt(schedule.steps[1] / setup.grid.steps))
    reach = abs(math.log(model.spots[0] / fitted.spots[0])) - math.log(1 - 2 * bump)
    if not ((model.proportional or model.restartable) and model.underlyings == 1 and bump > 0):
        return {}
    if reach > valuer.sampler.start_spread + valuer.sampler.unit_spread or _may_jump(
        setup, model.spot, bump
    ):
        return {}
    held = _holding(setup, model, valuer, bump, progress)
    off = 0 if bias is None else math.hypot(bias.value, bias.stderr)
    rounding = 4 * torch.finfo(setup.hardware.torch_dtype).eps * abs(held["lower"].value)
    # Where an American's value falls off steeply, dates cost a share of it, and of its slopes.
    share = off / max(abs(held["lower"].value), off) if off and setup.payoff.is_american else 0
    found = {}
    for order, name in enumerate(STENCILS, start=1):
        step, span = (bump * model.spot) ** order, (deviation * model.spot) ** order
        lower = held[f"{name} lower"]
        errors = (
            lower.stderr / step,
            (held[f"{name} upper"].value - lower.value) / 2 / step,
            (held[f"{name} short"].value - lower.value) / 2 / step,
            rounding / step,
            # An error in the price can come or go over the spread of the final prices.
            (held["upper"].value - held["lower"].value) / 2 / span,
            off / min(span, (model.spot / 2) ** order),
            order * share * lower.value / step,
        )
        found[name] = Estimate(lower.value / step, math.hypot(*errors))
    low = held["lower"].value - 3 * held["lower"].stderr - off
    high = held["upper"].value + 3 * held["upper"].stderr + off
    if valuer.rights.count > 1:
        # Exercise today costs only one right's worth, and keeps a value whose slopes are unknown.
        today = todays_rewards(setup, [1.0])
        return found if today is None or today < held["forgone"].value - (high - low) else {}
    return _with_today(setup, model.spot, found, low, high)


def _may_jump(setup: StoppingSetup, spot: float, bump: float) -> bool:
    """Whether a barrier may lie among the bumps, or so near that the value bends between them."""
    payoff = setup.payoff
    if not isinstance(payoff, Contract) or is_users(payoff):
        return payoff.watches_steps
    step = setup.layout["deviation"] / math.sqrt(setup.grid.steps)
    return any(abs(barrier / spot - 1) < 2 * (bump + step) for barrier in payoff.barriers)


def _holding(
    setup: StoppingSetup, model: TradedModel, valuer: Valuer, bump: float, progress: Progress
) -> dict[str, Estimate]:
    """The bounds without exercise today, and their differences."""

    factors = [1 + count * bump for count in BUMPS]

    def measure(batches: list[Batch]) -> dict[str, Tensor]:
        started = (batches[0].scaled(f) for f in factors) if model.scalable else batches[1:]
        outcomes = [run(setup, valuer, batch) for batch in started]
        lower, upper = torch.stack([torch.stack(o.bounds(first_date=1)) for o in outcomes], dim=1)
        samples = {"lower": lower[BUMPS.index(0)], "upper": upper[BUMPS.index(0)]}
        samples["forgone"] = valuer.rights.forgone(outcomes[BUMPS.index(0)].continuation)[0, 0]
        for name, stencils in STENCILS.items():
            long, short = lower.new_tensor(stencils)
            samples |= {f"{name} lower": long @ lower, f"{name} upper": long @ upper}
            samples[f"{name} short"] = short @ lower
        return samples

    models = [] if model.scalable else [model.started_at(factor) for factor in factors]
    return on_common_noise(setup, models, measure, valuer.footprint, progress)


def on_common_noise(
    setup: StoppingSetup,
    others: Sequence[Model],
    measure: Callable[[list[Batch]], dict[str, Tensor]],
    footprint: int,
    progress: Progress,
) -> dict[str, Estimate]:
    """Scores the same few test paths of the setup's model and of the others. Differences between
    them have little noise."""
    count = setup.paths.count(Stream.TEST)
    paths = setup.paths.model_copy(update={"test": min(count, max(count // 8, 4096))})
    fewer = replace(setup, paths=paths, tolerance=None)
    streams = [replace(fewer, model=m).sampler.batches(Stream.TEST, footprint) for m in others]
    return score(
        fewer,
        lambda batch: measure([batch, *map(next, streams)]),
        footprint,
        lambda _, done: progress("greeks", done),
        {},
        in_turn=bool(others),
    ).estimates


def is_near_the_boundary(setup: StoppingSetup, valuer: Valuer) -> bool:
    """Whether an American option's decision today changes within a step's move of the spot. Dates
    move and blur that boundary, and with it every derivative."""
    if not setup.payoff.is_american:
        return False
    move = 1.2 * setup.layout["deviation"] / math.sqrt(setup.grid.steps)
    batch = setup.sampler.sample(Stream.PILOT, 2)
    factors = batch.channels.new_tensor([-move, move]).exp()
    channels = batch.scaled(factors, setup.model.underlyings).channels
    below, above = valuer.stops(channels, valuer(channels))[0, 0].tolist()
    return bool(below != above)


def _with_today(
    setup: StoppingSetup, spot: float, held: dict[str, Estimate], low: float, high: float
) -> dict[str, Estimate]:
    """The Greeks of the better of holding, which is worth `low` to `high`, and exercising now."""
    rewards = todays_rewards(setup, [1 - NUDGE, 1, 1 + NUDGE])
    if rewards is None or rewards.max() < low or (setup.payoff.nonnegative and not rewards.any()):
        return held
    down, now, up = rewards.tolist()
    slope, bend = (up - down) / 2, up - 2 * now + down
    if abs(bend) > 1e-2 * abs(slope):
        return {}
    bend = bend if abs(bend) > 1e-9 * abs(slope) else 0.0
    exercised = {"delta": slope / (NUDGE * spot), "gamma": bend / (NUDGE * spot) ** 2}
    if now > high:
        return {name: Estimate(value, 1e-6 * abs(value)) for name, value in exercised.items()}
    return {
        name: Estimate(
            value if now > (low + high) / 2 else held[name].value,
            math.hypot(held[name].stderr, (held[name].value - value) / 2),
        )
        for name, value in exercised.items()
    }
