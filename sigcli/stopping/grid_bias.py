"""What the simulation's grid costs, measured on the option itself.

The rule is adapted to a second grid, with half or twice the steps, and its lower bound there is
extrapolated with the first one, as in Richardson's method. The European claim alone is no
guide: under rough Bergomi it can stay put while the option moves by 1%.

An American option can be exercised on each step, so for it the same two grids measure what the
dates cost as well.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.checks import is_users
from sigcli.core.estimate import Z_95, Estimate
from sigcli.core.grid import Grid
from sigcli.core.progress import Progress
from sigcli.core.source import Source
from sigcli.models.base import Model
from sigcli.solving.scoring import score
from sigcli.stopping.bounds import measure_bounds, run, todays_rewards
from sigcli.stopping.display import QUANTITIES
from sigcli.stopping.exercise import StoppingSetup, coarser_grid
from sigcli.stopping.refitting import refitted
from sigcli.stopping.valuer import Valuer
from sigcli.stopping.watching import on_even_steps

OTHER_SEED = 2**40
RULE_ERROR = 0.05
"""The two rules lose different amounts against the best one: about this share of their gaps."""


def orders(setup: StoppingSetup) -> list[float]:
    """The powers of the step with which the grid's errors may fall. Empty if there are none."""
    if not isinstance(setup.model, Model):
        return []
    # Dates cost the first order. If the reward jumps, as a user's may, they can cost its root.
    dates = [0.5 if is_users(setup.payoff) else 0.8, 1.2] * setup.payoff.is_american
    # On a coarse grid, a scheme can be far from the order that it has in the limit.
    unproven = Model.weak_order if setup.model.weak_order and is_users(setup.model) else None
    return [*(setup.model.weak_order or ()), *(unproven or ()), *dates]


def second_grid(setup: StoppingSetup, fitted_on: Source | None = None) -> Grid | None:
    """None if the grid costs nothing. A coarser grid is cheaper, and shows more of the error,
    but lacks steps that the contract may watch."""
    if not orders(setup):
        return None
    horizon, steps = setup.grid.horizon, setup.grid.steps
    return coarser_grid(setup, steps // 2, fitted_on or setup.model) or Grid(horizon, 2 * steps)


def in_the_limit(
    setup: StoppingSetup,
    valuer: Valuer,
    own: dict[str, Estimate],
    best: dict[str, Estimate],
    progress: Progress,
) -> tuple[Estimate, Estimate, Estimate | None]:
    """The lower and upper bound as the steps shrink to nothing, and by how much that moves them.

    `own` are the rule's estimates, and `best` those `with_plain_choices`.
    """
    lower, upper, grid = best["lower"], best["upper"], second_grid(setup, valuer.setup.model)
    if grid is None:
        return lower, upper, None
    second, adapted = _on_grid(grid, setup, valuer, progress)
    other = _scored(second, adapted, measure_bounds, progress)
    today = todays_rewards(setup, [1.0]) if setup.payoff.is_american else None
    floor, dodged = -math.inf, _dodged(own, other)
    if today is not None and any(_is_all(found["lower"], today.item()) for found in (own, other)):
        # Exercise today would hide the dates' cost. Holding on has the same limit, and shows it.
        own = _scored(setup, valuer, _measure_holding, progress)
        other = _scored(second, adapted, _measure_holding, progress)
        floor, lower, upper = lower.value, own["lower"], own["upper"]
    change = own["lower"].value - other["lower"].value
    factors = [1 / ((setup.grid.steps / grid.steps) ** p - 1) for p in orders(setup)]
    factors = [min(factors), max(factors)]
    factor, doubt = sum(factors) / 2, abs(factors[0] - factors[1]) / 2 / Z_95
    rule_error = RULE_ERROR * max(own["gap"].value, other["gap"].value)
    apart = math.hypot(
        factor * other["lower"].stderr, factor * rule_error, doubt * change, factor * dodged / 2
    )
    bias = Estimate(factor * change, math.hypot(factor * own["lower"].stderr, apart))

    def moved(bound: Estimate) -> Estimate:
        # Both bounds have nearly the same sampling error, and the bias has it too.
        sampling = bound.stderr + factor * own["lower"].stderr
        return Estimate(bound.value + bias.value, math.hypot(sampling, apart))

    added = bias if floor == -math.inf else replace(bias, value=max(moved(lower).value - floor, 0))
    return moved(lower), moved(upper), added


def _dodged(own: dict[str, Estimate], other: dict[str, Estimate]) -> float:
    """By how much the European clearly moves further than the option.

    A holder can exercise early to escape a scheme's error, such as at an absorbing boundary. The
    option then hardly moves on these grids, and still does on finer ones.
    """
    european, option = (abs(own[name].value - other[name].value) for name in ("european", "lower"))
    return max(
        european - option - 3 * math.hypot(own["european"].stderr, other["european"].stderr), 0
    )


def _on_grid(
    grid: Grid, setup: StoppingSetup, valuer: Valuer, progress: Progress
) -> tuple[StoppingSetup, Valuer]:
    payoff = on_even_steps(setup.payoff) if setup.payoff.watches_steps else setup.payoff
    fitted = replace(
        valuer.setup, grid=grid, payoff=payoff, hardware=setup.hardware, signature=setup.signature
    )
    if grid not in valuer.adapted:
        valuer.adapted[grid] = refitted(valuer, fitted, progress)
    scored = replace(setup, grid=grid, payoff=payoff, seed=setup.seed + OTHER_SEED)
    return scored, valuer.adapted[grid]


def _scored(
    setup: StoppingSetup,
    valuer: Valuer,
    measure: Callable[[StoppingSetup, Valuer, Batch], dict[str, Tensor]],
    progress: Progress,
) -> dict[str, Estimate]:
    def shown(_: str, done: float) -> None:
        progress("second grid", done)

    measured = partial(measure, setup, valuer)
    return score(setup, measured, valuer.footprint, shown, QUANTITIES).estimates


def _measure_holding(setup: StoppingSetup, valuer: Valuer, batch: Batch) -> dict[str, Tensor]:
    lower, upper = run(setup, valuer, batch).bounds(first_date=1)
    return {"lower": lower, "upper": upper, "gap": upper - lower}


def _is_all(found: Estimate, reward: float) -> bool:
    """Whether all paths earned this reward, but for rounding."""
    return max(abs(found.value - reward), found.stderr) < 1e-4 * abs(reward)
