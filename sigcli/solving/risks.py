"""The risk of a policy's cost beside that of a benchmark, with errors that allow for the tail."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.estimate import Estimate, Quantity
from sigcli.core.progress import Progress
from sigcli.solving.objectives import Objective
from sigcli.solving.scoring import Evaluation, Samples, score
from sigcli.solving.setup import Setup

UNSEEN_PATHS = 0.5
"""What Jeffreys' prior adds to the count of an event, also of one that was never seen."""
UNSEEN_DEVIATIONS = 2
"""How far beyond the worst loss such an event lies, in standard deviations of the loss."""


def risks(objective: Objective, samples: Samples) -> Samples:
    """From each path's `cost` and `benchmark` to its part in each estimate."""
    found = {"cost": samples["cost"], "risk": objective.contributions(samples["cost"])}
    if "benchmark" in samples:
        plain = objective.contributions(samples["benchmark"])
        found |= {"benchmark_risk": plain, "risk_reduction": plain - found["risk"]}
    return found


def score_risks(
    setup: Setup[Any],
    measure: Callable[[Batch], Samples],
    footprint: int,
    progress: Progress,
    contributions: Callable[[Samples], Samples],
) -> Evaluation:
    """`score`, for the setup's objective. `contributions` is `risks`, or a sharper form of it.

    A risk rests on the few worst paths. A sample that lacks bad ones shows too low a risk, and too
    small an error as well. So each error also counts what a loss beyond all those seen would add.
    """
    objective = setup.objective
    assert objective
    unseen: dict[str, float] = {}
    paths = 0

    def pool(samples: Samples) -> Samples:
        nonlocal paths
        count = len(samples["cost"])
        if not (paths or objective.is_mean):
            effects = _unseen_effects(objective, samples, count / max(setup.overlap, 1))
            unseen.update({name: count * effect for name, effect in effects.items()})
        paths += count
        return contributions(samples)

    def widened(estimates: dict[str, Estimate]) -> dict[str, Estimate]:
        return {
            name: replace(found, stderr=math.hypot(found.stderr, unseen.get(name, 0) / paths))
            for name, found in estimates.items()
        }

    quantities = {
        "cost": Quantity("expected cost"),
        "risk": Quantity("risk", main=True, panel="risk"),
        "benchmark_risk": Quantity(
            "benchmark's risk", panel="risk", unit=f"of {setup.payoff.benchmark_name}"
        ),
        "risk_reduction": Quantity("risk reduction", unit="on the same paths"),
    }
    return score(setup, measure, footprint, progress, quantities, widened, pool)


def _unseen_effects(objective: Objective, samples: Samples, independent: float) -> dict[str, float]:
    """How much each estimate would change, if the tail held a little more than was seen."""
    chance = UNSEEN_PATHS / independent

    def effect(losses: Tensor) -> float:
        losses = losses.double()
        beyond = losses.max() + UNSEEN_DEVIATIONS * losses.std()
        weights = losses.new_full((len(losses) + 1,), (1 - chance) / len(losses))
        weights[-1] = chance
        extended = torch.cat([losses, beyond[None]])
        return float(objective.risk(extended, weights) - objective.of(losses))

    effects = {"risk": effect(samples["cost"])}
    if "benchmark" in samples:
        plain = effect(samples["benchmark"])
        effects |= {"benchmark_risk": plain, "risk_reduction": plain - effects["risk"]}
    return effects
